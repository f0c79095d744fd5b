"""Commands that a reply gives in its text: in a code block, between tags, or as Terminus's JSON."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any

from midharness.core.json_in_prose import MAX_FALSE_STARTS, next_object
from midharness.trajectories.run_on import CLOSE, OPEN

# Terminus can act without typing anything. These read as comments beside real commands.
TASK_COMPLETE = "# mark the task as complete"
WAIT = "# wait for more output"
ENTER = "# press Enter"
_LIKE_THESE = re.compile(f"^(?:{TASK_COMPLETE}|{WAIT}|{ENTER})$", re.MULTILINE)

MINI_TAG = "mswea_bash_command"
# An open block takes the rest of the text, or each one would search it to the end again.
_FENCES = {
    language: re.compile(rf"```{language}[ \t\r]*\n(.*?)(?:(\n```)|\Z)", re.DOTALL)
    for language in (MINI_TAG, "bash")
}
_TAGGED = re.compile(rf"<{MINI_TAG}>(.*?)(?:(</{MINI_TAG}>)|\Z)", re.DOTALL)
# tmux presses these keys, and types any other text. A lone line break also shows as a key.
_KEY_NAME = re.compile(
    r"([CMS]-)+\S+|Enter|Escape|B?Space|B?Tab|Up|Down|Left|Right|Home|End|Page(Up|Down)|F\d+|\n?"
)


def outside_reasoning(find: Callable[[str], list[str]], content: str) -> list[str]:
    """Reasoning often drafts commands. Its opening tag may be in the prompt, not the reply."""
    _, closed, answer = content.partition(CLOSE)
    if not closed:
        return [] if content.lstrip().startswith(OPEN) else find(content)
    if commands := find(answer):
        return commands
    # The tag may close nothing, and belong to a command that quotes it.
    commands = find(content)
    return commands if CLOSE in "".join(commands) else []


def first_line(text: str) -> list[str]:
    line = text.partition("\n")[0]
    return [] if line.lstrip().startswith(OPEN) else [line]


def fenced(text: str, language: str | None = None) -> list[str]:
    return _only_block(text, [_FENCES[language]] if language else _FENCES.values())


def tagged(text: str) -> list[str]:
    return _only_block(text, [_TAGGED])


def _only_block(text: str, patterns: Iterable[re.Pattern[str]]) -> list[str]:
    found = ([block for block, closed in pattern.findall(text) if closed] for pattern in patterns)
    blocks = next(filter(None, found), [])
    return blocks if len(blocks) == 1 else []


def typed_lines(text: str) -> list[str]:
    return keystrokes(text, _run_together)


def _run_together(typed: list[str]) -> Iterator[str]:
    """Text without a line break runs on into the next, and the shell sees one command."""
    line: list[str] = []
    for keys, following in zip_longest(typed, typed[1:]):
        line.append(keys)
        is_text = following is not None and not any(map(_KEY_NAME.fullmatch, (keys, following)))
        if keys.endswith("\n") or not is_text:
            yield "".join(line)
            line = []


def keystrokes(text: str, group: Callable[[list[str]], Iterable[str]] = list) -> list[str]:
    match _object_with_commands(text):
        case {"analysis": _, "plan": _, "commands": list(commands)} as reply:
            typed = [
                item.get("keystrokes") if isinstance(item, dict) else None for item in commands
            ]
            if not all(isinstance(keys, str) for keys in typed):
                return []
            lines = group(list(map(str, typed)))
            spelled = [
                _LIKE_THESE.sub(r"\g<0> (typed)", keys.strip()) or (ENTER if keys else WAIT)
                for keys in lines
            ]
            if str(reply.get("task_complete")).lower() == "true":
                return [*spelled, TASK_COMPLETE]
            return spelled or [WAIT]
    return []


def _object_with_commands(text: str) -> Any:
    """Terminus tolerates text around its JSON."""
    decoder, position, false_starts = json.JSONDecoder(strict=False), 0, 0
    while false_starts < MAX_FALSE_STARTS and (found := next_object(text, position, decoder)):
        if "commands" in found.members:
            return found.members
        position = found.end
        if found.error or '"commands"' in text[found.start : found.end]:
            position, false_starts = found.start + 1, false_starts + 1
    return None
