"""A model in the verifier's role: it compares candidates, and picks one."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from os.path import commonprefix
from typing import Any

from midharness.core.errors import ModelError
from midharness.core.ids import seeded
from midharness.core.records import Answer, State, Variant
from midharness.judging.calls import Call, LabelPair, TournamentStage, outage_in
from midharness.judging.inquiry import Comparisons, Groups, Parsed, Render
from midharness.judging.mechanisms.table import MECHANISMS
from midharness.judging.mechanisms.tournament import Selection
from midharness.judging.prompts import Context, Prompt, Renderer, inert
from midharness.judging.variants.table import VARIANTS
from midharness.judging.verdicts import InvalidReply
from midharness.llm.model import PromptTooLong, Request, VerifierModel
from midharness.recipe.verifier_settings import VerifierSettings

Read = Callable[[Request, dict[str, Any]], Awaitable[Parsed]]
"""Makes a call, and fills in the fields of its `Call` as they become known."""

# Servers cache whole blocks of some hundred tokens, so a shorter state is not worth a call.
WARM_FROM_CHARS = 4_000
WARM_CANDIDATE_CHARS = 400


@dataclass(frozen=True)
class Verifier:
    model: VerifierModel
    renderer: Renderer
    variant: Variant
    settings: VerifierSettings
    adapter: str | None = None
    """Named on verification calls only. None is the zero-shot verifier."""
    warms_cache: bool = False
    labels: LabelPair | None = None
    """The variant's labels as the model's tokenizer begins them, where that is known."""
    spellings: Mapping[int, str] = field(default_factory=dict)
    """The labels by token id, where those are known."""

    async def choose(self, state: State, candidates: Sequence[str | None], seed: int) -> Selection:
        """The one selection function. A failed call is kept and left out; it never raises."""
        step = _Inquiry(self, state, candidates, seed)
        method = MECHANISMS[self.settings.mechanism]
        own_way = VARIANTS[self.variant].choose if method.compares_pairs else None
        selection = await (own_way or method.choose)(step)
        return replace(selection, calls=tuple(step.calls))

    async def compare(self, state: State, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
        """One answer to each pair. For measuring, so a server's outage is raised."""
        once = replace(
            self, settings=self.settings.model_copy(update={"samples": 1, "rubrics": ()})
        )
        step = _Inquiry(once, state, [command for pair in pairs for command in pair], seed=0)
        answers = await step.compare("ring", [(2 * n, 2 * n + 1) for n in range(len(pairs))])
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
    rng: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self.rng = seeded(self.seed, self.state.state_id)

    @property
    def pivots(self) -> int:
        return self.verifier.settings.pivots

    def compare(self, stage: TournamentStage, pairs: Groups) -> Comparisons:
        return VARIANTS[self.verifier.variant].compare(self, stage, pairs)

    async def replies(
        self, stage: TournamentStage, groups: Groups, render: Render, parse: Callable[[str], Parsed]
    ) -> list[list[Parsed]]:
        async def read(request: Request, found: dict[str, Any]) -> Parsed:
            (sample,) = await self.verifier.model.sample(request)
            found.update(reply=str(sample.message.get("content") or ""), usage=sample.usage)
            if not sample.finished:
                raise InvalidReply("cut off at verifier.max_tokens")
            return parse(found["reply"])

        return await self._ask(stage, groups, render, read)

    async def preferences(
        self, stage: TournamentStage, groups: Groups, render: Render
    ) -> list[list[float]]:
        async def read(request: Request, found: dict[str, Any]) -> float:
            preference, usage = await self.verifier.model.decide(request)
            found.update(preference=preference, usage=usage)
            return preference

        return await self._ask(stage, groups, render, read)

    @cached_property
    def _context(self) -> Context:
        return self.verifier.renderer.context(self.state)

    async def _ask(
        self, stage: TournamentStage, groups: Groups, render: Render, read: Read[Parsed]
    ) -> list[list[Parsed]]:
        settings, renderer = self.verifier.settings, self.verifier.renderer
        prompts = [
            render(renderer, self._context, [self.candidates[place] or "" for place in group])
            for group in groups
        ]
        repeats = list(product(settings.rubrics or [None], range(settings.samples)))
        if self.verifier.warms_cache and len(prompts) * len(repeats) > 2 and not self.calls:
            await self._warm_up(prompts[0], self._long_openings(stage, groups, prompts, render))
        rounds_done = len({call.round for call in self.calls if call.stage == stage})
        about = partial(Call, stage=stage, round=rounds_done)
        results = await asyncio.gather(
            *(
                _call(about(shown=group), self._request(prompt, *repeat), read)
                for group, prompt in zip(groups, prompts, strict=True)
                for repeat in repeats
            )
        )
        self.calls += [call for call, _ in results]
        return [
            [answer for _, answer in results[first : first + len(repeats)] if answer is not None]
            for first in range(0, len(results), len(repeats))
        ]

    def _long_openings(
        self, stage: TournamentStage, groups: Groups, prompts: Sequence[Prompt], render: Render
    ) -> list[str]:
        """A ring shows each candidate first once, and the pivots' stage then does so again."""
        if stage != "ring" or {group[0] for group in groups} != {group[-1] for group in groups}:
            return []
        openings = []
        for (first, _), prompt in zip(groups, prompts, strict=True):
            if len(text := self.candidates[first] or "") >= WARM_CANDIDATE_CHARS:
                alone = render(self.verifier.renderer, self._context, [text, ""])
                openings.append(commonprefix([prompt.candidates, alone.candidates]))  # noqa: RUF071
        return [opening for opening in openings if len(opening) >= WARM_CANDIDATE_CHARS]

    async def _warm_up(self, prompt: Prompt, openings: Sequence[str]) -> None:
        """Calls that arrive together on a cold server would each compute the state.

        A hybrid model resumes only where a prompt ended, so these end where comparisons part.
        """

        async def send(text: str, number: int) -> None:
            request = self._request(replace(prompt, candidates=text), None, 0)
            call = partial(Call, stage="warm-up", round=number, shown=())
            try:
                (sample,) = await self.verifier.model.sample(
                    request.model_copy(update={"max_tokens": 1, "open_ended": True})
                )
                self.calls.append(call(usage=sample.usage))
            except (PromptTooLong, ModelError) as error:
                self.calls.append(call(failure=str(error)))

        if sum(map(len, prompt.context)) >= WARM_FROM_CHARS:
            await send("", 0)
        number = len(self.calls)
        await asyncio.gather(*(send(opening, number) for opening in openings))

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
            labels=self.verifier.labels or VARIANTS[self.verifier.variant].labels,
            spellings=self.verifier.spellings,
            candidate_chars=len(self._context.terminal) + len(prompt.candidates),
        )


async def _call(call: Call, request: Request, read: Read[Parsed]) -> tuple[Call, Parsed | None]:
    found, answer = dict(call), None
    try:
        answer = await read(request, found)
    except (InvalidReply, PromptTooLong, ModelError) as error:
        found.update(failure=str(error), outage=isinstance(error, ModelError))
    return Call(**found), answer
