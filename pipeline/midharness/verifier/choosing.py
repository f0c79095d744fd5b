"""A model in the verifier's role: it compares candidates, and picks one."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import TypeVar

from midharness.core.errors import ModelError
from midharness.core.ids import seeded
from midharness.core.records import Answer, State, Variant, Verdict
from midharness.judging.calls import Call, TournamentStage, outage_in
from midharness.judging.mechanisms import adaptive, unpaired
from midharness.judging.mechanisms.tournament import (
    Match,
    Outcome,
    Selection,
    first_runnable,
    select,
    stage_names,
)
from midharness.judging.prompts import Context, Prompt, Renderer, inert
from midharness.judging.verdicts import InvalidReply, parse_verdict
from midharness.llm.model import PromptTooLong, Request, VerifierModel
from midharness.recipe.verifier_settings import VerifierSettings

Parsed = TypeVar("Parsed")

# Servers cache whole blocks of some hundred tokens, so a shorter state is not worth a call.
WARM_FROM_CHARS = 4_000


@dataclass(frozen=True)
class Verifier:
    model: VerifierModel
    renderer: Renderer
    variant: Variant
    settings: VerifierSettings
    adapter: str | None = None
    """Named on verification calls only. None is the zero-shot verifier."""
    warms_cache: bool = False

    async def choose(self, state: State, candidates: Sequence[str | None], seed: int) -> Selection:
        """The one selection function. A failed call is kept and left out; it never raises."""
        step, rng = _Inquiry(self, state, candidates, seed), seeded(seed, state.state_id)
        match self.settings.mechanism:
            case "first-runnable":
                selection = first_runnable(candidates)
            case "listwise":
                selection = await unpaired.select_listwise(candidates, step.best, rng)
            case "pointwise":
                selection = await unpaired.select_pointwise(candidates, step.scores, rng)
            case "pairwise":
                stages = iter(stage_names(candidates))
                selection = await select(
                    candidates, lambda m: step.outcomes(next(stages), m), rng, self.settings.pivots
                )
            case "adaptive":
                compare = partial(step.outcomes, "adaptive")
                selection = await adaptive.select(candidates, compare, rng)
        return replace(selection, calls=tuple(step.calls))

    async def compare(self, state: State, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
        """One answer to each pair. For measuring, so a server's outage is raised."""
        once = replace(
            self, settings=self.settings.model_copy(update={"samples": 1, "rubrics": ()})
        )
        step = _Inquiry(once, state, [command for pair in pairs for command in pair], seed=0)
        answers = await step.verdicts("ring", [(2 * n, 2 * n + 1) for n in range(len(pairs))])
        if cause := outage_in(step.calls):
            raise ModelError(cause)
        return [next(iter(valid), None) for valid in answers]


@dataclass
class _Inquiry:
    """The questions about one state's candidates, with a record of every call."""

    verifier: Verifier
    state: State
    candidates: Sequence[str | None]
    seed: int
    calls: list[Call] = field(default_factory=list)

    @cached_property
    def _context(self) -> Context:
        return self.verifier.renderer.context(self.state)

    async def outcomes(
        self, stage: TournamentStage, matches: Sequence[Match]
    ) -> list[Outcome | None]:
        answers = await self.verdicts(stage, matches)
        return [Outcome.pooled(list(map(Outcome.of, valid))) for valid in answers]

    async def verdicts(
        self, stage: TournamentStage, matches: Sequence[Match]
    ) -> list[list[Verdict | float]]:
        renderer, variant = self.verifier.renderer, self.verifier.variant

        def render(context: Context, commands: Sequence[str]) -> Prompt:
            return renderer.prompt(context, commands[0], commands[1], variant)

        parse = None if variant == "decision" else parse_verdict
        return await self._ask(stage, matches, render, parse)

    async def best(self, groups: list[tuple[int, ...]]) -> list[list[float]]:
        parse = partial(unpaired.parse_best, shown=len(groups[0]))
        return await self._ask("listwise", groups, unpaired.listwise_prompt, parse)

    async def scores(self, groups: list[tuple[int, ...]]) -> list[list[float]]:
        return await self._ask("pointwise", groups, unpaired.pointwise_prompt, unpaired.parse_score)

    async def _ask(
        self,
        stage: TournamentStage,
        groups: Sequence[tuple[int, ...]],
        render: Callable[[Context, Sequence[str]], Prompt],
        parse: Callable[[str], Parsed] | None,
    ) -> list[list[Parsed | float]]:
        """The valid answers about each group. Without `parse`, preferences for A."""
        settings = self.verifier.settings
        prompts = [
            render(self._context, [self.candidates[place] or "" for place in group])
            for group in groups
        ]
        repeats = list(product(settings.rubrics or [None], range(settings.samples)))
        if len(prompts) * len(repeats) > 2 and not self.calls:
            await self._warm_up(prompts[0])
        rounds_done = len({call.round for call in self.calls if call.stage == stage})
        about = partial(Call, stage=stage, round=rounds_done)
        results = await asyncio.gather(
            *(
                self._call(about(shown=group), self._request(prompt, *repeat), parse)
                for group, prompt in zip(groups, prompts, strict=True)
                for repeat in repeats
            )
        )
        self.calls += [call for call, _ in results]
        return [
            [answer for _, answer in results[first : first + len(repeats)] if answer is not None]
            for first in range(0, len(results), len(repeats))
        ]

    async def _warm_up(self, prompt: Prompt) -> None:
        """Calls that arrive together on a cold server would each compute the state."""
        if self.verifier.warms_cache and sum(map(len, prompt.context)) >= WARM_FROM_CHARS:
            request = self._request(replace(prompt, candidates=""), None, 0)
            call = Call(stage="warm-up", shown=())
            try:
                (sample,) = await self.verifier.model.sample(
                    request.model_copy(update={"max_tokens": 1})
                )
                self.calls.append(call.model_copy(update={"usage": sample.usage}))
            except (PromptTooLong, ModelError) as error:
                self.calls.append(Call(stage="warm-up", shown=(), failure=str(error)))

    async def _call(
        self, call: Call, request: Request, parse: Callable[[str], Parsed] | None
    ) -> tuple[Call, Parsed | float | None]:
        model, found = self.verifier.model, dict(call)
        answer: Parsed | float | None = None
        try:
            if parse is None:
                answer, found["usage"] = await model.decide(request)
                found["preference"] = answer
            else:
                (sample,) = await model.sample(request)
                reply = str(sample.message.get("content") or "")
                found.update(reply=reply, usage=sample.usage)
                if not sample.finished:
                    raise InvalidReply("cut off at verifier.max_tokens")
                answer = parse(reply)
        except (InvalidReply, PromptTooLong, ModelError) as error:
            found.update(failure=str(error), outage=isinstance(error, ModelError))
        return Call(**found), answer

    def _request(self, prompt: Prompt, rubric: str | None, number: int) -> Request:
        settings = self.verifier.settings
        if rubric:  # Last, so that the rubrics share all that comes before.
            ending = f"{prompt.candidates}\n\nJudge by this above all: {inert(rubric)}"
            prompt = replace(prompt, candidates=ending)
        return Request(
            messages=prompt.messages(),
            adapter=self.verifier.adapter,
            thinking=settings.thinking,
            temperature=settings.sampling_temperature,
            max_tokens=settings.reply_tokens,
            seed=self.seed + number,
        )
