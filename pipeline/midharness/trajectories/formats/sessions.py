"""What agents' own logs have in common: branches, compaction, and replies in pieces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.chat_message import CHAT
from midharness.trajectories.conversation import read_conversation
from midharness.trajectories.dialects.chat import Tool, whole_replies
from midharness.trajectories.instructions import own_words
from midharness.trajectories.records import Recording

PREVIOUS = "the entry before it"


@dataclass(eq=False)
class LogLine:
    """One line of a log in which going back to an earlier message starts a branch."""

    id: str
    parent: str | None
    """None opens a conversation. An unknown id, such as PREVIOUS, stands for the last entry."""
    pieces: list[Message] = field(default_factory=list)
    reply_id: str | None = None
    """Shared by the entries that one reply was split over."""
    agent: str = ""
    """A subagent's entries may lie among its parent's."""
    is_compaction: bool = False


def parent_id(line: dict[str, Any], key: str) -> str | None:
    return None if (parent := line.get(key, PREVIOUS)) is None else str(parent)


def read_session_messages(
    pieces: Iterable[Message],
    source: str,
    session: object = None,
    tools: Sequence[Tool] = (),
    **counts: int,
) -> Recording:
    chat = CHAT.validate_python(list(pieces))
    recording = read_conversation(
        chat,
        source=source,
        action_format="tool_calls",
        session=str(session) if session else None,
        tools=tools,
    )
    recording.counts.update(counts)
    return recording


def read_branches(
    entries: Iterable[LogLine],
    source: str,
    opening: Sequence[Message] = (),
    tools: Sequence[Tool] = (),
) -> Iterator[Recording]:
    """A run for each conversation, along the branch that it ended on."""
    trees = _trees(entries)
    branches = [kept for kept in map(_last_branch, trees) if _is_a_run(kept)]
    abandoned = sum(map(_replies, trees)) - sum(map(_replies, branches))
    for kept in branches:
        yield read_session_messages(
            [*(() if kept[0].agent else opening), *whole_replies(_in_order(kept))],
            source,
            session=kept[0].id,
            tools=() if kept[0].agent else tools,
            abandoned_turns=abandoned if kept is branches[0] else 0,
            compactions=sum(entry.is_compaction for entry in kept),
        )


def _is_a_run(branch: list[LogLine]) -> bool:
    """Logs also hold what the harness asked for itself, such as Claude Code's warm-up."""
    said = (p["content"] for entry in branch for p in entry.pieces if p["role"] == "user")
    return any(map(own_words, said)) and _replies(branch) > 0


def _has(entry: LogLine, role: str) -> bool:
    return any(piece["role"] == role for piece in entry.pieces)


def _replies(entries: Iterable[LogLine]) -> int:
    return len({entry.reply_id or entry for entry in entries if _has(entry, "assistant")})


def _trees(entries: Iterable[LogLine]) -> list[dict[LogLine, LogLine | None]]:
    """Each gives the parent of each of its entries, in the order of the file."""
    trees: list[dict[LogLine, LogLine | None]] = []
    tree_of: dict[LogLine, dict[LogLine, LogLine | None]] = {}
    by_id: dict[str, LogLine] = {}
    last: dict[str, LogLine] = {}
    for entry in entries:
        parent = by_id.get(entry.id)
        if parent and parent.pieces == entry.pieces:
            continue  # Resuming can write the history again.
        if entry.parent is not None or _has(entry, "assistant") or _has(entry, "tool"):
            parent = parent or by_id.get(str(entry.parent)) or last.get(entry.agent)
        if parent is None or parent.agent != entry.agent:
            parent = None
            trees.append({})
        tree = tree_of[entry] = tree_of[parent] if parent else trees[-1]
        tree[entry] = parent
        by_id[entry.id] = last[entry.agent] = entry
    return trees


def _last_branch(tree: dict[LogLine, LogLine | None]) -> list[LogLine]:
    branch = set()
    entry = next((entry for entry in reversed(tree) if entry.pieces), None)
    while entry:
        branch.add(entry)
        entry = tree[entry]
    # Calls that were made at once fork the log, and so do their results.
    reply_ids = {entry.reply_id for entry in branch} - {None}
    for entry, parent in tree.items():
        answers_a_reply = parent and parent.reply_id in reply_ids and _has(entry, "tool")
        if entry.reply_id in reply_ids or answers_a_reply:
            branch.add(entry)
    return [entry for entry in tree if entry in branch]


def _in_order(entries: list[LogLine]) -> Iterator[Message]:
    """A first call's result may be logged before the rest of its reply.

    A summary stays only where it opens the log. Elsewhere the turns that it replaced are at hand.
    """
    groups: dict[object, list[Message]] = defaultdict(list)
    for entry in entries:
        if entry.pieces and not (entry.is_compaction and groups):
            groups[entry.reply_id or entry] += entry.pieces
    return (piece for group in groups.values() for piece in group)
