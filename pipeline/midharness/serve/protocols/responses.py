"""OpenAI's Responses."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from midharness.llm.server import Body
from midharness.recipe.sections import GeneratorSettings
from midharness.serve.protocols.interface import (
    COMMENT,
    SERVER_SIDE_TOOLS,
    AgentRequest,
    Conversation,
    Drawn,
    forced_tool,
    named_event,
)
from midharness.trajectories.dialects.chat import objects
from midharness.trajectories.dialects.responses import chat_messages, chat_reply, chat_tools

_KEPT_ON_THE_SERVER = ("previous_response_id", "conversation", "prompt", "store", "background")
# By the type of an item or of a part of one: the field that is streamed, and its events' name.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
_PARTS = {"summary": "reasoning_summary_part", "content": "content_part"}


@dataclass
class ResponsesRequest(AgentRequest):
    name = "Responses"
    path = "/responses"
    prompt_fields = ("input", "previous_response_id", "conversation", "prompt")
    side_calls = (
        "POST /responses/input_tokens",
        "POST /responses/compact",
        "GET /responses/resp_{id}",
        "POST /responses/resp_{id}/cancel",
    )

    _numbers: Iterator[int] = field(default_factory=count)
    _announced: Body | None = None
    """The response that the stream began with, before any was chosen."""

    def obstacle(self) -> str | None:
        refers = any(item.get("type") == "item_reference" for item in self._items())
        if refers or any(map(self.body.get, _KEPT_ON_THE_SERVER)):
            return "its history or its answer is kept on the server"
        return SERVER_SIDE_TOOLS if any(map(_runs_on_the_server, self._tools())) else None

    def conversation(self) -> Conversation:
        match choice := self.body.get("tool_choice"):
            case {"name": name}:
                choice = forced_tool(name)
            case {"type": "allowed_tools", "mode": mode, "tools": list(allowed)}:
                names = {tool["function"]["name"] for tool in chat_tools(allowed)}
                tools = [t for t in chat_tools(self._tools()) if t["function"]["name"] in names]
                return Conversation(chat_messages(self.body), tools, mode)
        return Conversation(chat_messages(self.body), chat_tools(self._tools()), choice)

    def _items(self) -> list[Body]:
        items = self.body.get("input")
        return [] if isinstance(items, str) else objects(items, "input")

    def _tools(self) -> list[Body]:
        """A search for tools adds them in the history."""
        holders = [self.body, *self._items()]
        return [tool for holder in holders for tool in objects(holder.get("tools"), "tools")]

    def variety(self, settings: GeneratorSettings) -> Body:
        """OpenAI refuses a temperature together with reasoning."""
        is_left_open = self.body.get("reasoning") and "temperature" not in self.body
        return {} if is_left_open else super().variety(settings)

    def samples(self, answer: Body) -> list[Drawn]:
        finished = answer.get("status") in (None, "completed")
        return [Drawn(answer, chat_reply([*answer["output"]]), finished)]

    def keep_alive(self) -> str:
        # Codex takes a comment for silence. But an event needs an id before there is a winner,
        # and a response that may be stored must keep its own.
        if self.body.get("store") is not False:
            return COMMENT
        if self._announced:
            return self._event("in_progress", response=self._announced)
        self._announced = self._without_output()
        return self._event("created", response=self._announced)

    def events(self, answer: Body) -> Iterator[str]:
        if self._announced:
            answer = {**answer, "id": self._announced["id"]}
        start: Body = answer | {"status": "in_progress", "output": [], "usage": None}
        if not self._announced:
            yield self._event("created", response=start)
        yield self._event("in_progress", response=start)
        for index, item in enumerate(answer["output"]):
            yield from self._item_events(item, index)
        ending = "incomplete" if answer.get("status") == "incomplete" else "completed"
        yield self._event(ending, response=answer)

    def error_event(self, error: Body) -> str:
        error = {**error, "code": str(error["code"])}
        response = (self._announced or self._without_output()) | {"status": "failed"}
        return self._event("failed", response={**response, "error": error})

    def _item_events(self, item: Body, index: int) -> Iterator[str]:
        lists = [name for name in _PARTS if isinstance(item.get(name), list)]
        start: Body = _emptied(item) | {name: [] for name in lists}
        if "status" in item:
            start["status"] = "in_progress"
        yield self._event("output_item.added", output_index=index, item=start)
        place = {"item_id": item.get("id"), "output_index": index}
        yield from self._text_events(item, place)
        for name in lists:
            for number, part in enumerate(item[name]):
                within = {**place, f"{name}_index": number}
                yield self._event(f"{_PARTS[name]}.added", **within, part=_emptied(part))
                yield from self._text_events(part, within)
                yield self._event(f"{_PARTS[name]}.done", **within, part=part)
        yield self._event("output_item.done", output_index=index, item=item)

    def _text_events(self, holder: Body, place: Body) -> Iterator[str]:
        if streamed := _STREAMED.get(holder.get("type", "")):
            key, kind = streamed
            extra: Body = (
                {"logprobs": holder.get("logprobs") or []} if kind == "output_text" else {}
            )
            yield self._event(f"{kind}.delta", **place, **extra, delta=holder.get(key, ""))
            yield self._event(f"{kind}.done", **place, **extra, **{key: holder.get(key, "")})

    def _event(self, kind: str, **fields: Any) -> str:
        return named_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)

    def _without_output(self) -> Body:
        return {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.body["model"],
            "status": "in_progress",
            "output": [],
        }


def _emptied(holder: Body) -> Body:
    streamed = _STREAMED.get(holder.get("type", ""))
    return holder | ({streamed[0]: ""} if streamed else {})


def _runs_on_the_server(tool: Body) -> bool:
    match tool:
        case {"type": "namespace"}:
            return False
        case {"type": "shell", "environment": {"type": place}}:
            return bool(place != "local")
        case {"type": "tool_search"}:
            return tool.get("execution") != "client"
    return not chat_tools([tool])
