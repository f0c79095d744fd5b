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
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from math import exp, inf, sqrt
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq

from benchmarks.common import machine
from midharness.core.verifier_settings import Verifier as Settings
from midharness.judging import adaptive, tournament
from midharness.judging.tournament import Outcome

N = 8
AGREEMENTS = 0.6, 0.7, 0.8, 0.9


@dataclass(frozen=True)
class Workload:
    shares_right: tuple[float, ...]
    """Each state draws one: the chance that a new command is right."""
    variety: tuple[float, ...]
    """Each state draws one: after k samples, the next repeats one with chance k / (k + variety)."""
    steps: int = 1
    """A task passes if every step does."""

    def state(self, rng):
        """The samples, and whether each command is right."""
        share, variety = rng.choice(self.shares_right), rng.choice(self.variety)
        samples = []
        for k in range(N):
            samples.append(rng.choice(samples) if rng.random() < k / (k + variety) else str(k))
        return samples, {command: rng.random() < share for command in dict.fromkeys(samples)}


@dataclass(frozen=True)
class Judge:
    graded: bool
    """Whether it gives a calibrated probability, or only a winner."""
    by_command: float = 0
    """The share of its error's variance that follows a command into every pair."""
    bias: float = 0
    """Towards A, in standard deviations of its error."""

    def answers(self, right, agreement, rng):
        """The outcome of any ordered pair of commands."""
        signal = signal_for(agreement, self.bias)
        seen = {c: signal * right[c] + rng.gauss(0, sqrt(self.by_command / 2)) for c in right}
        spread = sqrt(1 - self.by_command)
        errors = {pair: rng.gauss(0, spread) for pair in combinations(right, 2)}

        def answer(a, b):
            error = errors[a, b] if (a, b) in errors else -errors[b, a]
            lead = seen[a] - seen[b] + error + self.bias
            return Outcome(1 / (1 + exp(-2 * signal * lead)) if self.graded else float(lead > 0))

        return answer


HARD_STEPS, MIXED = (0, 0, 0.1, 0.2, 0.3, 0.4, 0.5), (2, 5, 10, 20, 50)
WORKLOADS = {
    "1 step, all distinct": Workload(HARD_STEPS, (inf,)),
    "1 step, duplicates": Workload(HARD_STEPS, MIXED),
    "3 steps, duplicates": Workload((0.4, 0.5, 0.6, 0.7, 0.8, 0.9), MIXED, steps=3),
}
JUDGES = {
    "winner only": Judge(graded=False),
    "graded": Judge(graded=True),
    "graded, by command": Judge(graded=True, by_command=0.75, bias=0.3),
}


@cache
def signal_for(agreement, bias):
    cdf = NormalDist().cdf
    return brentq(lambda signal: (cdf(signal + bias) + cdf(signal - bias)) / 2 - agreement, 0, 9)


async def play(select, samples, right, answer, rng):
    """Whether the choice was right, and the comparisons, stages and samples that it took."""
    stages = []

    async def compare(matches):
        stages.append(len(matches))
        return [answer(samples[a], samples[b]) for a, b in matches]

    selection = await select(samples, compare, rng)
    return right[samples[selection.chosen]], sum(stages), sum(map(bool, stages)), len(samples)


async def simulate(workload, judge, agreement, states, seed):
    """For the tournament and for adaptive verification, what `play` gives on each state."""
    world, rng, rows = random.Random(seed), random.Random(f"choices {seed}"), []
    first = Settings(mechanism="adaptive").first_draw(N)
    for _ in range(states):
        samples, right = workload.state(world)
        answer = judge.answers(right, agreement, world)

        async def draw(start, count, samples=samples):
            return samples[start : start + count]

        drawn = await adaptive.sample_lazily(draw, str, len(samples), first)
        rows.append(
            [
                await play(tournament.select, samples, right, answer, rng),
                await play(adaptive.select, drawn, right, answer, rng),
            ]
        )
    return np.array(rows, dtype=float).transpose(1, 2, 0)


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
