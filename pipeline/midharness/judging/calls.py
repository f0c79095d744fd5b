"""What was asked of a model, and what that took. The paper's cost measures (B.4) start here."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from midharness.core.records import Record, Text

TournamentStage = Literal[
    "warm-up", "all-pairs", "ring", "pivots", "adaptive", "listwise", "pointwise", "score"
]
"""The calls of one stage and round run in parallel."""


class LabelPair(NamedTuple):
    """The two first tokens of a reply between which a probability is read."""

    first: str = "A"
    second: str = "B"
    needs_both: bool = False
    """A bound on the less likely one can name a winner, but cannot rank candidates."""


class Usage(Record):
    """Tokens. None is a count that the server did not give."""

    input: int | None = None
    output: int | None = None


class Call(Record):
    stage: TournamentStage
    round: int = 0
    """From 0. Only the adaptive stage has several, one after another."""
    shown: tuple[int, ...]
    """The candidates, by their places among the step's samples, in the order shown."""
    reply: Text | None = None
    preference: float | None = None
    """A decision-only verifier's probability of A, or a scorer's of Yes."""
    failure: Text | None = None
    """Why the call gave no usable answer."""
    outage: bool = False
    """Whether that failure was the server's, and so says nothing about the verifier."""
    usage: Usage = Usage()


def outage_in(calls: Iterable[Call]) -> str | None:
    """The cause, if the server failed on any of them."""
    return next((call.failure for call in calls if call.outage), None)
