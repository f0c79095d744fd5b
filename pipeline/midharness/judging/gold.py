"""Gold labels: what became of each candidate when it was run, and which of two did better."""

from math import comb

from pydantic import NonNegativeInt, PositiveInt

from midharness.core.records import Record, Text, Winner

CONFIDENCE = 0.9


class Branch(Record):
    """One candidate, run in its own copy of the environment and then rolled out."""

    command: Text
    passed: NonNegativeInt
    rollouts: PositiveInt
    settled: bool = False
    """The candidate itself ended the task, so its value has no rollout noise."""

    @property
    def value(self) -> float:
        return self.passed / self.rollouts


def gold_winner(a: Branch, b: Branch, confidence: float = CONFIDENCE) -> Winner:
    """A difference within rollout noise is a tie."""
    if a.value == b.value:
        return "TIE"
    better, worse = (a, b) if a.value > b.value else (b, a)
    if _chance_of_being_better(better, worse) < confidence:
        return "TIE"
    return "A" if better is a else "B"


def _chance_of_being_better(a: Branch, b: Branch) -> float:
    """That A's true value is the higher, from uniform priors."""
    if a.settled and b.settled:
        return float(a.value > b.value)
    if a.settled or b.settled:
        # Against a sure end, one rollout that ended the other way is proof.
        return 1.0
    total = a.rollouts + b.rollouts + 2
    wins = a.passed + b.passed + 1
    return sum(
        comb(a.rollouts + 1, k) * comb(b.rollouts + 1, wins - k) for k in range(a.passed + 1)
    ) / comb(total, wins)
