"""Adaptive verification (ours): samples and comparisons are spent where the choice is open."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from math import log, sqrt
from typing import TypeVar

from midharness.judging.pairing import distinct_valid
from midharness.judging.tournament import (
    UNJUDGED,
    Compare,
    Match,
    Outcome,
    Outcomes,
    Selection,
    first_runnable,
)

Drawn = TypeVar("Drawn")

# Variances, where that of the candidates' strengths is 1.
NOISE = 1.0
POSITION_BIAS = 0.2
SUREST = 0.995
"""Beyond this, a probability says no more."""
OPTIMISM = 1.0
CLEAR_LEAD = 1.3
"""In standard deviations of the gap between two strengths."""
TRIES = 2
"""For a candidate's first valid comparison, as in the paper's ring."""


async def sample_lazily(
    draw: Callable[[int, int], Awaitable[Sequence[Drawn]]],
    command: Callable[[Drawn], str | None],
    n: int,
    first: int,
) -> list[Drawn]:
    """The `first` of `n` samples, and the rest unless those all hold the same valid command.

    `draw(start, count)` gives `count` samples, numbered from `start`.
    """
    samples = list(await draw(0, min(first, n)))
    commands = set(map(command, samples))
    if first < n and (len(commands) > 1 or None in commands):
        samples += await draw(first, n - first)
    return samples


async def select(
    candidates: Sequence[str | None], compare: Compare, rng: random.Random
) -> Selection:
    """Each call of `compare` is one round. No pair is asked about twice."""
    kept = distinct_valid(candidates)
    if len(kept) < 2:
        return first_runnable(candidates)

    belief = _Belief(rng.sample(kept, len(kept)))
    outcomes: dict[Match, Outcome | None] = {}
    while matches := _next_round(belief, outcomes, rng):
        for match, outcome in zip(matches, await compare(matches), strict=True):
            outcomes[match] = outcome
            if outcome is not None:
                belief.update(match, _margin(outcome))
    if belief.unjudged:
        return Selection(kept[0], outcomes, UNJUDGED)
    return Selection(belief.leader(), outcomes)


def most_comparisons(distinct: int) -> int:
    """Half the fewest that the paper's tournament takes, or enough to link every candidate."""
    return max(2 * distinct - 5, distinct - 1)


class _Belief:
    """A Gaussian posterior, where a margin is A's strength - B's + a bias towards A + noise."""

    def __init__(self, priority: list[int]) -> None:
        self.priority = priority
        self.unjudged = set(priority)
        self._row = {candidate: row for row, candidate in enumerate(priority)}
        variances = [1.0] * len(priority) + [POSITION_BIAS]
        self._means = [0.0] * len(variances)
        self._covariance = [
            [variance * (row == column) for column in range(len(variances))]
            for row, variance in enumerate(variances)
        ]
        self._squares = [0.1]

    def update(self, match: Match, margin: float) -> None:
        a, b = self._row[match[0]], self._row[match[1]]
        shared = [row[a] - row[b] + row[-1] for row in self._covariance]
        variance = shared[a] - shared[b] + shared[-1] + NOISE
        surprise = margin - (self._means[a] - self._means[b] + self._means[-1])
        gains = [value / variance for value in shared]
        self._means = [m + gain * surprise for m, gain in zip(self._means, gains, strict=True)]
        self._covariance = [
            [old - gain * value for old, value in zip(row, shared, strict=True)]
            for row, gain in zip(self._covariance, gains, strict=True)
        ]
        self._squares.append(surprise**2 / variance)
        self.unjudged.difference_update(match)

    def leader(self) -> int:
        return max(self.priority, key=lambda candidate: self._means[self._row[candidate]])

    def leads(self) -> dict[int, float]:
        """The leader's over each other candidate, in standard deviations."""
        top, covariance = self._row[self.leader()], self._covariance
        scale = sum(self._squares) / len(self._squares)
        return {
            candidate: (self._means[top] - self._means[row])
            / sqrt(scale * (covariance[top][top] + covariance[row][row] - 2 * covariance[top][row]))
            for candidate, row in self._row.items()
            if row != top
        }


def _next_round(belief: _Belief, outcomes: Outcomes, rng: random.Random) -> list[Match]:
    leads, tries = belief.leads(), Counter(chain.from_iterable(outcomes))
    if any(tries[candidate] >= TRIES for candidate in belief.unjudged):
        return []
    ranked = [belief.leader(), *sorted(leads, key=leads.__getitem__)]
    is_open = min(leads.values()) < CLEAR_LEAD
    left = (most_comparisons(len(ranked)) - len(outcomes)) * is_open
    room = min((left + 1) // 2, len(ranked) // 2) if outcomes else len(ranked) // 2
    waiting = sorted(ranked, key=lambda candidate: candidate not in belief.unjudged)
    as_a = Counter(a for a, _ in outcomes)
    matches: list[Match] = []
    while waiting and (len(matches) < room or waiting[0] in belief.unjudged):
        a = waiting.pop(0)
        b = next((b for b in waiting if (a, b) not in outcomes and (b, a) not in outcomes), None)
        if b is not None:
            waiting.remove(b)
            first, second = sorted((a, b), key=lambda c: (2 * as_a[c] - tries[c], rng.random()))
            matches.append((first, second))
    return matches


def _margin(outcome: Outcome) -> float:
    """From -1 to 1: the log-odds of A, or the gap between the scores."""
    share = min(max(outcome.share_a, 1 - SUREST), SUREST)
    return outcome.weight * log(share / (1 - share)) / log(SUREST / (1 - SUREST))
