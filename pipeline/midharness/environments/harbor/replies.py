"""Replies that make an agent run a given command. A stored candidate has only its command."""

import json
import re
from itertools import groupby

from midharness.core.ids import digest
from midharness.llm.model import Message
from midharness.trajectories.actions import ActionFormat
from midharness.trajectories.text_commands import ENTER, TASK_COMPLETE, WAIT

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
KEYSTROKE_SECONDS = 1.0  # Terminus-2's own default.
_KEYS = {WAIT: "", ENTER: "\n"}
_TMUX_KEY = re.compile(r"[CM]-\S|Enter|Escape|Tab|Up|Down|Left|Right")


def reply_running(command: str, action_format: ActionFormat) -> Message:
    if action_format == "terminus":
        return {"role": "assistant", "content": json.dumps(_terminus(command))}
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"id": f"call_{digest(command)}", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def reply_ending(action_format: ActionFormat) -> Message:
    return reply_running(TASK_COMPLETE if action_format == "terminus" else SUBMIT, action_format)


def _terminus(command: str) -> dict[str, object]:
    lines = command.split("\n")
    is_complete = lines[-1] == TASK_COMPLETE
    typed: list[str] = []
    for is_key, group in groupby(lines[:-1] if is_complete else lines, _is_key):
        parts = list(group)
        typed += [_KEYS.get(part, part) for part in parts] if is_key else ["\n".join(parts) + "\n"]
    commands = [{"keystrokes": keys, "duration": KEYSTROKE_SECONDS} for keys in typed]
    return {"analysis": "", "plan": "", "commands": commands, "task_complete": is_complete}


def _is_key(line: str) -> bool:
    return line in _KEYS or bool(_TMUX_KEY.fullmatch(line))
