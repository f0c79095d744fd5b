"""Gold labels: what became of each candidate when it was run, and which of two did better."""

from collections.abc import Mapping
from math import comb

from pydantic import NonNegativeInt

from midharness.core.records import Judgment, Record, Text, Winner

CONFIDENCE = 0.9


class Branch(Record):
    """One candidate, run in its own copy of the environment and then rolled out."""

    command: Text
    passed: NonNegativeInt
    rollouts: NonNegativeInt
    settled: bool = False
    """The candidate itself ended the task, so its value has no rollout noise."""

    @property
    def value(self) -> float:
        return self.passed / max(self.rollouts, 1)

    def report(self) -> str:
        if self.settled:
            return "solves the task" if self.passed else "fails the task"
        return f"passes {self.passed}/{self.rollouts} rollouts"


class BranchedState(Record):
    state_id: str
    task_id: Text
    branches: tuple[Branch, ...] = ()
    """Of the distinct, valid candidates of every run that came to this state."""
    dropped: str | None = None
    """Why it has no branches, such as `diverged`."""
    detail: Text = ""

    def by_command(self) -> dict[str, Branch]:
        return {branch.command: branch for branch in self.branches}


def gold_winner(a: Branch, b: Branch, confidence: float = CONFIDENCE) -> Winner:
    """A difference within rollout noise is a tie."""
    if a.value == b.value:
        return "TIE"
    better, worse = (a, b) if a.value > b.value else (b, a)
    if _chance_of_being_better(better, worse) < confidence:
        return "TIE"
    return "A" if better is a else "B"


def values_beyond_noise(a: Branch, b: Branch) -> tuple[float, float]:
    """In a tie both get their mean, so that rollout noise decides no score."""
    mean = (a.value + b.value) / 2
    return (mean, mean) if gold_winner(a, b) == "TIE" else (a.value, b.value)


def gold_judgment(pair_id: str, a: Branch, b: Branch) -> Judgment:
    """Scores run from 1 for a value of 0 to 10 for a value of 1. A tie has equal scores."""
    winner, reasoning = gold_winner(a, b), f"A {a.report()}. B {b.report()}."
    if winner == "TIE" and a.value != b.value:
        reasoning += " That is within rollout noise."
    score_a, score_b = (round(1 + 9 * value) for value in values_beyond_noise(a, b))
    return Judgment(
        pair_id=pair_id, winner=winner, score_a=score_a, score_b=score_b, reasoning=reasoning
    )


def mix(
    teacher: Mapping[str, Judgment], gold: Mapping[str, Judgment]
) -> dict[str, tuple[Judgment, str]]:
    """Each pair's label and its source. A label is taken whole, so it argues for its own winner."""
    mixed = {pair_id: (judgment, "teacher") for pair_id, judgment in teacher.items()}
    for pair_id, label in gold.items():
        if (theirs := teacher.get(pair_id)) is None:
            mixed[pair_id] = label, "gold"
        elif label.winner != "TIE":
            agree = theirs.winner == label.winner
            mixed[pair_id] = (theirs, "both") if agree else (label, "gold_against_teacher")
    return mixed


def _chance_of_being_better(a: Branch, b: Branch) -> float:
    """That A's true value is the higher, as its measured one is, from uniform priors."""
    if a.settled or b.settled:
        # Against a sure end, one rollout that ended the other way is proof.
        return 1.0
    total = a.rollouts + b.rollouts + 2
    wins = a.passed + b.passed + 1
    return sum(
        comb(a.rollouts + 1, k) * comb(b.rollouts + 1, wins - k) for k in range(a.passed + 1)
    ) / comb(total, wins)
