"""Pairs as questions for the teacher: their prompts, their keys, and which to ask next."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path

from midharness.core.api_keys import key_spans
from midharness.core.ids import digest
from midharness.core.progress import progress_bar
from midharness.core.recipe import Recipe
from midharness.core.records import Pair, Verdict
from midharness.judging.pairing import PairedState
from midharness.judging.prompts import Renderer, load_prompt_format
from midharness.judging.verdicts import VERDICT_SCHEMA
from midharness.llm.teacher.calls import Call, Question, cache_ordered, unordered
from midharness.llm.teacher.ledger import Ledger
from midharness.llm.teacher.replies import Unusable
from midharness.llm.teacher.requests import Requests

log = logging.getLogger(__name__)

PairedRuns = Callable[[], Iterable[list[PairedState]]]


class Questions:
    """Prompts are rendered again for each pass, so that only a few runs' are ever in memory."""

    def __init__(self, recipe: Recipe, runs: PairedRuns) -> None:
        self.requests = Requests(recipe.teacher, "pairwise", VERDICT_SCHEMA)
        self._renderer = Renderer(load_prompt_format(recipe.prompt))
        self._runs, self._seed, self._source = runs, recipe.seed, recipe.data.runs

    @property
    def settings(self) -> dict[str, object]:
        """Whatever shapes the answers."""
        return {"teacher": self.requests.identity, "prompt": self._renderer.format}

    @cached_property
    def keys(self) -> dict[Pair, str]:
        keys: dict[Pair, str] = {}
        _warn_of_api_keys(self._source)
        with progress_bar("prompts", None) as bar:
            for paired in chain.from_iterable(self._runs()):
                questions = self._questions(paired, lambda _: None)
                keys |= {pair: q.key for pair, q in zip(paired.pairs, questions, strict=True)}
                bar.advance(len(paired.pairs))
        return keys

    def to_ask(
        self, ledger: Ledger[Verdict], *, failed: bool = False, limit: int | None = None
    ) -> set[Pair]:
        """The pairs with no reply yet, or else the failed ones. Equal prompts are asked once."""
        in_batches = {call.key for call in ledger.open.values() if call.shard}
        by_key: dict[str, Pair] = {}
        for pair, key in self.keys.items():
            outcome = ledger.outcomes.get(key)
            wanted = isinstance(outcome, Unusable) if failed else outcome is None
            if wanted and key not in in_batches:
                by_key.setdefault(key, pair)
        return spread_over_tasks(by_key.values(), limit, self._seed)

    def first_calls(self, chosen: Collection[Pair]) -> Iterator[Call]:
        for run in self._runs() if chosen else ():
            states = only(chosen, run)
            turns = (self._questions(paired, self.keys.get) for paired in states)
            if not self.requests.uses_breakpoints:
                yield from unordered(chain.from_iterable(turns))
            elif states:
                yield cache_ordered(list(turns), digest(states[0].pairs[0].run_id))

    def _questions(
        self, paired: PairedState, known_key: Callable[[Pair], str | None]
    ) -> list[Question]:
        context = self._renderer.context(paired.state)
        questions = []
        for pair in paired.pairs:
            prompt = self._renderer.prompt(context, *paired.commands(pair), "reasoning")
            about = f"run {pair.run_id}, step {pair.step}, candidates {pair.a} and {pair.b}"
            questions.append(Question(known_key(pair) or self.requests.key(prompt), about, prompt))
        return questions


def _warn_of_api_keys(runs: Path) -> None:
    with runs.open(encoding="utf-8", errors="replace", newline="\n") as lines:
        if any(any(key_spans(line)) for line in lines):
            log.warning(
                "%s holds an API key from your environment. To be sure that it is masked, keep "
                "its variable set for every command on this folder.",
                runs,
            )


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
