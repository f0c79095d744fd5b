"""resample: sample more candidates at imported states, by replaying them to the generator."""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from midharness.core.concurrency import bounded_map
from midharness.core.errors import DataError
from midharness.core.ids import digest, seeded
from midharness.core.progress import Bar, progress_bar
from midharness.core.records import Run, State, Step
from midharness.llm.generator import open_generator
from midharness.llm.model import Message, Model, PromptRefused, PromptTooLong, Request, Sample
from midharness.llm.sources import Source
from midharness.recipe.recipe import Recipe
from midharness.recipe.sections import Resample
from midharness.recipe.specs import GeneratorSpec
from midharness.store.files import saved_json, write_json
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult, saved_settings
from midharness.trajectories.action_text import is_worded_answer
from midharness.trajectories.actions import CandidateReader, ReplyRules
from midharness.trajectories.chat_message import CHAT
from midharness.trajectories.conversation import rules_of
from midharness.trajectories.dialects.chat import with_one_system_prompt
from midharness.trajectories.records import Transcript
from midharness.trajectories.run_store import RunStore, edit_runs

log = logging.getLogger(__name__)

LINE_INSTRUCTIONS = "Solve the task in a Linux shell. Reply with the next command, on one line."


def resample(recipe: Recipe) -> StageResult:
    if not recipe.data.runs.exists():
        raise DataError(
            f"resample needs {recipe.data.runs}, which is missing. Run `midharness import` first."
        )
    stage = resample_stage(recipe)
    # Before the work, so that the limit also holds after an interruption.
    write_json(recipe.data.resample_limit, _limit(recipe))
    return stage.run(lambda: _resample(recipe))


def needs_resampling(recipe: Recipe) -> bool:
    """Whether `resample` would ask the generator for anything, or has a record to write."""
    data = recipe.data
    is_unrecorded = data.resample_source.exists() and not data.stage_record("resample").exists()
    if data.runs.exists() and is_unrecorded:
        return True
    if not (
        data.runs.exists() and data.transcripts.exists() and resample_stage(recipe).why_stale()
    ):
        return False
    with RunTable(data.runs, Run) as runs, RunTable(data.transcripts, Transcript) as transcripts:
        return bool(_plan(RunStore(runs, transcripts), recipe).next_round())


def _limit(recipe: Recipe) -> Resample:
    """A recipe that says nothing about `max_states` has the one that was last used."""
    if "max_states" in recipe.resample.model_fields_set:
        return recipe.resample
    return saved_json(recipe.data.resample_limit, Resample) or Resample.model_validate(
        saved_settings(recipe.data.stage_record("resample")).get("resample", {})
    )


def resample_stage(recipe: Recipe) -> Stage:
    # It rewrites its own input, so it is current for as long as that stays as it was left.
    settings = {
        "model": recipe.model,
        "seed": recipe.seed,
        "generator": recipe.generator.sampling(),
        "resample": _limit(recipe),
    }
    outputs = [recipe.data.runs, recipe.data.transcripts]
    stage = Stage("resample", recipe.data.stage_record("resample"), settings, outputs=outputs)
    _require_same_source(recipe, stage)
    return stage


def _require_same_source(recipe: Recipe, stage: Stage) -> None:
    """Stored candidates are never removed, because labels may rest on them."""
    note, saved = recipe.data.resample_source, stage.saved()
    source = saved_json(note, Source)
    if source is None and saved and _has_sampled(recipe, saved.counts):
        source = Source.in_settings(saved.settings)
    if source and recipe.data.runs.exists():
        files = " and ".join(str(path) for path in (note, stage.record) if path.exists())
        source.require_kept_by(
            recipe.generator_spec(),
            f"The resampled candidates in {recipe.data.runs}",
            "To sample them again, import the trajectories into a new data_dir. "
            f"To go on with the stored ones, delete {files}.",
        )


def _has_sampled(recipe: Recipe, counts: Counts) -> bool:
    """Full states are otherwise the work of `collect`, or were imported so."""
    is_earlier_work = recipe.data.samples.exists() and not recipe.data.collected.exists()
    return bool(
        counts.get("states_resampled") or (is_earlier_work and counts.get("states_already_full"))
    )


@dataclass(frozen=True, order=True)
class _Turn:
    run_id: str
    step: int
    samples: int


@dataclass
class _Plan:
    begun: list[_Turn]
    """Resampled before, to a smaller `n`. They already count towards `max_states`."""
    fresh: list[_Turn]
    """A state of each task in turn, so that any first few are spread over the tasks."""
    room: int
    counts: Counter[str]

    def next_round(self) -> list[_Turn]:
        chosen, self.fresh = self.fresh[: self.room], self.fresh[self.room :]
        turns, self.begun = self.begun + chosen, []
        return sorted(turns)


def _plan(store: RunStore, recipe: Recipe) -> _Plan:
    n, cap = recipe.generator.n, _limit(recipe).max_states
    counts: Counter[str] = Counter()
    by_task: dict[str, list[_Turn]] = defaultdict(list)
    for run_id, run in store.runs.items():
        if transcript := store.transcripts.get(run_id):
            by_task[run.task_id] += (
                _Turn(run_id, index, len(step.candidates))
                for index, step in enumerate(run.steps)
                # A new candidate would lack the score that the others were given.
                if index in transcript.turn_starts
                and not (step.scores and recipe.teacher.kind == "given")
            )
        elif any(len(step.candidates) < n for step in run.steps):
            counts["runs_without_a_transcript"] += 1
    ranked = []
    for task_id, turns in by_task.items():
        turns.sort(key=lambda turn: (turn.samples < 2, digest(recipe.seed, turn.run_id, turn.step)))
        ranked += [(rank, digest(recipe.seed, task_id), turn) for rank, turn in enumerate(turns)]
    turns = [turn for _, _, turn in sorted(ranked)]
    short = [turn for turn in turns if turn.samples < n]
    counts.update(states=len(turns), states_already_full=len(turns) - len(short))
    return _Plan(
        begun=[turn for turn in short if turn.samples > 1],
        fresh=[turn for turn in short if turn.samples < 2],
        room=max(cap - sum(turn.samples > 1 for turn in turns), 0) if cap else len(turns),
        counts=counts,
    )


def _resample(recipe: Recipe) -> Counts:
    with edit_runs(recipe.data) as store:
        plan = _plan(store, recipe)
        if full := plan.counts["states_already_full"]:
            log.info("%d states have enough samples, and keep them.", full)
        sampled: dict[_Turn, list[str | None]] = {}
        if turns := plan.next_round():
            sampled = asyncio.run(_sample_rounds(recipe, store, plan, turns))
        for run_id, group in groupby(sorted(sampled), key=lambda turn: turn.run_id):
            store.runs[run_id] = _extended(store.runs[run_id], {t.step: sampled[t] for t in group})
        if sampled:
            write_json(recipe.data.resample_source, Source.of(recipe.generator_spec()))
            # A source without a record shows that a kill came before the new one was written.
            recipe.data.stage_record("resample").unlink(missing_ok=True)
    if plan.fresh:
        log.info(
            "resample.max_states is %s, until you set another number or null.",
            _limit(recipe).max_states,
        )
    if unusable := plan.counts["runs_without_a_transcript"]:
        log.warning(
            "%d runs have no transcript to replay, and keep the candidates they have. "
            "To resample them, import the harness's own trajectory files.",
            unusable,
        )
    return {
        **plan.counts,
        "states_over_the_limit": len(plan.fresh),
        "states_resampled": len(sampled),
        "candidates_added": sum(map(len, sampled.values())),
        "invalid_candidates": sum(candidates.count(None) for candidates in sampled.values()),
    }


async def _sample_rounds(
    recipe: Recipe, store: RunStore, plan: _Plan, turns: list[_Turn]
) -> dict[_Turn, list[str | None]]:
    """A state that is too long gives up its place under `max_states` to one in the next round."""
    generator, limit = recipe.generator_spec(), recipe.generator.concurrency
    async with open_generator(generator) as model:
        with progress_bar("resample", len(turns)) as bar:
            replay = _Resampler(
                generator, store, model, bar, plan.counts, bool(_limit(recipe).max_states)
            )
            while turns:
                await bounded_map(replay.sample, _stretches(turns, limit), limit)
                plan.room -= sum(turn.samples < 2 and turn in replay.sampled for turn in turns)
                turns = plan.next_round()
    return replay.sampled


def _stretches(turns: list[_Turn], workers: int) -> Iterator[list[_Turn]]:
    """A worker takes a run's turns in order, so each prompt extends one the server has cached."""
    length = math.ceil(len(turns) / workers)
    for _, group in groupby(turns, key=lambda turn: turn.run_id):
        of_run = list(group)
        yield from (of_run[start : start + length] for start in range(0, len(of_run), length))


@dataclass
class _Resampler:
    generator: GeneratorSpec
    store: RunStore
    model: Model
    bar: Bar
    counts: Counter[str]
    is_limited: bool
    sampled: dict[_Turn, list[str | None]] = field(default_factory=dict)
    too_long_from: dict[str, int] = field(default_factory=dict)

    async def sample(self, turns: list[_Turn]) -> None:
        run_id = turns[0].run_id
        run, transcript = self.store.runs[run_id], self.store.transcripts[run_id]
        states, rules = list(run.states()), self._rules(run, transcript)
        for turn in turns:
            # A run's prompts only grow, so after one that does not fit, none will.
            if turn.step < self.too_long_from.get(run_id, len(states)):
                try:
                    samples = await self._draw(turn, states[turn.step], transcript)
                    self.sampled[turn] = _candidates(samples, rules, run.steps[turn.step])
                except PromptRefused:
                    self.counts["states_refused"] += 1
                except PromptTooLong:
                    self.too_long_from[run_id] = turn.step
            self.counts["states_too_long"] += turn.step >= self.too_long_from.get(
                run_id, len(states)
            )
            if turn in self.sampled or not self.is_limited:
                self.bar.advance()

    def _rules(self, run: Run, transcript: Transcript) -> ReplyRules:
        if self.generator.settings.action_format == "line":
            return ReplyRules("line")
        chat = CHAT.validate_python(transcript.messages)
        return rules_of(chat, transcript.action_format, transcript.tools, run.source)

    async def _draw(self, turn: _Turn, state: State, transcript: Transcript) -> list[Sample]:
        settings = self.generator.settings
        line = settings.action_format == "line"
        recorded = transcript.messages[: transcript.turn_starts[turn.step]]
        request = Request(
            messages=list(_plain_text(state)) if line else with_one_system_prompt(recorded),
            tools=() if line else transcript.tools,
            prefill="$" if line else "",
            stop=("\n",) if line else (),
            n=settings.n - turn.samples,
            temperature=settings.temperature,
            top_p=settings.top_p,
            max_tokens=settings.max_tokens,
            # With the number of samples so far, so that raising `n` draws new ones.
            seed=seeded(self.generator.seed, state.state_id, turn.samples).getrandbits(30),
        )
        samples = await self.model.sample(request)
        self.counts["cut_off_candidates"] += sum(not sample.finished for sample in samples)
        return samples


def _candidates(samples: list[Sample], rules: ReplyRules, step: Step) -> list[str | None]:
    answers = filter(is_worded_answer, filter(None, step.candidates))
    reader = CandidateReader(rules, first_answer=next(answers, None))
    return [reader.candidate(sample.message) if sample.finished else None for sample in samples]


def _plain_text(state: State) -> Iterable[Message]:
    """The turns without tools or reasoning, for a model that knows neither."""
    yield {"role": "system", "content": LINE_INSTRUCTIONS}
    yield {"role": "user", "content": state.task}
    for done, step in enumerate(state.history, start=1):
        yield {"role": "assistant", "content": f"$ {step.command}"}
        said = (later.text for later in state.follow_ups if later.after_steps == done)
        yield {"role": "user", "content": "\n\n".join([step.observation or "(no output)", *said])}


def _extended(run: Run, added: dict[int, list[str | None]]) -> Run:
    steps = tuple(
        step.model_copy(update={"candidates": (*step.candidates, *added.get(index, ()))})
        for index, step in enumerate(run.steps)
    )
    return run.model_copy(update={"steps": steps})
