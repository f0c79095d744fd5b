"""The closing summary: what each stage counted and measured, and where its files are."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from midharness.store.stage import Counts, StageResult

_SPELLINGS = {"mae": "MAE", "gib": "GiB"}
_SHARES = ("pass_at_1", "agreement", "_share", "_rate", "accuracy")
_INTERVAL = ("interval_from", "to")


def show(*results: "StageResult") -> None:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for result in results:
        time = "current" if result.seconds is None else f"{result.seconds:.1f} s"
        figures = list(_figures(result.counts))
        console.print(result.name, style="bold", end=" ")
        console.print(f"({time}) {_place(result.outputs)}".strip(), style="dim")
        # Lines break between figures, not inside one.
        line = ", ".join(text.replace(" ", "\0") for text in figures if text)
        if line:
            lines = textwrap.fill(
                line,
                console.width,
                initial_indent="  ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            console.print(lines.replace("\0", " "))


def _figures(counts: "Counts") -> Iterator[str]:
    low, high = map(counts.get, _INTERVAL)
    for name, value in counts.items():
        if name == "points_over_base" and value is not None:
            interval = "" if low is None or high is None else f" ({low:.1f} to {high:.1f})"
            yield f"{value:+.1f} points over base{interval}"
        elif name == "choice_gain" and value is not None:
            interval = "" if low is None or high is None else f" ({low:.2f} to {high:.2f})"
            yield figure(name, float(value)) + interval
        elif name not in _INTERVAL:
            yield figure(name, value)


def figure(name: str, value: float | None) -> str:
    spelled = name.replace("pass_at_", "Pass@").replace("zero_shot", "zero-shot")
    words = " ".join(_SPELLINGS.get(word, word) for word in spelled.split("_"))
    if value is None:
        return f"{words} n/a"
    if name in ("a_wins", "b_wins"):
        words = words.capitalize()
    if isinstance(value, bool):
        return f"{words}: {'yes' if value else 'no'}"
    if isinstance(value, int):
        # A count of nothing is noise here. The stage's record keeps it.
        return f"{words} {value:,}" if value else ""
    if name.endswith("_usd"):
        return f"{words.removesuffix(' usd')} ${value:,.2f}"
    if name.endswith("choice_gain"):
        return f"{words} {value:+.2f}"
    return f"{words} {value:.1%}" if name.endswith(_SHARES) else f"{words} {value:,.3g}"


def printable(text: str) -> str:
    """Recorded output may hold escape sequences, which the user's terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def _place(outputs: list[Path]) -> str:
    if len(outputs) > 2:
        return f"→ {os.path.commonpath(outputs)}{os.sep}"
    return f"→ {', '.join(map(str, outputs))}" if outputs else ""
