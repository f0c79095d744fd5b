"""Pass@1, Pass@k and their breakdowns (paper, section 3 and C). Every run is in the denominator."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb, isclose
from statistics import fmean, median, multimode

import numpy as np

from midharness.core.estimates import Estimate
from midharness.environments.task_labels import TaskLabels
from midharness.trajectories.endings import Ending
from midharness_eval import bootstrap
from midharness_eval.results import Group, OnlineResult, Scores

VERSION = 2
"""Of the rules by which attempts become a result."""


def scores(endings: Sequence[Ending]) -> Scores:
    tasks = _by_task(endings)
    k = max(multimode(map(len, tasks.values())))
    return Scores(
        tasks=len(tasks),
        runs=len(endings),
        crashed_runs=sum(ending.crashed for ending in endings),
        runs_without_reward=sum(ending.reward is None for ending in endings),
        partial_rewards=sum(ending.reward not in (None, 0, 1) for ending in endings),
        pass_at_1=_pass_at_1(endings),
        k=k,
        pass_at_k=bootstrap.mean((task, _pass_at(k, runs)) for task, runs in tasks.items()),
    )


def difference(endings: Iterable[Ending], base: Iterable[Ending]) -> Estimate | None:
    return bootstrap.difference(_passes(endings), _passes(base))


def breakdowns(
    endings: Sequence[Ending], base: Sequence[Ending], labels: Mapping[str, TaskLabels]
) -> dict[str, dict[str, Group]]:
    """Lengths are those of `base`, if there is one, since a verifier changes them."""
    lengths = _length_thirds(base or endings)
    groups: dict[str, dict[str, list[Ending]]] = {}
    for facet in "domain", "difficulty", "run_length":
        groups[facet] = defaultdict(list)
        for ending in endings:
            known = {**labels.get(ending.task_id, {}), "run_length": lengths.get(ending.task_id)}
            groups[facet][known.get(facet) or "unknown"].append(ending)
    return {
        facet: {
            name: Group(
                tasks=len(_by_task(members)),
                pass_at_1=_pass_at_1(members),
                difference=difference(members, base),
            )
            for name, members in sorted(named.items(), key=lambda item: _natural(item[0]))
        }
        for facet, named in groups.items()
        if set(named) != {"unknown"}
    }


def still_holds(result: OnlineResult, endings: Sequence[Ending], base: Sequence[Ending]) -> bool:
    """Whether today's rules give a stored result's successes and groups by length."""
    thirds, groups = _length_thirds(base or endings), defaultdict(list)
    for ending in endings if thirds else ():
        groups[thirds.get(ending.task_id, "unknown")].append(ending)

    def agrees(runs: Sequence[Ending], tasks: int, pass_at_1: Estimate) -> bool:
        return len(_by_task(runs)) == tasks and isclose(
            fmean(run.passed for run in runs), pass_at_1.mean
        )

    stored = result.breakdowns.get("run_length", {})
    return (
        agrees(endings, result.scores.tasks, result.scores.pass_at_1)
        and groups.keys() == stored.keys()
        and all(agrees(groups[name], g.tasks, g.pass_at_1) for name, g in stored.items())
    )


def _pass_at_1(endings: Sequence[Ending]) -> Estimate:
    estimate = bootstrap.mean(_passes(endings))
    assert estimate is not None
    return estimate


def _pass_at(k: int, runs: Sequence[Ending]) -> float:
    """The chance that k of these runs hold a success. Runs that are lacking count as failures."""
    total = max(len(runs), k)
    return 1 - comb(total - sum(run.passed for run in runs), k) / comb(total, k)


def _length_thirds(endings: Iterable[Ending]) -> dict[str, str]:
    """Equally long tasks stay together, so the thirds may be uneven."""
    lengths = {
        task: median(e.shell_calls for e in runs) for task, runs in _by_task(endings).items()
    }
    cuts = np.quantile(list(lengths.values()), [1 / 3, 2 / 3])
    thirds = {task: int(np.searchsorted(cuts, length)) for task, length in lengths.items()}
    if len(set(thirds.values())) < 2:
        return {}
    return {task: _THIRDS[third] for task, third in thirds.items()}


_THIRDS = ("short", "medium", "long")
_ORDER = ("easy", "short", "medium", "hard", "long")


def _natural(name: str) -> tuple[int, str]:
    return _ORDER.index(name) if name in _ORDER else len(_ORDER), name


def _passes(endings: Iterable[Ending]) -> bootstrap.Observations:
    return ((ending.task_id, ending.passed) for ending in endings)


def _by_task(endings: Iterable[Ending]) -> dict[str, list[Ending]]:
    tasks = defaultdict(list)
    for ending in endings:
        tasks[ending.task_id].append(ending)
    return tasks
