"""Adaptive verification beside the paper's tournament, on simulated states and judges.

python -m benchmarks.adaptive [--states 10000] [--seed 1] [--only judges|sampling]

The mechanism's constants were tuned on seed 0. A command is right or wrong, and how often it is
sampled says nothing about which. A judge's agreement is the share of right-against-wrong pairs in
which it prefers the right one. Its answer to a pair is fixed, as at temperature 0.
"""

import argparse
import asyncio
import random
import time
from itertools import product
from math import inf, sqrt

import numpy as np

from benchmarks.common import machine
from tests.support.simulated_judges import (
    HARD_STEPS,
    JUDGES,
    WORKLOADS,
    N,
    Workload,
    simulate,
)

AGREEMENTS = 0.6, 0.7, 0.8, 0.9


def cells(paper, ours, steps=1):
    """Steps are independent, so a task's Pass@1 is a power. The interval is the delta method's."""
    before, after = paper[0].mean(), ours[0].mean()
    paired = steps * (after ** (steps - 1) * ours[0] - before ** (steps - 1) * paper[0])
    margin = 196 * paired.std(ddof=1) / sqrt(len(paired))
    return (
        f"{100 * before**steps:.1f} | {100 * (after**steps - before**steps):+.1f} ± {margin:.1f} | "
        f"{ours[1].sum() / paper[1].sum():.2f} | {ours[2].mean():.1f} | {ours[3].mean():.1f}"
    )


COLUMNS = "Tournament's Pass@1 | Adaptive, points | Comparisons ratio | Rounds | Samples"


def judges(states, seed):
    print(f"| States | Judge | Agreement | {COLUMNS} |")
    for workload, judge, agreement in product(WORKLOADS, JUDGES, AGREEMENTS):
        steps = WORKLOADS[workload].steps
        played = simulate(WORKLOADS[workload], JUDGES[judge], agreement, states * steps, seed)
        row = cells(*asyncio.run(played), steps)
        print(f"| {workload} | {judge} | {agreement:.0%} | {row} |", flush=True)


def sampling(states, seed):
    """A judge that is nearly always right has the most to lose from samples never drawn."""
    print(f"| Variety | Distinct of {N} | {COLUMNS} |")
    for variety in 0.1, 0.3, 1, 3, 10, inf:
        workload, rng = Workload(HARD_STEPS, (variety,)), random.Random(seed)
        distinct = np.mean([len(workload.state(rng)[1]) for _ in range(states)])
        row = cells(*asyncio.run(simulate(workload, JUDGES["graded"], 0.99, states, seed)))
        print(f"| {variety} | {distinct:.1f} | {row} |", flush=True)


def main():
    parts = {part.__name__: part for part in (judges, sampling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=10_000, help="For each step of a task.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    print(machine())
    started = time.perf_counter()
    for name in [options.only] if options.only else parts:
        parts[name](options.states, options.seed)
    print(f"{time.perf_counter() - started:.0f} s, of which {time.process_time():.0f} on the CPU")


if __name__ == "__main__":
    main()
