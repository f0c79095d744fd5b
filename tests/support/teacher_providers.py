"""Loopback teachers that follow the published rules of providers other than OpenAI."""

import hashlib
import json
from typing import ClassVar

from tests.support.teacher_server import OPENAI_ONLY, PRICES, Error, TeacherServer, unsupported


class Azure(TeacherServer):
    """A deployment of gpt-5.6-sol that is not Global Standard, at an older address."""

    prices: ClassVar = {"judge-eu": PRICES["gpt-5.6-sol"]}
    paths = ("/openai/deployments/judge-eu/chat/completions",)

    def __enter__(self):
        root = super().__enter__().url.removesuffix("/v1")
        self.url = f"{root}/openai/deployments/judge-eu?api-version=2026-10-01"
        return self

    def key_in(self, url, headers):
        return headers["api-key"] if url.query == "api-version=2026-10-01" else None

    def has_flex(self, model):
        return False


class Gateway(TeacherServer):
    """Passes OpenAI's fields on, and states its bill."""

    prices: ClassVar = {"openai/gpt-5.6-sol": PRICES["gpt-5.6-sol"]}

    def render(self, body, reply, cut_off, usage, tier, usd):
        content = super().render(body, reply, cut_off, usage, tier, usd)
        content["usage"]["cost"] = usd
        return content


class ClaudeGateway(Gateway):
    prices: ClassVar = {"anthropic/claude-opus-5-6": (4, 0.2, 5, 20)}
    paths = ("/v1/chat/completions",)

    def caches_last_part(self, body):
        return False

    def rejection(self, body, parts):
        if sum(marked for _, _, marked in parts) > 4:
            return Error(400, message="A maximum of 4 blocks with cache_control may be provided.")
        if not all(text.strip() for _, text, _ in parts):
            return Error(400, message="text content blocks must contain non-whitespace text")
        return unsupported(["prompt_cache_breakpoint"] * ("_breakpoint" in json.dumps(body)))


class Anthropic(ClaudeGateway):
    prices: ClassVar = {"claude-opus-5-6": (4, 0.2, 5, 20), "claude-opus-5": (5, 0.5, 6.25, 25)}
    paths = ("/v1/messages",)

    def key_in(self, url, headers):
        return super().key_in(url, headers) if headers["anthropic-version"] else None

    def rejection(self, body, parts):
        from anthropic.types.message_create_params import MessageCreateParamsBase as Known

        refused = body.keys() - Known.__annotations__.keys()
        refused |= {message["role"] for message in body["messages"]} - {"user", "assistant"}
        refused |= {body.get("service_tier", "auto")} - {"auto", "standard_only"}
        return unsupported(refused) or super().rejection(body, parts)

    def render(self, body, reply, cut_off, usage, tier, usd):
        from anthropic.types import Message

        content = {
            "type": "message",
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "{}", "signature": ""},
                {"type": "text", "text": reply.text},
            ],
            "stop_reason": "refusal" if reply.refusal else "max_tokens" if cut_off else "end_turn",
            "usage": {
                "input_tokens": usage["input"] - usage["read"] - usage["written"],
                "cache_read_input_tokens": usage["read"],
                "cache_creation_input_tokens": usage["written"],
                "output_tokens": usage["output"],
                "service_tier": "standard",
            },
        }
        Message.model_validate(content | {"id": "", "model": body["model"]})
        return content


class OpenModel(TeacherServer):
    """An automatic cache: any prefix of a finished request, in blocks, and free to write."""

    prices: ClassVar = {"Qwen/Qwen3.5-27B": (1, 0.1, 0, 2)}
    paths = ("/v1/chat/completions",)

    def rejection(self, body, parts):
        marks = ["a breakpoint" for _, _, marked in parts if marked]
        return unsupported([*marks, *(OPENAI_ONLY & body.keys())])

    def _read_cache(self, body, parts):
        text = "".join(text for _, text, _ in parts)
        ends = {
            hashlib.blake2b(text[:end].encode()).digest(): end for end in range(0, len(text), 256)
        }
        hit = max((end for key, end in ends.items() if key in self._cache), default=0)
        usage = {"input": self.count_tokens(text), "read": self.count_tokens(text[:hit])}
        return usage | {"written": 0}, ends


class Gemini(OpenModel):
    """Thinking is billed, but is neither capped nor counted as output."""

    prices: ClassVar = {"gemini-3.1-pro-preview": (2, 0.2, 0, 12)}
    uncapped_thinking = 6_000

    def rejection(self, body, parts):
        return unsupported({"store"} & body.keys()) or super().rejection(body, parts)

    def render(self, body, reply, cut_off, usage, tier, usd):
        visible = usage | {"output": usage["output"] - self.uncapped_thinking}
        content = super().render(body, reply, cut_off, visible, tier, usd)
        content["usage"]["total_tokens"] += self.uncapped_thinking
        return content


class Xai(Gemini):
    prices: ClassVar = {"grok-4.7": (2, 0.5, 0, 6)}
    paths = TeacherServer.paths
    rejection = OpenModel.rejection


class DeepSeek(OpenModel):
    """At its peak hours."""

    prices: ClassVar = {"deepseek-v4-pro": (1.32, 0.044, 0, 3.96)}

    def rejection(self, body, parts):
        if body.get("response_format", {}).get("type") == "json_schema":
            return Error(400, message="This response_format type is unavailable now")
        return super().rejection(body, parts)

    def render(self, body, reply, cut_off, usage, tier, usd):
        content = super().render(body, reply, cut_off, usage, tier, usd)
        del content["usage"]["prompt_tokens_details"]
        content["usage"]["prompt_cache_hit_tokens"] = usage["read"]
        content["usage"]["prompt_cache_miss_tokens"] = usage["input"] - usage["read"]
        return content


_OWN_PRICE = {"input": 1, "output": 2, "cache_read": 0.1}
# By model: its server, and what a recipe must say besides the address.
TEACHERS = {
    **dict.fromkeys(["gpt-5.6-sol", "gpt-5.6", "gpt-6.1-sol", "gpt-6.2-sol"], (TeacherServer, {})),
    "judge-eu": (Azure, {"aliases": {"judge-eu": "gpt-5.6-sol"}}),
    "openai/gpt-5.6-sol": (Gateway, {}),
    "anthropic/claude-opus-5-6": (ClaudeGateway, {}),
    **dict.fromkeys(Anthropic.prices, (Anthropic, {"provider": "anthropic"})),
    "gemini-3.1-pro-preview": (Gemini, {}),
    "grok-4.7": (Xai, {}),
    "deepseek-v4-pro": (DeepSeek, {}),
    "Qwen/Qwen3.5-27B": (OpenModel, {"api": "chat", "price": _OWN_PRICE}),
}
