"""The generator as the proxy calls it: a server, in whichever protocol the agent spoke."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx2

from midharness.core.api_keys import error_without_keys
from midharness.core.errors import ModelError
from midharness.llm.client import open_client
from midharness.llm.local import LocalModel
from midharness.llm.server import QUOTED_CHARS, Body, Refused, ServerModel
from midharness.recipe.specs import GeneratorSpec
from midharness.serve.in_process import in_process_client
from midharness.serve.protocols.interface import MALFORMED, AgentRequest
from midharness.serve.wire import Rejected, status_meant_by

GENERATOR_SECONDS = 3_600
_ERROR_FIELD = re.compile(rb'"error"\s*:\s*[{"]|"(?:object|type)"\s*:\s*"error"')
_DATA = re.compile(rb"(?m)^data:(.*)")
_EVENT_END = re.compile(rb"(?s:.*)\n\r?\n")

OnError = Callable[[ModelError], None]


@asynccontextmanager
async def open_upstream(spec: GeneratorSpec, local: LocalModel) -> AsyncIterator["Upstream"]:
    if server := spec.server:
        # Agents retry by their own rules, so they get each error at once.
        patience = GENERATOR_SECONDS
        client = open_client(server.base_url, server.api_key_env, timeout=patience, max_retries=0)
    else:
        client = in_process_client(local, spec.settings)
    async with client:
        yield Upstream(client, spec.name, in_process=not server)


class Upstream(ServerModel):
    async def draw(self, request: AgentRequest, body: Body, n: int) -> list[Body | ModelError]:
        """Answers that hold `n` samples in all, but for the requests that failed."""
        if request.takes_n and self._most_choices != 1:
            try:
                return [*await self.completions(body, n)]
            except ModelError as error:
                if self._most_choices != 1:  # Otherwise only one of several requests has failed.
                    return [error]
        body = {**body, "n": 1} if request.takes_n else body
        if isinstance(seed := body.get("seed"), int):
            contents = [_encoded({**body, "seed": seed + number}) for number in range(n)]
        else:
            contents = [_encoded(body)] * n
        try:
            async with asyncio.TaskGroup() as group:
                asked = [group.create_task(self._one(request, content)) for content in contents]
        except* Rejected as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in asked]

    @asynccontextmanager
    async def relay(
        self, request: AgentRequest, on_error: OnError
    ) -> AsyncIterator[Body | AsyncIterator[bytes]]:
        """`on_error` hears of the errors that the generator's stream itself holds."""
        response = await self.send(request, _encoded(request.body), stream=True)
        try:
            if request.streams and "json" not in response.headers.get("content-type", ""):
                yield self._events(response, on_error)
            else:
                await response.aread()
                yield self._parsed(response, request)
        except httpx2.HTTPError as error:
            raise self._broken(f"its answer broke off ({error!r})") from None
        finally:
            await response.aclose()

    async def post(self, body: Body) -> httpx2.Response:
        response = await super().post(body)
        self._raise_hidden_error(response)
        return response

    async def send(
        self, request: AgentRequest, content: bytes | None, path: str = "", *, stream: bool = False
    ) -> httpx2.Response:
        """A POST, or without `content` a GET. A streamed response is the caller's to close."""
        path, headers = path or request.path, request.upstream_headers(self._client.api_key)
        try:
            return await self._send(path, content, headers, self.name, stream=stream)
        except Refused as error:
            refused = error
        if refused.status in (404, 405, 501) and not re.search("(?i)model|resp_", refused.body):
            raise Rejected(
                404,
                f"The generator at {self.address} does not serve {path}, of the {request.name} "
                f"API: {refused.status} {refused.body[:QUOTED_CHARS]}. The proxy does not "
                "translate between protocols. Use a server that has it, such as vLLM.",
            )
        raise refused

    async def _one(self, request: AgentRequest, content: bytes) -> Body | ModelError:
        try:
            return self._parsed(await self.send(request, content), request)
        except ModelError as error:
            return error

    def _parsed(self, response: httpx2.Response, request: AgentRequest) -> Body:
        self._raise_hidden_error(response)
        try:
            return {**json.loads(response.content)}
        except MALFORMED:
            raise unreadable(request) from None

    def _raise_hidden_error(self, response: httpx2.Response) -> None:
        """Gateways send errors with the status 200 too."""
        if body := _error_in(response.content):
            status, headers = status_meant_by(body), response.headers.copy()
            headers.pop("content-encoding", None)
            raise self._refused(httpx2.Response(status, headers=headers, text=body), self.name)

    async def _events(self, response: httpx2.Response, on_error: OnError) -> AsyncIterator[bytes]:
        """Only whole events, so that an error can still follow if the stream breaks."""
        held = bytearray()
        async for chunk in response.aiter_bytes():
            searched = max(len(held) - 2, 0)
            held += chunk
            if whole := _EVENT_END.match(held, searched):
                events, held = bytes(held[: whole.end()]), held[whole.end() :]
                for error in filter(None, map(_error_in, _DATA.findall(events))):
                    events = error_without_keys(events.decode(errors="replace")).encode()
                    on_error(self._broken(error_without_keys(error)[:QUOTED_CHARS]))
                yield events
        yield bytes(held)

    def _broken(self, cause: str) -> ModelError:
        return ModelError(self._failed(cause, self.name))


def unreadable(request: AgentRequest) -> ModelError:
    return ModelError(
        f"The generator's answer is not in the form of the {request.name} API. "
        "Check that generator.base_url is that API's, ending in /v1."
    )


def _error_in(content: bytes) -> str | None:
    """As JSON, if this answer or event is an error."""
    if _ERROR_FIELD.search(content):
        with suppress(*MALFORMED):
            answer = json.loads(content)
            if answer.get("error") or "error" in (answer.get("object"), answer.get("type")):
                return content.decode()
            parts = answer.get("choices") or [answer["response"]]
            if all(part.get("error") for part in parts):
                return json.dumps({"error": parts[0]["error"]})
    return None


def _encoded(body: Body) -> bytes:
    return json.dumps(body).encode()
