"""Pairs as questions for the teacher: their prompts, their keys, and which to ask next."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple, cast

from midharness.core.ids import digest
from midharness.core.processes import process_map
from midharness.core.progress import progress_bar
from midharness.core.records import Pair, Verdict
from midharness.judging.pairing import PairedState, distinct_valid
from midharness.judging.prompts import PromptFormat, Renderer
from midharness.judging.state_scores import (
    CandidateScores,
    listwise_instructions,
    listwise_prompt,
    scored_verdict,
)
from midharness.judging.verdicts import VERDICT_SCHEMA, parse_verdict
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.stages.pairs import rendering_workers
from midharness.store.seen_keys import require_seen_keys
from midharness.teacher.calls import PaidCall, Question
from midharness.teacher.estimate import Sizes, sizes_of
from midharness.teacher.requests import Requests

PairedRuns = Callable[[], Iterable[list[PairedState]]]
TeacherAnswer = Verdict | CandidateScores
parse_answer: Callable[[str], TeacherAnswer] = parse_verdict
"""For a ledger, which reads listwise replies by itself."""


class _Survey(NamedTuple):
    """What is kept of a run's prompts. The first two have an entry for each pair."""

    keys: list[str]
    places: list[tuple[int, int] | None]
    sizes: list[Sizes]


class Questions:
    """Prompts are rendered again for each pass, so that only a few runs' are ever in memory."""

    keeps_sizes = False
    """Whether `keys` also sizes the calls, which spares `sizes` a pass."""

    def __init__(self, recipe: Recipe, runs: PairedRuns, *, swapped: bool = False) -> None:
        self.requests = Requests(recipe.teacher, "pairwise", VERDICT_SCHEMA)
        self.renderer = Renderer(load_prompt_format(recipe.prompt))
        self._runs, self._recipe, self._swapped = runs, recipe, swapped
        self._places: dict[Pair, tuple[int, int]] = {}
        """Where a listwise prompt shows each pair's two candidates. Known once its key is."""
        self._sized: dict[str, tuple[set[Pair], list[Sizes]]] = {}
        """By run: the pairs that are chosen if nothing is answered yet, and their calls' sizes."""

    @property
    def settings(self) -> dict[str, object]:
        """Whatever shapes the answers."""
        return {"teacher": self.requests.identity, "prompt": self.renderer.format}

    def keys(self, renderer: Renderer) -> dict[Pair, str]:
        keys: dict[Pair, str] = {}
        data, is_own = self._recipe.data, renderer is self.renderer
        if is_own:
            require_seen_keys(data)
        sized = is_own and self.keeps_sizes
        start = partial(
            _surveyor, self._recipe, self._swapped, renderer.format, renderer.masking, sized
        )
        surveys = process_map(start, filter(None, self._runs()), rendering_workers(data))
        with progress_bar("prompts", None) as bar, closing(surveys):
            for run, survey in surveys:
                pairs = [pair for paired in run for pair in paired.pairs]
                keys.update(zip(pairs, survey.keys, strict=True))
                self._places |= {p: at for p, at in zip(pairs, survey.places, strict=True) if at}
                if sized:
                    asking = _first_to_ask(run, iter(survey.keys))
                    self._sized[pairs[0].run_id] = asking, survey.sizes
                bar.advance(len(pairs))
        return keys

    def first_calls(self, chosen: Mapping[Pair, str]) -> Iterator[PaidCall]:
        for run in self._runs() if chosen else ():
            yield from self._first_calls_of(run, chosen)

    def sizes(self, chosen: Mapping[Pair, str]) -> Iterator[Sizes]:
        """Of `first_calls`. Only the runs that are chosen in part are rendered again."""
        by_run = defaultdict(set)
        for pair in chosen:
            by_run[pair.run_id].add(pair)
        whole = {
            name: sizes for name, (pairs, sizes) in self._sized.items() if by_run.get(name) == pairs
        }
        if len(whole) == len(by_run):
            yield from chain.from_iterable(whole.values())
            return
        for run in self._runs():
            yield from whole.get(run[0].pairs[0].run_id) or (
                sizes_of(call, self.requests) for call in self._first_calls_of(run, chosen)
            )

    def survey(self, renderer: Renderer, sized: bool, run: list[PairedState]) -> _Survey:
        turns = [self._questions(paired, renderer, {}) for paired in run]
        return _Survey(
            [question.key for question in chain.from_iterable(turns)],
            [self._places.pop(pair, None) for paired in run for pair in paired.pairs],
            [sizes_of(call, self.requests) for call in self._in_order(run, turns)] if sized else [],
        )

    def call_for(self, pair: Pair) -> str:
        """The same for pairs that one call judges."""
        return pair.pair_id

    def shows_a_first(self, pair: Pair) -> bool:
        return True

    def verdict(self, pair: Pair, answer: TeacherAnswer) -> Verdict:
        return cast("Verdict", answer)

    def _first_calls_of(
        self, run: list[PairedState], chosen: Mapping[Pair, str]
    ) -> Iterator[PaidCall]:
        if states := only(chosen, run):
            turns = (self._questions(paired, self.renderer, chosen) for paired in states)
            yield from self._in_order(states, turns)

    def _in_order(
        self, run: list[PairedState], turns: Iterable[list[Question]]
    ) -> Iterator[PaidCall]:
        distinct = (list({q.key: q for q in turn}.values()) for turn in turns)
        return self.requests.in_cache_order(distinct, digest(run[0].pairs[0].run_id))

    def _questions(
        self, paired: PairedState, renderer: Renderer, known_keys: Mapping[Pair, str]
    ) -> list[Question]:
        """One for each pair. `known_keys` has every pair's key, or is empty."""
        context, pairs = renderer.context(paired.state), paired.pairs
        prompts = [renderer.prompt(context, *paired.commands(pair), "reasoning") for pair in pairs]
        keys = [known_keys[pair] for pair in pairs] if known_keys else self.requests.keys(prompts)
        return [
            Question(key, f"run {p.run_id}, step {p.step}, candidates {p.a} and {p.b}", prompt)
            for p, key, prompt in zip(pairs, keys, prompts, strict=True)
        ]


class ListwiseQuestions(Questions):
    """A step's pairs share one question, which shows every distinct candidate of the step."""

    def __init__(self, recipe: Recipe, runs: PairedRuns, *, swapped: bool = False) -> None:
        super().__init__(recipe, runs, swapped=swapped)
        # A schema would have to name each label, and the cache misses whenever the schema changes.
        settings = recipe.teacher.model_copy(update={"structured_output": False})
        self.requests = Requests(settings, "listwise", {})
        self._seed = recipe.seed

    @property
    def settings(self) -> dict[str, object]:
        own = {"mode": "listwise", "seed": self._seed, "instructions": listwise_instructions()}
        return super().settings | own

    def call_for(self, pair: Pair) -> str:
        return digest(pair.run_id, pair.step)

    def shows_a_first(self, pair: Pair) -> bool:
        a, b = self._places[pair]
        return a < b

    def verdict(self, pair: Pair, answer: TeacherAnswer) -> Verdict:
        return scored_verdict(
            *(cast("CandidateScores", answer)[place] for place in self._places[pair])
        )

    def _questions(
        self, paired: PairedState, renderer: Renderer, known_keys: Mapping[Pair, str]
    ) -> list[Question]:
        commands = sorted(
            (paired.candidates[place] or "" for place in distinct_valid(paired.candidates)),
            key=lambda command: digest(self._seed, "listwise", paired.state.state_id, command),
            reverse=self._swapped,
        )
        shown_at = {command: place for place, command in enumerate(commands)}
        for pair in paired.pairs:
            a, b = paired.commands(pair)
            self._places[pair] = shown_at[a], shown_at[b]
        first, prompt = paired.pairs[0], listwise_prompt(renderer.context(paired.state), commands)
        key = known_keys.get(first) or self.requests.key(prompt)
        about = f"run {first.run_id}, step {first.step}"
        return [Question(key, about, prompt, len(commands))] * len(paired.pairs)


def questions_for(recipe: Recipe, runs: PairedRuns, *, swapped: bool = False) -> Questions:
    """`swapped` says that `runs` gives each pair in the other order."""
    kind = ListwiseQuestions if recipe.teacher.mode == "listwise" else Questions
    return kind(recipe, runs, swapped=swapped)


def _surveyor(
    recipe: Recipe, swapped: bool, prompt_format: PromptFormat, masking: int, sized: bool
) -> Callable[[list[PairedState]], _Survey]:
    questions = questions_for(recipe, list, swapped=swapped)
    return partial(questions.survey, Renderer(prompt_format, masking=masking), sized)


def _first_to_ask(run: list[PairedState], keys: Iterator[str]) -> set[Pair]:
    """Of a state's pairs with one key, the first. `keys` has each pair's, in order."""
    first: dict[tuple[int, str], Pair] = {}
    for pair in chain.from_iterable(paired.pairs for paired in run):
        first.setdefault((pair.step, next(keys)), pair)
    return set(first.values())


def only(chosen: Collection[Pair], states: Iterable[PairedState]) -> list[PairedState]:
    narrowed = (
        replace(paired, pairs=tuple(pair for pair in paired.pairs if pair in chosen))
        for paired in states
    )
    return [paired for paired in narrowed if paired.pairs]


def spread_over_tasks(pairs: Iterable[Pair], limit: int | None, seed: int) -> set[Pair]:
    """A pair from each task in turn. A task gives whole states, so that a pilot meets the cache."""
    if limit is None:
        return set(pairs)
    by_task = defaultdict(list)
    for pair in sorted(
        pairs, key=lambda pair: (digest(seed, pair.run_id, pair.step), pair.pair_id)
    ):
        by_task[pair.task_id].append(pair)
    in_turn = chain.from_iterable(zip_longest(*by_task.values()))
    return set([pair for pair in in_turn if pair][:limit])
