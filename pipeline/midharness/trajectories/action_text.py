"""The text that stands for an action, in a history and among candidates.

A plain shell command stands for itself. Any other action opens with a label in square brackets.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from midharness.judging.prompts import fence

_FINAL_ANSWER = "[final answer]"
WAITING = "[wait for more output]"
_CALL = "[call]"
_LABELS = (_FINAL_ANSWER, WAITING, _CALL)
_LABELLED_LINE = re.compile(rf"^[ \t]*(?:{'|'.join(map(re.escape, _LABELS))})", re.MULTILINE)
_LONGEST_NAME = 100
_NAME = re.compile(r"[\w-]+")
# Text that would read as a number, a quoted string or another JSON value.
_LIKE_JSON = re.compile(r'["\[{]|(?:true|false|null|NaN|-?Infinity|-?\d[\d.eE+-]*)\Z')


def is_labelled(action: str) -> bool:
    return action.startswith(_LABELS)


def is_final_answer(action: str) -> bool:
    return action.startswith(_FINAL_ANSWER)


def is_worded_answer(action: str) -> bool:
    return is_final_answer(action) and any(map(str.isalnum, action.removeprefix(_FINAL_ANSWER)))


def imitates_a_label(command: str) -> bool:
    return "[" in command and bool(_LABELLED_LINE.search(command))


def final_answer_text(answer: str) -> str:
    return f"{_FINAL_ANSWER}\n{fence(answer.strip())}"


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """A line for each argument, or a code block where it has several lines."""
    return "\n".join([f"{_CALL} {_quoted(tool)}", *_members("", arguments)])


def _members(prefix: str, members: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(members, key=_reading_order):
        yield from _lines(prefix + _quoted(key), members[key])


def _lines(name: str, value: Any) -> Iterator[str]:
    # A name is repeated for all that it holds, so nesting cannot go on without end.
    if len(name) > _LONGEST_NAME:
        yield f"{name}: {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
    elif isinstance(value, dict) and value:
        yield from _members(f"{name}.", value)
    elif isinstance(value, list) and any(isinstance(item, str | dict | list) for item in value):
        for place, item in enumerate(value):
            yield from _lines(f"{name}[{place}]", item)
    elif not isinstance(value, str) or not value or (len(value) <= 3 and not value.isprintable()):
        yield f"{name}: {json.dumps(value)}"  # A key press such as Ctrl-C would be invisible.
    elif value.isprintable() and value == value.strip() and not _LIKE_JSON.match(value):
        yield f"{name}: {value}"
    else:
        yield f"{name}:\n{fence(value)}"


def _quoted(name: str) -> str:
    return name if _NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def _reading_order(key: str) -> tuple[bool, bool, bool, str]:
    """What is done and where, then an edit's old text before its new."""
    lower = key.lower()
    return lower not in ("command", "cmd"), "path" not in lower, not lower.startswith("old"), key
