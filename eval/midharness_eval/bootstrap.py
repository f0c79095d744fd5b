"""Intervals from resampling whole tasks, since a task's runs and states are alike (paper, C)."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from midharness.core.estimates import MIN_TASKS, Estimate

RESAMPLES = 100_000
_CELLS_AT_ONCE = 2_000_000

Observations = Iterable[tuple[str, float]]
"""Values, each with its task."""


def mean(observations: Observations, resamples: int = RESAMPLES) -> Estimate | None:
    """None without any observation."""
    return _estimate(list(_totals(observations).values()), resamples)


def difference(
    ours: Observations, theirs: Observations, resamples: int = RESAMPLES
) -> Estimate | None:
    """Our mean minus theirs on the tasks that both have, with each task drawn for both at once."""
    first, second = _totals(ours), _totals(theirs)
    return _estimate([first[task] + second[task] for task in first if task in second], resamples)


def _totals(observations: Observations) -> dict[str, list[float]]:
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for task, value in observations:
        totals[task][0] += value
        totals[task][1] += 1
    return totals


def _estimate(rows: list[list[float]], resamples: int) -> Estimate | None:
    if not rows:
        return None
    point = float(_statistic(np.sum(rows, axis=0, keepdims=True))[0])
    if len(rows) < MIN_TASKS:
        return Estimate(mean=point)
    # Many tasks have equal totals, so it is enough to draw how often each kind comes up.
    kinds, counts = np.unique(rows, axis=0, return_counts=True)
    rng, chunk = np.random.default_rng(0), max(_CELLS_AT_ONCE // len(kinds), 1)
    sizes = [min(chunk, resamples - done) for done in range(0, resamples, chunk)]
    drawn = [_statistic(rng.multinomial(len(rows), counts / len(rows), n) @ kinds) for n in sizes]
    low, high = np.percentile(np.concatenate(drawn), [2.5, 97.5])
    # Tasks that all ended alike give no width, which would read as certainty.
    if np.isclose(low, high):
        return Estimate(mean=point)
    return Estimate(mean=point, low=float(low), high=float(high))


def _statistic(totals: NDArray[np.number]) -> NDArray[np.float64]:
    """For each row of sums and counts: one mean, or the first minus the second."""
    means = totals[:, 0::2] / totals[:, 1::2]
    return np.asarray(means[:, 0] - means[:, 1:].sum(axis=1))
