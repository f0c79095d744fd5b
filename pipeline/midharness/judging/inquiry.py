"""What mechanisms and variants may ask of a model about one state's candidates."""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from midharness.core.records import Verdict
from midharness.judging.calls import TournamentStage
from midharness.judging.prompts import Context, Prompt, Renderer

Parsed = TypeVar("Parsed")

Groups = Sequence[tuple[int, ...]]
"""For each question, the candidates that it shows, by their places among the step's samples."""
Render = Callable[[Renderer, Context, Sequence[str]], Prompt]
Comparisons = Awaitable[Sequence[Sequence[Verdict | float]]]
"""For each pair, the valid answers. A number is the probability that A is the better."""


class Inquiry(Protocol):
    """Each method gives every group's valid answers, and keeps a record of the calls."""

    candidates: Sequence[str | None]
    rng: random.Random

    @property
    def pivots(self) -> int: ...

    async def replies(
        self, stage: TournamentStage, groups: Groups, render: Render, parse: Callable[[str], Parsed]
    ) -> list[list[Parsed]]:
        """Read from what the model writes."""

    async def preferences(
        self, stage: TournamentStage, groups: Groups, render: Render
    ) -> list[list[float]]:
        """The probability that the reply starts with the variant's first label, not its second."""

    def compare(self, stage: TournamentStage, pairs: Groups) -> Comparisons:
        """In the way of the verifier's variant."""
