"""OpenAI's Chat Completions."""

import json
from collections.abc import Iterator

from midharness.judging.calls import Usage
from midharness.llm.server import CUT_OFF, Body, usage_of
from midharness.serve.protocols.interface import (
    SERVER_SIDE_TOOLS,
    AgentRequest,
    Conversation,
    Drawn,
)


class ChatRequest(AgentRequest):
    name = "Chat Completions"
    path = "/chat/completions"
    takes_n = True

    def obstacle(self) -> str | None:
        if self.body.get("n") not in (None, 1):
            return "it asks for several replies itself"
        return None if self.body.get("web_search_options") is None else SERVER_SIDE_TOOLS

    def conversation(self) -> Conversation:
        body = self.body
        return Conversation(body["messages"], body.get("tools"), body.get("tool_choice"))

    def one_line(self) -> Body:
        return {"stop": ["\n"]}

    def samples(self, answer: Body) -> list[Drawn]:
        choices = answer["choices"]
        lengths = [len(json.dumps(choice["message"], ensure_ascii=False)) for choice in choices]
        drawn = []
        for choice, length in zip(choices, lengths, strict=True):
            own = {**answer, "choices": [{**choice, "index": 0}]}
            if len(choices) > 1 and isinstance(usage := answer.get("usage"), dict):
                own["usage"] = choice.get("usage") or _share_of(usage, length / sum(lengths))
            finished = choice.get("finish_reason") not in CUT_OFF
            drawn.append(Drawn(own, choice["message"], finished))
        return drawn

    def usage(self, answer: Body) -> Usage:
        return usage_of(answer)

    def events(self, answer: Body) -> Iterator[str]:
        envelope = {key: value for key, value in answer.items() if key != "usage"}
        envelope["object"] = "chat.completion.chunk"
        for choice in answer["choices"]:
            delta = dict(choice["message"])
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
            rest = {key: choice[key] for key in choice if key not in ("message", "logprobs")}
            start = {"index": choice.get("index", 0), "logprobs": choice.get("logprobs")}
            yield _event(
                {**envelope, "choices": [{**start, "delta": delta, "finish_reason": None}]}
            )
            yield _event({**envelope, "choices": [{**rest, "delta": {}}]})
        match self.body.get("stream_options"):
            case {"include_usage": True}:
                yield _event({**envelope, "choices": [], "usage": answer.get("usage")})
        yield "data: [DONE]\n\n"

    def error_event(self, error: Body) -> str:
        return _event({"error": error})


def _event(data: Body) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _share_of(usage: Body, share: float) -> Body:
    """A server counts the prompt once, and the tokens of all samples together."""

    def scaled(count: object) -> object:
        if isinstance(count, dict):
            return {key: scaled(value) for key, value in count.items()}
        return round(count * share) if isinstance(count, int) else count

    own = {
        key: scaled(count) if key.startswith(("completion_", "reasoning_")) else count
        for key, count in usage.items()
    }
    match own:
        case {"prompt_tokens": int(tokens_in), "completion_tokens": int(tokens_out)}:
            own["total_tokens"] = tokens_in + tokens_out
    return own
