"""The model in this process, as a Chat Completions server that needs no socket."""

import json
import secrets
import time
from dataclasses import dataclass

import httpx2
from jinja2 import TemplateError
from openai import AsyncOpenAI

from midharness.core.errors import first_problem
from midharness.llm.local import LocalModel
from midharness.llm.model import PromptTooLong, Request, Sample
from midharness.llm.server import Body
from midharness.recipe.sections import GeneratorSettings
from midharness.serve.protocols.chat import ChatRequest
from midharness.serve.protocols.interface import MALFORMED
from midharness.serve.protocols.table import PROTOCOLS
from midharness.serve.wire import Rejected, error_response

MAX_CHOICES = 128


def in_process_client(model: LocalModel, settings: GeneratorSettings) -> AsyncOpenAI:
    _ = model.engine  # A model that cannot load is named now, not to the first agent.
    http = httpx2.AsyncClient(transport=_Transport(model, settings), trust_env=False)
    return AsyncOpenAI(
        base_url="http://in-process", api_key="none", max_retries=0, http_client=http
    )


@dataclass
class _Transport(httpx2.AsyncBaseTransport):
    model: LocalModel
    settings: GeneratorSettings

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            answer = await self._answer(request.url.path, await request.aread())
        except Rejected as error:
            headers, content = {"content-type": "application/json"}, error_response(error).body
            return httpx2.Response(error.status, headers=headers, content=bytes(content))
        return httpx2.Response(200, headers={"content-type": "application/json"}, text=answer)

    async def _answer(self, path: str, content: bytes) -> str:
        if path != ChatRequest.path:
            name = next(protocol.name for protocol in PROTOCOLS if path.startswith(protocol.path))
            raise Rejected(
                404,
                f"A model in process speaks only Chat Completions, not the {name} API. "
                "Serve it with vLLM or llama-server, and set generator.base_url.",
            )
        body = json.loads(content)
        try:
            samples = await self.model.sample(self._request(body))
        except PromptTooLong as error:
            raise Rejected(400, f"context_length_exceeded: {error}") from None
        except RuntimeError as error:
            raise Rejected(500, f"The model failed: {error}") from None
        return json.dumps(_completion(body["model"], samples))

    def _request(self, body: Body) -> Request:
        given = {key: value for key, value in body.items() if value is not None}
        stop, limit = given.get("stop", ()), self.settings.max_tokens
        try:
            request = Request(
                messages=given["messages"],
                tools=given.get("tools", ()),
                n=given.get("n", 1),
                temperature=given.get("temperature", self.settings.temperature),
                top_p=given.get("top_p", self.settings.top_p),
                max_tokens=given.get("max_completion_tokens", given.get("max_tokens", limit)),
                seed=given.get("seed", secrets.randbits(30)),
                stop=(stop,) if isinstance(stop, str) else stop,
                thinking=given.get("chat_template_kwargs", {}).get("enable_thinking"),
            )
            # Requests share a batch, so one that would fail there must not join it.
            if not (request.temperature >= 0 and 0 < request.top_p <= 1 and request.max_tokens > 0):
                raise ValueError("temperature, top_p or max_tokens is out of range")
            if not 0 < request.n <= MAX_CHOICES:
                raise ValueError(f"n must be from 1 to {MAX_CHOICES}")
            self.model.engine.chat.prompts([request])
        except (*MALFORMED, TemplateError) as error:
            cause = first_problem(error) if isinstance(error, ValueError) else repr(error)
            raise Rejected(400, f"The model cannot take this request: {cause}.") from None
        return request


def _completion(model: str, samples: list[Sample]) -> Body:
    choices = []
    for index, sample in enumerate(samples):
        ending = "tool_calls" if sample.message.get("tool_calls") else "stop"
        choice = {"index": index, "message": sample.message, "usage": _usage([sample])}
        choices.append({**choice, "finish_reason": ending if sample.finished else "length"})
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": choices,
        "usage": _usage(samples),
    }


def _usage(samples: list[Sample]) -> Body:
    tokens_in, out = samples[0].usage.input or 0, sum(s.usage.output or 0 for s in samples)
    return {"prompt_tokens": tokens_in, "completion_tokens": out, "total_tokens": tokens_in + out}
