"""The proxy's journal of steps, and its requests with their whole histories."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Record, Text, encodable
from midharness.judging.calls import Call, Usage
from midharness.llm.model import Message
from midharness.store.journal import Journal
from midharness.trajectories.actions import ActionFormat, recorded_action
from midharness.trajectories.chat_message import ChatMessage
from midharness.trajectories.tool_calls import uses_in

JOURNAL = "steps.jsonl"


class RecordedStep(Record):
    run: Text | None
    action_format: ActionFormat
    tools: list[dict[str, Any]] | None
    messages: list[Message]
    """In the journal, only those after the request that this one `follows`."""
    follows: str | None = None
    candidates: tuple[Text | None, ...]
    chosen: int
    reply: Annotated[Message, BeforeValidator(encodable)]
    fallback: str | None
    calls: tuple[Call, ...]
    generator_usage: tuple[Usage, ...]
    """Of each call to the generator, which may cover several samples."""
    sample_chars: tuple[int, ...]
    """Servers count the tokens of a call's samples together. These apportion them."""


@dataclass(frozen=True)
class RecordedRequest:
    messages: list[Message]
    ids: list[str]
    tools: list[dict[str, Any]] | None
    answers: list[RecordedStep]
    """Several if a client asked again, or if runs began alike."""

    def answered_with(self, message: Message) -> list[RecordedStep]:
        return [a for a in self.answers if same_action(a.reply, message, a.action_format)]


def read_steps(folder: Path) -> Iterator[RecordedStep]:
    """Every step that was answered, in order, with its verifier calls and token counts."""
    return iter(Journal(folder / JOURNAL, RecordedStep))


def prefix_ids(run: str | None, messages: Sequence[Message]) -> list[str]:
    """At place n, the id of the first n messages."""
    return list(accumulate(messages, digest, initial=digest(run)))


def requests_of(steps: Iterable[RecordedStep]) -> Iterator[RecordedRequest]:
    """One for each step, with that step as its answer."""
    known: dict[str, RecordedRequest] = {}
    for step in steps:
        start = RecordedRequest([], prefix_ids(step.run, []), step.tools, [])
        if (before := known.get(step.follows) if step.follows else start) is None:
            raise DataError(
                f"A step in {JOURNAL} follows one that is missing. Restore the file from a copy."
            )
        ids = [*before.ids[:-1], *accumulate(step.messages, digest, initial=before.ids[-1])]
        answer = step.model_copy(update={"calls": ()})
        known[ids[-1]] = RecordedRequest(
            [*before.messages, *step.messages], ids, before.tools, [answer]
        )
        yield known[ids[-1]]


def as_history(reply: Message) -> Message:
    try:
        return ChatMessage.model_validate({**reply, "role": "assistant"}).model_dump()
    except ValueError:
        return {"role": "assistant"}


def same_action(a: Message, b: Message, action_format: ActionFormat) -> bool:
    """Harnesses drop or rename a reply's other fields when they send it back."""
    first, second = as_history(a), as_history(b)
    ids = [[call["id"] for call in m.get("tool_calls") or ()] for m in (first, second)]
    same_command = recorded_action(first, action_format) == recorded_action(second, action_format)
    is_same = same_command or _only_adds_arguments(first, second)
    return b.get("role") == "assistant" and is_same and ids[0] == ids[1]


def _only_adds_arguments(reply: Message, sent_back: Message) -> bool:
    """Claude Code fills in a tool's defaults, such as `replace_all: false`."""
    made, kept = uses_in(reply), uses_in(sent_back)
    return len(made) == len(kept) > 0 and all(
        a.is_readable and a.tool == b.tool and a.arguments.items() <= b.arguments.items()
        for a, b in zip(made, kept, strict=True)
    )
