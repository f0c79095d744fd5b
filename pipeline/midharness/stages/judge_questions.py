"""Pairs as questions for the teacher: their prompts, their keys, and which to ask next."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, zip_longest
from typing import cast

from midharness.core.ids import digest
from midharness.core.progress import progress_bar
from midharness.core.records import Pair, Verdict
from midharness.judging.pairing import PairedState, distinct_valid
from midharness.judging.prompts import Renderer
from midharness.judging.state_scores import (
    Scores,
    listwise_instructions,
    listwise_prompt,
    scored_verdict,
)
from midharness.judging.verdicts import VERDICT_SCHEMA, parse_verdict
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.store.seen_keys import require_seen_keys
from midharness.teacher.calls import PaidCall, Question
from midharness.teacher.requests import Requests

PairedRuns = Callable[[], Iterable[list[PairedState]]]
TeacherAnswer = Verdict | Scores
parse_answer: Callable[[str], TeacherAnswer] = parse_verdict
"""For a ledger, which reads listwise replies by itself."""


class Questions:
    """Prompts are rendered again for each pass, so that only a few runs' are ever in memory."""

    def __init__(self, recipe: Recipe, runs: PairedRuns) -> None:
        self.requests = Requests(recipe.teacher, "pairwise", VERDICT_SCHEMA)
        self.renderer = Renderer(load_prompt_format(recipe.prompt))
        self._runs, self._data = runs, recipe.data

    @property
    def settings(self) -> dict[str, object]:
        """Whatever shapes the answers."""
        return {"teacher": self.requests.identity, "prompt": self.renderer.format}

    def keys(self, renderer: Renderer) -> dict[Pair, str]:
        keys: dict[Pair, str] = {}
        if renderer is self.renderer:
            require_seen_keys(self._data)
        with progress_bar("prompts", None) as bar:
            for paired in chain.from_iterable(self._runs()):
                questions = self._questions(paired, renderer, {})
                keys |= {pair: q.key for pair, q in zip(paired.pairs, questions, strict=True)}
                bar.advance(len(paired.pairs))
        return keys

    def first_calls(self, chosen: Mapping[Pair, str]) -> Iterator[PaidCall]:
        for run in self._runs() if chosen else ():
            if states := only(chosen, run):
                turns = (self._questions(paired, self.renderer, chosen) for paired in states)
                distinct = (list({q.key: q for q in turn}.values()) for turn in turns)
                yield from self.requests.in_cache_order(distinct, digest(states[0].pairs[0].run_id))

    def call_for(self, pair: Pair) -> str:
        """The same for pairs that one call judges."""
        return pair.pair_id

    def shows_a_first(self, pair: Pair) -> bool:
        return True

    def verdict(self, pair: Pair, answer: TeacherAnswer) -> Verdict:
        return cast("Verdict", answer)

    def _questions(
        self, paired: PairedState, renderer: Renderer, known_keys: Mapping[Pair, str]
    ) -> list[Question]:
        """One for each pair."""
        context = renderer.context(paired.state)
        questions = []
        for pair in paired.pairs:
            prompt = renderer.prompt(context, *paired.commands(pair), "reasoning")
            about = f"run {pair.run_id}, step {pair.step}, candidates {pair.a} and {pair.b}"
            questions.append(
                Question(known_keys.get(pair) or self.requests.key(prompt), about, prompt)
            )
        return questions


class ListwiseQuestions(Questions):
    """A step's pairs share one question, which shows every distinct candidate of the step."""

    def __init__(self, recipe: Recipe, runs: PairedRuns, *, reverse: bool) -> None:
        super().__init__(recipe, runs)
        # A schema would have to name each label, and the cache misses whenever the schema changes.
        settings = recipe.teacher.model_copy(update={"structured_output": False})
        self.requests = Requests(settings, "listwise", {})
        self._seed, self._reverse = recipe.seed, reverse
        self._places: dict[Pair, tuple[int, int]] = {}
        """Where each pair's two candidates are shown. Known once its key is."""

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
        return scored_verdict(*(cast("Scores", answer)[place] for place in self._places[pair]))

    def _questions(
        self, paired: PairedState, renderer: Renderer, known_keys: Mapping[Pair, str]
    ) -> list[Question]:
        commands = sorted(
            (paired.candidates[place] or "" for place in distinct_valid(paired.candidates)),
            key=lambda command: digest(self._seed, "listwise", paired.state.state_id, command),
            reverse=self._reverse,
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
    if recipe.teacher.mode == "listwise":
        return ListwiseQuestions(recipe, runs, reverse=swapped)
    return Questions(recipe, runs)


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
