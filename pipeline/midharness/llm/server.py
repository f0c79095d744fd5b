"""A generator or verifier on an OpenAI-compatible server."""

import asyncio
import json
import math
import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from openai import AsyncOpenAI

from midharness.core.api_keys import error_without_keys
from midharness.core.concurrency import bounded_map
from midharness.core.errors import ModelError
from midharness.core.records import encodable
from midharness.judging.calls import Usage
from midharness.judging.verdicts import InvalidReply, preference_for_a
from midharness.llm.client import open_client
from midharness.llm.model import TOP_TOKENS, PromptRefused, PromptTooLong, Request, Sample
from midharness.llm.rejections import read_error
from midharness.llm.sending import Sender
from midharness.recipe.specs import Endpoint

Body = dict[str, Any]
"""A request or a completion, as JSON."""

QUOTED_CHARS = 500
CUT_OFF = ("length", "content_filter", "error", "abort")
"""The `finish_reason`s of a sample that is not whole."""
TOKENIZE_SECONDS = 5
# Asked for by id, labels come back even from a model that is about to say something else.
_UNLIKELY_NATS = math.log(1e6)
_IS_UP = "it is up and serves"
_CONTINUED = {"continue_final_message": True, "add_generation_prompt": False}
_NAMES_N = re.compile(r"(?<![\w\\-])n(?:_cmpl)?(?![\w-])")


class Refused(ModelError):
    """The server answered with an error, which is kept as it came but for the key."""

    def __init__(self, message: str, response: httpx2.Response, body: str) -> None:
        super().__init__(message)
        self.status, self.headers, self.body = response.status_code, response.headers, body


class ServerModel:
    def __init__(
        self,
        client: AsyncOpenAI,
        name: str,
        *,
        role: str = "generator",
        concurrency: int = 1_000,
        in_process: bool = False,
    ) -> None:
        self._client, self.name, self._role = client, name, role
        self._sender = Sender(client, in_process=in_process)
        self._slots = asyncio.Semaphore(concurrency)
        self._most_choices: int | None = None
        self._takes_open_ends = True
        self.address = client.base_url.copy_with(userinfo=b"", query=None)

    async def sample(self, request: Request) -> list[Sample]:
        samples = []
        for completion in await self._sampled(request):
            for choice in completion["choices"]:
                message = encodable({k: v for k, v in choice["message"].items() if v is not None})
                if request.prefill:
                    # Some servers repeat the prefill.
                    message["content"] = message.get("content", "").removeprefix(request.prefill)
                usage = usage_of(completion) if len(completion["choices"]) == 1 else Usage()
                finished = choice.get("finish_reason") not in CUT_OFF
                samples.append(Sample(message=message, finished=finished, usage=usage))
        return samples

    async def decide(self, request: Request) -> tuple[float, Usage]:
        logprobs, usage = await self._first_token(request)
        # A label outside the likeliest is at most as likely as the last of them.
        floor = min(logprobs.values())
        first, second, needs_both = request.labels
        a, b = logprobs.get(first, floor), logprobs.get(second, floor)
        lacks_one = not {first, second} <= logprobs.keys()
        is_unsure = lacks_one and (needs_both or abs(a - b) < math.log(99))
        if is_unsure or max(a, b) < max(logprobs.values()) - _UNLIKELY_NATS:
            raise InvalidReply(
                f"The verifier at {self.address} did not give the log-probabilities of both "
                f"{first} and {second} among its likeliest tokens. Check that "
                "thinking is off, or set verifier.variant to reasoning."
            )
        return preference_for_a(a, b), usage

    async def likeliest(self, request: Request) -> dict[str, float]:
        return (await self._first_token(request))[0]

    async def first_token_id(self, text: str) -> int | None:
        """None from a server without vLLM's /tokenize, which lies beside /v1."""
        asked = json.dumps({"model": self.name, "prompt": text, "add_special_tokens": False})
        with suppress(ModelError, TimeoutError, ValueError, LookupError, TypeError):
            async with asyncio.timeout(TOKENIZE_SECONDS):
                response = await self._send("/../tokenize", asked.encode(), {}, self.name)
            return int(response.json()["tokens"][0])
        return None

    async def completions(self, body: Body, n: int) -> list[Body]:
        """With `n` choices in all, even from a server that ignores or limits `n`."""
        found: list[Body] = []
        refused_n = False
        while missing := n - sum(len(completion["choices"]) for completion in found):
            most = 1 if refused_n else self._most_choices or missing
            parts = [range(first, min(first + most, n)) for first in range(n - missing, n, most)]
            try:
                found += await bounded_map(lambda p: self._complete(body, p), parts, len(parts))
            except Refused as error:
                about_n = error.status in (400, 422, 500) and _NAMES_N.search(error.body)
                if len(parts[0]) == 1 or not about_n:
                    raise
                refused_n = True
        if refused_n:  # Only now is it sure that n was the cause.
            self._most_choices = 1
        return found

    async def post(self, body: Body) -> httpx2.Response:
        """One Chat Completions request."""
        return await self._send("/chat/completions", json.dumps(body).encode(), {}, body["model"])

    async def _send(
        self,
        path: str,
        content: bytes | None,
        headers: Mapping[str, str],
        model: str,
        *,
        stream: bool = False,
    ) -> httpx2.Response:
        """A streamed response is the caller's to close."""
        adapter = None if model == self.name else model
        try:
            async with self._slots:
                response = await self._sender.send(
                    path, content, headers, stream=stream, adapter=adapter
                )
        except httpx2.TimeoutException:
            raise ModelError(self._failed("Request timed out", model)) from None
        except httpx2.HTTPError:
            raise ModelError(self._failed("Connection error", model)) from None
        if not response.is_success:
            raise self._refused(response, model)
        return response

    def _refused(self, response: httpx2.Response, model: str) -> Refused:
        text = error_without_keys(response.text)
        cause = f"{response.status_code} {text[:QUOTED_CHARS]}"
        check = "its chat template and options suit this request, and that it serves"
        is_about_request = response.status_code in (400, 422)
        message = self._failed(cause, model, check if is_about_request else _IS_UP)
        return Refused(message, response, text)

    def _failed(self, cause: str, model: str, check: str = _IS_UP) -> str:
        return (
            f"The {self._role} at {self.address} failed: {cause.strip().rstrip('.')}. "
            f"Check that {check} {model}, then try again."
        )

    async def _complete(self, body: Body, places: Sequence[int]) -> Body:
        body = {**body, "n": len(places)}
        if isinstance(body.get("seed"), int):
            body["seed"] += places[0]
        response = await self.post(body)
        try:
            completion: Body = json.loads(response.content)
            choices = completion["choices"] = completion["choices"][: len(places)]
            usable = choices and all(isinstance(choice["message"], dict) for choice in choices)
        except (ValueError, LookupError, TypeError):
            usable = False
        if not usable:
            raise ModelError(
                f"{self.address} replied without choices. "
                f"Check that {self._role}.base_url is a Chat Completions API, ending in /v1."
            )
        if len(choices) < len(places):
            self._most_choices = len(choices)
        return completion

    async def _sampled(self, request: Request) -> list[Body]:
        body = self._body(request)
        if not (request.open_ended and self._takes_open_ends):
            return await self._answer(body, request.n)
        try:
            return await self._answer(body | _CONTINUED, request.n)
        except Refused as error:
            if error.status not in (400, 422, 500):
                raise
        completions = await self._answer(body, request.n)
        self._takes_open_ends = False  # Only now is it sure that the open end was the cause.
        return completions

    async def _answer(self, body: Body, n: int) -> list[Body]:
        try:
            return await self.completions(body, n)
        except Refused as error:
            if cause := read_error(error.status, error.body).rejection:
                kind = PromptTooLong if cause == "prompt_too_long" else PromptRefused
                raise kind(error.body) from None
            raise

    async def _first_token(self, request: Request) -> tuple[dict[str, float], Usage]:
        request = request.model_copy(update={"max_tokens": 1})
        body = self._body(request) | {"logprobs": True, "top_logprobs": TOP_TOKENS}
        if ids := list(request.spellings):
            body |= {"logprob_token_ids": ids, "return_tokens_as_token_ids": True}
        spelt = {f"token_id:{id_}": text for id_, text in request.spellings.items()}
        (completion,) = await self._answer(body, 1)
        try:
            top = completion["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            # Where two tokens are spelt alike, the likelier stays.
            logprobs = {
                spelt.get(item["token"], item["token"]): float(item["logprob"])
                for item in reversed(top)
            }
        except (LookupError, TypeError, ValueError):
            logprobs = {}
        if not logprobs or not all(map(math.isfinite, logprobs.values())):
            raise ModelError(
                f"The {self._role} at {self.address} gives no log-probabilities, which the "
                "decision and score variants and the start-up check need. Use a server that does, "
                "such as vLLM or llama-server."
            )
        return logprobs, usage_of(completion)

    def _body(self, request: Request) -> Body:
        body: Body = {
            "model": request.adapter or self.name,
            "messages": list(request.messages),
            "seed": request.seed,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "max_tokens": request.max_tokens,
        }
        if request.tools:
            body["tools"] = list(request.tools)
        if request.stop:
            body["stop"] = list(request.stop)
        if request.thinking is not None:
            body["chat_template_kwargs"] = {"enable_thinking": request.thinking}
        if request.uncached:
            body["cache_salt"] = secrets.token_hex(16)
        if request.prefill:
            body["messages"].append({"role": "assistant", "content": request.prefill})
            body |= _CONTINUED
        return body


@asynccontextmanager
async def connected(
    server: Endpoint, *, timeout: float, max_retries: int, concurrency: int = 1_000
) -> AsyncIterator[ServerModel]:
    url, key_env = server.base_url, server.api_key_env
    async with open_client(url, key_env, timeout=timeout, max_retries=max_retries) as client:
        yield ServerModel(client, server.model, role=server.role, concurrency=concurrency)


def usage_of(completion: Body) -> Usage:
    usage = completion.get("usage")
    usage = usage if isinstance(usage, dict) else {}
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    tokens_in, tokens_out = (count if isinstance(count, int) else None for count in counts)
    return Usage(input=tokens_in, output=tokens_out)
