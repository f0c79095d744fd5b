"""Removing reasoning that ran on into a command, and from there into the shell's complaints."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import filterfalse

from midharness.core.records import Step
from midharness.trajectories.action_text import is_labelled
from midharness.trajectories.run_on import split_leak

# Shorter lines of the reasoning, such as `}`, also turn up in honest output.
_TELLING_CHARS = len("</think>")
# A line is known by this much of its start.
_COMPARED_CHARS = 200


def without_leak(step: Step) -> Step:
    command, leak = _split(step.command)
    candidates = tuple(text and (_split(text)[0] or None) for text in step.candidates)
    if not leak and candidates == step.candidates:
        return step
    echoes = _finder(line.strip() for line in leak.split("\n"))
    observation = step.observation and "\n".join(filterfalse(echoes, step.observation.split("\n")))
    cut = {"command": command, "observation": observation, "candidates": candidates}
    return step.model_copy(update=cut)


def _split(action: str) -> tuple[str, str]:
    """A labelled action has lost its reasoning already, and a file's text may hold the tag."""
    return (action, "") if is_labelled(action) else split_leak(action)


def _finder(lines: Iterable[str]) -> Callable[[str], bool]:
    """Whether a text holds any of the lines, in a time that hardly grows with their number."""
    sought: list[str] = []
    for line in sorted(line[:_COMPARED_CHARS] for line in lines if len(line) >= _TELLING_CHARS):
        # Where no line starts another, a text can start only with the one sorted just before it.
        if not (sought and line.startswith(sought[-1])):
            sought.append(line)

    def holds_one(text: str) -> bool:
        rests = (text[start : start + _COMPARED_CHARS] for start in range(len(text)))
        return any(rest.startswith(sought[bisect_right(sought, rest) - 1]) for rest in rests)

    return holds_one if sought else lambda _: False
