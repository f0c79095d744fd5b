"""Whether a replayed history is the stored one, though it ran in another container, later."""

import re
from collections.abc import Sequence

from midharness.core.records import State

_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# Process ids and temporary names are not here: a candidate may use them, and would then fail.
INCIDENTAL = (
    r"(?<=\w@)[\w.-]+(?=:[/~])",  # The host in a shell's prompt.
    r"(?<![\w-])[0-9a-f]{12}(?![\w-])(?<!\d{12})",  # A container's host name.
    r"\b\d{4}-\d\d-\d\d(?:T|\b)",
    rf"\b{_WEEKDAY}, \d\d? {_MONTH} \d{{4}}\b",
    rf"\b(?:{_WEEKDAY} )?{_MONTH} +\d\d?\b",
    r"(?<![\d.:])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?![\d:])",
    r"\b(?:\d+m)?\d+\.\d+ ?(?:s|ms|secs?|seconds)\b",
    r"\b\d+(?:\.\d+)? ?[kKMG]i?B/s",
)
_SHOWN_CHARS = 60


def divergence(
    stored: State, replayed: State, ignore: Sequence[str] = (), *, is_whole: bool = True
) -> str | None:
    """The first difference, if any. Unless `is_whole`, the replay may have steps to come."""
    texts = [("the task", stored.task, replayed.task)]
    for number, (ours, theirs) in enumerate(zip(stored.history, replayed.history, strict=False), 1):
        texts.append((f"command {number}", ours.command, theirs.command))
        texts.append((f"output {number}", ours.observation or "", theirs.observation or ""))
    for name, *both in texts:
        was, now = (_essence(text, ignore) for text in both)
        if was != now:
            place = next((n for n, char in enumerate(was) if now[n : n + 1] != char), len(was))
            start = max(place - _SHOWN_CHARS // 3, 0)
            shown = slice(start, start + _SHOWN_CHARS)
            return f"{name} was {was[shown]!r}, and is now {now[shown]!r}"
    steps, expected = len(replayed.history), len(stored.history)
    if steps > expected or (is_whole and steps < expected):
        return f"{steps} commands ran, not {expected}"
    return None


def _essence(text: str, ignore: Sequence[str]) -> str:
    for pattern in (*ignore, *INCIDENTAL):
        text = re.sub(pattern, "…", text)
    return " ".join(text.split())
