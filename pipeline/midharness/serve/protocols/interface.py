"""All that the proxy needs to know of a protocol."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from midharness.judging.calls import Usage
from midharness.llm.model import Message
from midharness.llm.server import Body
from midharness.recipe.sections import GeneratorSettings

SERVER_SIDE_TOOLS = "it offers a tool that the server runs, such as web search"
COMMENT = ": keep-alive\n\n"
"""Every reader of server-sent events skips this."""


class Conversation(NamedTuple):
    """In the form of Chat Completions."""

    messages: Any
    tools: Any
    tool_choice: Any


class Drawn(NamedTuple):
    """One sample."""

    answer: Body
    """What the server would have answered, had it been asked for this one alone."""
    message: Message
    finished: bool


@dataclass
class AgentRequest(ABC):
    """One request, and the form of its answer. What is malformed raises a `MALFORMED` error."""

    name: ClassVar[str]
    path: ClassVar[str]
    """Under /v1, here and on the generator."""
    prompt_fields: ClassVar[tuple[str, ...]] = ("messages",)
    """A request needs one of them."""
    side_calls: ClassVar[tuple[str, ...]] = ()
    """The protocol's other methods and paths. They are relayed."""
    takes_n: ClassVar[bool] = False

    body: Body
    headers: Mapping[str, str] = field(default_factory=dict)
    run: str | None = None
    size: int = 0
    """In bytes."""

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    def upstream_headers(self, key: str) -> dict[str, str]:
        """Besides the generator's `key` as a bearer token. The client's key is never one."""
        return {}

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why it cannot be sampled several times, if so."""

    @abstractmethod
    def conversation(self) -> Conversation: ...

    def variety(self, settings: GeneratorSettings) -> Body:
        """The fields that make samples differ, for a request without a temperature above 0."""
        return {
            "top_p": self.body.get("top_p", settings.top_p),
            "temperature": settings.temperature,
        }

    def one_line(self) -> Body:
        """The fields that end a reply with its first line."""
        return {}

    @abstractmethod
    def samples(self, answer: Body) -> list[Drawn]: ...

    def usage(self, answer: Body) -> Usage:
        match answer.get("usage"):
            case {"input_tokens": int(tokens_in), "output_tokens": int(tokens_out)}:
                return Usage(input=tokens_in, output=tokens_out)
        return Usage()

    def keep_alive(self) -> str:
        """Sent before `events`, for as long as there is no answer."""
        return COMMENT

    @abstractmethod
    def events(self, answer: Body) -> Iterator[str]:
        """A whole answer as a stream."""

    @abstractmethod
    def error_event(self, error: Body) -> str:
        """Ends a stream that has begun. `error` has a message, a type and a code."""


MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def forced_tool(name: object) -> Body:
    return {"type": "function", "function": {"name": name}}
