"""How figures and names are spelled, on the page and in the terminal."""

import math
from collections.abc import Callable

from midharness.core.estimates import Estimate

Format = Callable[[float], str]

UNMEASURED = "not measured"
NAMES = {"zero_shot": "zero-shot", "decision": "decision-only"}


def number(value: float) -> str:
    if not math.isfinite(value):
        return "not a number"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(value: float) -> str:
    return f"{value:.1%}"


def points(value: float) -> str:
    return signed(f"{100 * value:+.1f}")


def score_change(value: float) -> str:
    return signed(f"{value:+.2f}")


def signed(figure: str) -> str:
    return figure.replace("-", "\N{MINUS SIGN}")


def usd(value: float) -> str:
    return f"${value:,.2f}" if value >= 1 or not value else f"${value:.3g}"


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{number(round(seconds, 2))} s"


def words(name: str) -> str:
    return NAMES.get(name, name.replace("_", " "))


def interval(estimate: Estimate, spell: Format) -> str:
    if estimate.low is None or estimate.high is None:
        return "no interval"
    return f"{spell(estimate.low)} to {spell(estimate.high)}"
