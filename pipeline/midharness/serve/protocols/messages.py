"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from midharness.judging.calls import Usage
from midharness.llm.server import Body
from midharness.recipe.sections import GeneratorSettings
from midharness.serve.protocols.interface import (
    SERVER_SIDE_TOOLS,
    AgentRequest,
    Conversation,
    Drawn,
    forced_tool,
    named_event,
)
from midharness.trajectories.dialects.messages import chat_messages, chat_reply, chat_tools

_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "pause_turn", "refusal")
_ENDING = ("stop_reason", "stop_sequence")


class MessagesRequest(AgentRequest):
    name = "Messages"
    path = "/messages"
    side_calls = ("POST /messages/count_tokens",)

    def upstream_headers(self, key: str) -> dict[str, str]:
        names = ("anthropic-version", "anthropic-beta")
        given = {k: v for k in names if (v := self.headers.get(k)) and v.isascii()}
        return {"anthropic-version": "2023-06-01", **given, "x-api-key": key}

    def obstacle(self) -> str | None:
        tools = self.body.get("tools") or []
        is_remote = self.body.get("mcp_servers") or self.body.get("container")
        return SERVER_SIDE_TOOLS if is_remote or len(chat_tools(tools)) < len(tools) else None

    def conversation(self) -> Conversation:
        choice = self.body.get("tool_choice") or {"type": "auto"}
        kind = forced_tool(choice["name"]) if choice["type"] == "tool" else choice["type"]
        messages, tools = chat_messages(self.body), chat_tools(self.body.get("tools"))
        return Conversation(messages, tools, "required" if kind == "any" else kind)

    def variety(self, settings: GeneratorSettings) -> Body:
        """This API refuses a temperature together with thinking, or with `top_p`."""
        thinks = self.body.get("thinking") not in (None, {"type": "disabled"})
        if "temperature" not in self.body and (thinks or "top_p" in self.body):
            return {}
        return {"temperature": settings.temperature}

    def one_line(self) -> Body:
        return {"stop_sequences": ["\n"]}

    def samples(self, answer: Body) -> list[Drawn]:
        finished = answer.get("stop_reason") not in _CUT_OFF
        return [Drawn(answer, chat_reply([*answer["content"]]), finished)]

    def usage(self, answer: Body) -> Usage:
        usage = super().usage(answer)
        if usage.input is None:
            return usage
        cached = (answer["usage"].get(f"cache_{use}_input_tokens") for use in ("read", "creation"))
        return Usage(input=usage.input + sum(filter(None, cached)), output=usage.output)

    def keep_alive(self) -> str:
        return named_event("ping")

    def events(self, answer: Body) -> Iterator[str]:
        usage = answer.get("usage") or {"input_tokens": 0, "output_tokens": 0}
        empty: Body = {"content": [], "usage": {**usage, "output_tokens": 0}}
        yield named_event("message_start", message=answer | empty | dict.fromkeys(_ENDING))
        for index, block in enumerate(answer["content"]):
            start, deltas = _in_pieces(block)
            yield named_event("content_block_start", index=index, content_block=block | start)
            for delta in deltas:
                yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        yield named_event("message_delta", delta={k: answer.get(k) for k in _ENDING}, usage=usage)
        yield named_event("message_stop")

    def error_event(self, error: Body) -> str:
        return named_event("error", error=error)


def _in_pieces(block: Body) -> tuple[Body, list[Body]]:
    """The fields that start out empty, and the deltas that fill them."""
    if block["type"].endswith("tool_use"):
        arguments = json.dumps(block.get("input", {}), ensure_ascii=False)
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    fields = {"text": ["text"], "thinking": ["thinking", "signature"]}.get(block["type"], [])
    filled = [name for name in fields if block.get(name)]
    return dict.fromkeys(filled, ""), [{"type": f"{k}_delta", k: block[k]} for k in filled]
