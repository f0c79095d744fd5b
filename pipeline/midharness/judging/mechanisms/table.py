"""Every mechanism, by its name in `verifier.mechanism`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from midharness.judging.inquiry import Inquiry
from midharness.judging.mechanisms import adaptive, listwise, pointwise, tournament, unverified
from midharness.judging.mechanisms.tournament import Selection

Choose = Callable[[Inquiry], Awaitable[Selection]]


@dataclass(frozen=True)
class Method:
    choose: Choose
    compares_pairs: bool = False
    """It asks what a variant is trained to answer, and has no prompt of its own."""
    samples_lazily: bool = False
    """More candidates are drawn only if the first disagree."""


Mechanism = Literal["first-runnable", "listwise", "pointwise", "pairwise", "adaptive"]
MECHANISMS: dict[Mechanism, Method] = {
    "first-runnable": Method(unverified.choose),
    "listwise": Method(listwise.choose),
    "pointwise": Method(pointwise.choose),
    "pairwise": Method(tournament.choose, compares_pairs=True),
    "adaptive": Method(adaptive.choose, compares_pairs=True, samples_lazily=True),
}
