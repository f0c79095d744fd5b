"""Ordering a run's prompts, and marking their shared prefixes, so that the cache is warm."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from midharness.judging.prompts import Prompt

MAX_BREAKPOINTS = 4
# Sharing less than this saves too little to make one call wait for another.
MIN_SHARED_CHARS = 100


@dataclass(frozen=True)
class Question:
    key: str
    about: str
    """Tells a person what the prompt was made from, in words that `run_named_in` reads."""
    prompt: Prompt
    candidates: int | None = None
    """How many scores a listwise reply must hold."""


@dataclass(frozen=True)
class PaidCall:
    question: Question
    blocks: tuple[str, ...]
    """The instructions, then the parts of the user's message."""
    breakpoints: tuple[int, ...] = ()
    """The blocks that end a prefix to cache, in ascending order."""
    cache_key: str = ""
    followers: list["PaidCall"] = field(default_factory=list, repr=False)
    """Calls that read what this one writes to the cache, and so wait for it."""

    @cached_property
    def block_bytes(self) -> list[int]:
        return [len(block) if block.isascii() else len(block.encode()) for block in self.blocks]


def run_named_in(about: str) -> str | None:
    """The ledger has no other record of a call's run."""
    found = re.search(r"(?s)\brun (.*), step \d", about)
    return found[1] if found else None


def unordered(questions: Iterable[Question]) -> Iterator[PaidCall]:
    """For questions that share nothing, or a teacher whose cache is not used."""
    return (PaidCall(q, (*_state(q), q.prompt.candidates)) for q in questions)


def cache_ordered(turns: Sequence[Sequence[Question]], cache_key: str) -> PaidCall:
    """The first call of a run. It leads its state's other calls, and the next turn's first."""
    states = [_state(questions[0]) for questions in turns]
    leaders = []
    for index, (state, questions) in enumerate(zip(states, turns, strict=True)):
        neighbours = states[max(index - 1, 0) : index] + states[index + 1 : index + 2]
        # A write costs extra, so mark only what another call shares.
        marks = {_shared(state, other) - 1 for other in neighbours}
        if len(questions) > 1:
            marks.add(len(state) - 1)
        if marks:
            # The instructions and the task outlive a move of the history window.
            marks |= {0, min(1, max(marks))}
        first, *others = (_lead(group, marks, cache_key) for group in _by_opening(questions))
        first.followers.extend(others)
        leaders.append(first)
    for leader, next_leader in pairwise(leaders):
        leader.followers.append(next_leader)
    return leaders[0]


def in_order(first_calls: Iterable[PaidCall]) -> Iterator[PaidCall]:
    """Every call, each after the one that it waits for."""
    for first in first_calls:
        waiting = [first]
        while waiting:
            call = waiting.pop()
            yield call
            waiting += reversed(call.followers)


def _state(question: Question) -> tuple[str, ...]:
    return question.prompt.instructions, *question.prompt.context


def _shared(blocks: Sequence[str], others: Sequence[str]) -> int:
    """How many leading blocks are equal."""
    differing = (i for i, (a, b) in enumerate(zip(blocks, others, strict=False)) if a != b)
    return next(differing, min(len(blocks), len(others)))


def _shared_lines(texts: Sequence[str]) -> str:
    """The whole lines that open every text. A last line is left out, so no part is ever empty."""
    first, *others = (text.splitlines(keepends=True)[:-1] for text in texts)
    return "".join(first[: min((_shared(first, lines) for lines in others), default=0)])


def _by_opening(questions: Iterable[Question]) -> Iterable[list[Question]]:
    """Groups whose candidates start alike, usually because they have the same candidate A."""
    groups = defaultdict(list)
    for question in questions:
        groups[question.prompt.candidates[:MIN_SHARED_CHARS]].append(question)
    return groups.values()


def _lead(group: Sequence[Question], marks: set[int], cache_key: str) -> PaidCall:
    state = _state(group[0])
    opening = _shared_lines([question.prompt.candidates for question in group])
    if opening:
        state, marks = (*state, opening), {*marks, len(state)}
    breakpoints = tuple(sorted(marks)[-MAX_BREAKPOINTS:])
    first, *others = (
        PaidCall(q, (*state, q.prompt.candidates.removeprefix(opening)), breakpoints, cache_key)
        for q in group
    )
    first.followers.extend(others)
    return first
