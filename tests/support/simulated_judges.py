"""Seeded states and judges, on which mechanisms are compared without a model."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import exp, inf, sqrt
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq

from midharness.judging.mechanisms import adaptive, tournament
from midharness.judging.mechanisms.tournament import Outcome
from midharness.recipe.verifier_settings import VerifierSettings as Settings

N = 8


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
