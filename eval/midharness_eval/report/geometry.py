"""Where a chart's marks go, in percent, so that it fits any width while its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from midharness.core.figures import Format


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    spell: Format

    @classmethod
    def covering(cls, title: str, values: Iterable[float], spell: Format) -> Self:
        """Includes zero, and ends on round numbers."""
        spanned = [0.0, *values]
        rough = (max(spanned) - min(spanned) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough * 0.999)
        first = math.floor(min(spanned) / step)
        last = max(math.ceil(round(max(spanned) / step, 9)), first + 1)
        ticks = {n * step: spell(n * step).replace(".0%", "%") for n in range(first, last + 1)}
        return cls(title, first * step, last * step, ticks, spell)

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> Self:
        """The names stand at 0, 1, 2 and so on."""
        return cls(title, -0.5, len(names) - 0.5, dict(enumerate(names)), lambda x: names[round(x)])

    def across(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self.across(value), 2)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    """The style sheet's name for its colour."""
    points: list[Point]
    mark: str = ""
    """Written inside its dots."""


@dataclass(frozen=True)
class Chart:
    title: str
    kind: Literal["lines", "dots", "bars"]
    x: Axis
    y: Axis
    series: list[Series]
    note: str = ""


def heights(series: Iterable[Series]) -> list[float]:
    return [max(point.y, point.high or 0) for one in series for point in one.points]
