"""What adaptive verification believes of the candidates, and which comparisons to ask next."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain, permutations
from math import log, sqrt

import numpy as np
from numpy.typing import NDArray

from midharness.judging.mechanisms.tournament import Match, Outcome

Floats = NDArray[np.float64]

# Tuned with benchmarks/adaptive.py. The unit is the standard deviation of candidates' strengths.
NOISE_VARIANCE = 2.0
BIAS_VARIANCE = 0.1
WORTH_ASKING = 0.26
"""Over the number of candidates: the least gain expected of a comparison that is asked."""

SUREST = 0.999
"""Beyond this, a probability says no more."""
INDIFFERENT = 0.005
"""Margins that spread less than this tell no candidates apart."""
TRIES = 2
"""For a candidate's first valid comparison, as in the paper's ring."""


class Belief:
    """A Gaussian posterior, in which a margin is A's strength - B's + a bias towards A + noise.

    Candidates are numbered from 0, and the bias comes after them.
    """

    def __init__(self, size: int) -> None:
        self.unjudged = set(range(size))
        self._size = size
        self._matches, self._designs = _all_matches(size)
        self._means = np.zeros(size + 1)
        self._covariance = np.diag([1.0] * size + [BIAS_VARIANCE])
        self._asked: list[Match] = []
        self._unasked = np.ones(len(self._matches), dtype=bool)
        self._surprises: list[float] = []

    @property
    def leader(self) -> int:
        # Rounding lets equal strengths tie, whatever the order of their sums.
        return int(self._means[:-1].round(12).argmax())

    def learn(self, matches: Sequence[Match], outcomes: Sequence[Outcome | None]) -> None:
        for match, outcome in zip(matches, outcomes, strict=True):
            if outcome is not None:
                design = self._designs[self._matches[match]]
                shared = self._covariance @ design
                spread = sqrt(shared @ design + NOISE_VARIANCE)
                shift, surprise = (
                    shared / spread,
                    (_margin(outcome) - self._means @ design) / spread,
                )
                self._means += shift * surprise
                self._covariance -= shift[:, None] * shift
                self._surprises.append(surprise**2)
                self.unjudged.difference_update(match)

    def next_round(self) -> list[Match]:
        """Up to one match for every two candidates, each chosen in view of those before it."""
        if not self._asked:
            return [self._take(a, a + 1) for a in range(0, self._size - 1, 2)]
        tries = Counter(chain.from_iterable(self._asked))
        if any(tries[candidate] >= TRIES for candidate in self.unjudged):
            return []
        # Verifiers differ in how sure they sound, so margins count relative to this step's others.
        scale = sqrt(sum(self._surprises) / (len(self._surprises) + 1))
        if scale < INDIFFERENT and len(self._surprises) >= self._size - 1 and not self.unjudged:
            return []

        leader, covariance, waiting = self.leader, self._covariance, set(self.unjudged)
        gaps = (self._means[leader] - self._means[:-1]) / max(scale, INDIFFERENT)
        planned: list[Match] = []
        while waiting or len(planned) < self._size // 2:
            shared = self._designs @ covariance
            shifts = shared / np.sqrt((shared * self._designs).sum(1) + NOISE_VARIANCE)[:, None]
            worth = _expected_gain(gaps, abs(shifts[:, :-1] - shifts[:, leader, None]))
            if waiting:
                worth = (1 + worth) * abs(self._designs[:, sorted(waiting)]).sum(1)
            worth = worth.round(9) * self._unasked
            best = int(worth.argmax())
            if worth[best] < WORTH_ASKING / self._size:
                break
            design = self._designs[best, :-1]
            planned.append(self._take(int(design.argmax()), int(design.argmin())))
            waiting.difference_update(planned[-1])
            # How much a comparison narrows the belief does not depend on its answer.
            covariance = covariance - shifts[best, :, None] * shifts[best]
        return planned

    def _take(self, a: int, b: int) -> Match:
        self._asked.append((a, b))
        self._unasked[self._matches[a, b]] = self._unasked[self._matches[b, a]] = False
        return a, b


@cache
def _all_matches(size: int) -> tuple[dict[Match, int], Floats]:
    """Each match's row, and in that row what the strengths and the bias add to its margin."""
    rows = {(a, b): row for row, (a, b) in enumerate(permutations(range(size), 2))}
    unit = np.eye(size + 1)
    return rows, np.array([unit[a] - unit[b] + unit[-1] for a, b in rows])


def _expected_gain(gaps: Floats, swings: Floats) -> Floats:
    """For each match, by how much rivals are expected to pass the leader: a knowledge gradient.

    `swings` holds the standard deviation by which the match would move each rival's gap.
    """
    # A logistic curve stands in for the normal one, which NumPy lacks.
    width = swings / 1.7 + 1e-12
    gains: Floats = (width * np.log1p(np.exp(-np.minimum(gaps / width, 50)))).sum(1)
    return gains


def _margin(outcome: Outcome) -> float:
    """From -1 to 1: the log-odds of A, or the gap between the scores."""
    share = min(max(outcome.share_a, 1 - SUREST), SUREST)
    return outcome.weight * log(share / (1 - share)) / log(SUREST / (1 - SUREST))
