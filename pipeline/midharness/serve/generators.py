"""The proxy's generator, on a server or in process. Both take and give OpenAI's JSON."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from fastapi import Response
from fastapi.responses import StreamingResponse
from jinja2 import TemplateError

from midharness.core.errors import first_problem
from midharness.llm.client import open_client
from midharness.llm.local import LocalModel
from midharness.llm.model import PromptTooLong, Request, Sample
from midharness.llm.server import Body, ServerModel
from midharness.recipe.sections import GeneratorSettings
from midharness.recipe.specs import GeneratorSpec
from midharness.serve.wire import Rejected, completion_response

GENERATOR_SECONDS = 3_600
MAX_LOCAL_CHOICES = 128


class Upstream(Protocol):
    async def completions(self, body: Body, n: int) -> list[Body]:
        """With `n` choices in all."""

    def relay(self, body: Body) -> AbstractAsyncContextManager[Response]:
        """The answer to a request that is not an action."""


@asynccontextmanager
async def open_upstream(spec: GeneratorSpec, local: LocalModel) -> AsyncIterator[Upstream]:
    if not (server := spec.server):
        _ = local.engine  # A model that cannot load is named now, not to the first agent.
        yield _LocalGenerator(local, spec.settings)
        return
    # Agents retry by their own rules, so they get each error at once.
    async with open_client(
        server.base_url, server.api_key_env, timeout=GENERATOR_SECONDS, max_retries=0
    ) as client:
        yield _ServedGenerator(client, server.model)


class _ServedGenerator(ServerModel):
    @asynccontextmanager
    async def relay(self, body: Body) -> AsyncIterator[Response]:
        answer = await self.post(body, stream=True)
        try:
            kind = answer.headers.get("content-type")
            yield StreamingResponse(answer.aiter_bytes(), answer.status_code, media_type=kind)
        finally:
            await answer.aclose()


@dataclass(frozen=True)
class _LocalGenerator:
    model: LocalModel
    settings: GeneratorSettings

    async def completions(self, body: Body, n: int) -> list[Body]:
        request = self._request(body, n)
        try:
            samples = await self.model.sample(request)
        except PromptTooLong as error:
            raise Rejected(400, str(error)) from None
        return [_completion(body["model"], sample) for sample in samples]

    @asynccontextmanager
    async def relay(self, body: Body) -> AsyncIterator[Response]:
        first, *others = await self.completions(body, body.get("n") or 1)
        for index, other in enumerate(others, start=1):
            first["choices"].append({**other["choices"][0], "index": index})
            first.pop("usage", None)
        yield completion_response(first, body)

    def _request(self, body: Body, n: int) -> Request:
        given = {key: value for key, value in body.items() if value is not None}
        stop, limit = given.get("stop", ()), self.settings.max_tokens
        try:
            request = Request(
                messages=given["messages"],
                tools=given.get("tools", ()),
                n=n,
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
            if not 0 < request.n <= MAX_LOCAL_CHOICES:
                raise ValueError(f"n must be from 1 to {MAX_LOCAL_CHOICES}")
            self.model.engine.chat.prompts([request])
        except (ValueError, LookupError, TypeError, AttributeError, TemplateError) as error:
            cause = first_problem(error) if isinstance(error, ValueError) else repr(error)
            raise Rejected(400, f"The model cannot take this request: {cause}.") from None
        return request


def _completion(model: str, sample: Sample) -> Body:
    ending = "tool_calls" if sample.message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": sample.message}
    completion = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{**choice, "finish_reason": ending if sample.finished else "length"}],
    }
    if (tokens_in := sample.usage.input) is not None and (out := sample.usage.output) is not None:
        completion["usage"] = {
            "prompt_tokens": tokens_in,
            "completion_tokens": out,
            "total_tokens": tokens_in + out,
        }
    return completion
