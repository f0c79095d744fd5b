"""Codex's rollouts: a line for each item of the Responses protocol, among the program's events."""

from collections.abc import Iterable, Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import says, whole_replies
from midharness.trajectories.dialects.responses import pieces_of
from midharness.trajectories.formats.sessions import read_session_messages
from midharness.trajectories.records import Recording

_CONTEXT = ("<", "# AGENTS.md")


def is_entry(line: Any) -> bool:
    match line:
        case {"type": "session_meta" | "response_item", "payload": _} | {"record_type": "state"}:
            return True
    return False


def read_rollout(lines: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    pieces: list[Message] = []
    session, compactions, abandoned = None, 0, 0
    for line in lines:
        match line:
            # A fork repeats its parent's line after its own.
            case {"type": "session_meta", "payload": dict(meta)} if session is None:
                session = meta.get("id", "")
                match meta:
                    case {"base_instructions": {"text": str(text)}}:
                        pieces.append(says("system", text))
            case {"type": "response_item", "payload": dict(item)}:
                pieces += pieces_of(item)
            case {"type": "compacted", "payload": dict(compaction)}:
                compactions += 1
                # The summary is logged as a reply, though it was no action.
                summary = pieces and pieces[-1]["role"] == "assistant" and pieces[-1].get("content")
                if summary and str(compaction.get("message")).endswith(summary):
                    pieces.pop()
            case {"payload": {"type": "thread_rolled_back", "num_turns": int(requests)}}:
                abandoned += _roll_back(pieces, requests)
            case {"type": _} if "payload" not in line:  # Early versions log bare items.
                pieces += pieces_of(line)
    yield read_session_messages(
        whole_replies(pieces), "codex", session, compactions=compactions, abandoned_turns=abandoned
    )


def _roll_back(pieces: list[Message], requests: int) -> int:
    """Removes the user's last requests and all that followed. Returns how many replies that was."""
    removed = []
    while pieces and requests > 0:
        removed.append(piece := pieces.pop())
        requests -= piece["role"] == "user" and not piece["content"].startswith(_CONTEXT)
    return sum(message["role"] == "assistant" for message in whole_replies(removed))
