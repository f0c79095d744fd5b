"""What a run took, by the paper's rules (B.4)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from math import isnan, nan
from typing import NamedTuple, Self

import numpy as np

from midharness.environments.interface import Player, Tournament
from midharness.judging.calls import Call, Usage
from midharness.recipe.teacher_settings import Price
from midharness.verifier.identity import frontier_price
from midharness_eval.results import Cost

REFERENCE_PRICES = {
    "allenai/tmax-4b": Price(input=0.08 * 4 / 9, output=0.13 * 4 / 9),
    "allenai/tmax-9b": Price(input=0.08, output=0.13),
    "allenai/tmax-27b": Price(input=0.30, output=2.00),
}


@dataclass(frozen=True)
class RunCost:
    """A missing count is NaN, so that every sum that it enters is unknown too."""

    parallel_output_tokens: float = 0
    generator_output_tokens: float = 0
    verifier_output_tokens: float = 0
    reference_usd: float = 0
    seconds: float = 0
    calls_without_usage: int = 0

    def __add__(self, later: "RunCost") -> "RunCost":
        return RunCost(*(a + b for a, b in zip(astuple(self), astuple(later), strict=True)))

    def lasting(self, seconds: float | None) -> "RunCost":
        return replace(self, seconds=_known(seconds))


class Prices(NamedTuple):
    generator: Price | None
    verifier: Price | None

    @classmethod
    def of(cls, player: Player, given: Price | None) -> Self:
        own, verifier = given or REFERENCE_PRICES.get(player.generator.weights), player.verifier
        if verifier is None:
            return cls(own, None)
        return cls(own, frontier_price(verifier) if verifier.settings.kind == "frontier" else own)


def of_steps(steps: Iterable[Tournament], prices: Prices) -> RunCost:
    total = RunCost()
    for step in steps:
        sampled = of_generation(step.generator_usage, prices.generator)
        total += replace(sampled, parallel_output_tokens=_known(step.longest_candidate))
        total += of_calls(step.calls, prices.verifier)
    return total


def of_generation(usage: Usage, price: Price | None) -> RunCost:
    tokens_in, tokens_out = _known(usage.input), _known(usage.output)
    return RunCost(
        parallel_output_tokens=tokens_out,
        generator_output_tokens=tokens_out,
        reference_usd=(tokens_in * price.input + tokens_out * price.output) / 1e6 if price else nan,
        calls_without_usage=int(isnan(tokens_in + tokens_out)),
    )


def of_calls(calls: Iterable[Call], price: Price | None) -> RunCost:
    """A warm-up is left out, since each comparison's input already counts in full."""
    stages = defaultdict(list)
    for call in calls:
        if call.stage != "warm-up":
            stages[call.stage, call.round].append(of_generation(call.usage, price))
    total = sum(map(side_by_side, stages.values()), RunCost())
    output = total.generator_output_tokens
    return replace(total, generator_output_tokens=0, verifier_output_tokens=output)


def side_by_side(spends: Sequence[RunCost]) -> RunCost:
    """All are paid for, and the slowest is waited for."""
    return replace(
        sum(spends, RunCost()),
        parallel_output_tokens=float(np.max([spend.parallel_output_tokens for spend in spends])),
        seconds=float(np.max([spend.seconds for spend in spends])),
    )


def mean_cost(spends: Sequence[RunCost]) -> Cost:
    total = sum(spends, RunCost())
    means = {name: None if isnan(v) else v / len(spends) for name, v in vars(total).items()}
    return Cost.model_validate(means | {"calls_without_usage": total.calls_without_usage})


def _known(count: float | None) -> float:
    return nan if count is None else count
