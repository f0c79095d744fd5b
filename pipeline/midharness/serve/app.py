"""The proxy's paths, and the limits on a request."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from midharness.core.errors import ModelError
from midharness.serve.access import admit
from midharness.serve.delivery import Delivery
from midharness.serve.protocols.interface import AgentRequest
from midharness.serve.protocols.table import PROTOCOLS
from midharness.serve.proxy import Proxy, without_stalling
from midharness.serve.wire import Rejected, error_response, json_response
from midharness.trajectories.documents import parse_document

MAX_RUN_KEY_CHARS = 256
# As opencode, Claude Code, Codex and pi name their sessions.
_RUN_HEADERS = ("x-session-id", "x-claude-code-session-id", "session-id", "session_id")


def create_app(proxy: Proxy, key: str | None, max_request_bytes: int) -> FastAPI:
    def failed(_: Request, error: Exception) -> Response:
        assert isinstance(error, Rejected | ModelError)
        return error_response(error)

    def unknown(request: Request, _: Exception) -> Response:
        paths = ", ".join(f"/v1{protocol.path}" for protocol in PROTOCOLS)
        advice = "Base URLs end in /v1, but those of Anthropic's clients do not."
        return error_response(Rejected(404, f"Agents can post only to {paths}. {advice}"))

    async def health(request: Request) -> Response:
        admit(request.headers, key)
        settings = proxy.verifier and proxy.verifier.settings
        served = {
            "variant": settings.variant if settings and settings.compares_pairs else None,
            "why": proxy.why,
        }
        return json_response({"status": "ok", **served, **proxy.monitor.health()})

    async def metrics(request: Request) -> Response:
        admit(request.headers, key)
        return Response(generate_latest(proxy.monitor.registry), media_type=CONTENT_TYPE_LATEST)

    async def models(request: Request) -> Response:
        admit(request.headers, key)
        name = proxy.spec.name
        openai = {"id": name, "object": "model", "created": 0, "owned_by": "midharness"}
        anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        if "model" in request.path_params:
            return json_response(openai | anthropic)
        return json_response({"object": "list", "data": [openai | anthropic], "has_more": False})

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_exception_handler(Rejected, failed)
    app.add_exception_handler(ModelError, failed)
    app.add_exception_handler(404, unknown)
    app.add_route("/health", health)
    app.add_route("/metrics", metrics)
    for root in "/v1", "/runs/{run:path}/v1":
        for protocol in PROTOCOLS:
            route = _Route(proxy, protocol, key, max_request_bytes)
            app.add_route(root + protocol.path, route, ["POST"])  # type: ignore[arg-type]
            for method, path in map(str.split, protocol.side_calls):
                app.add_route(root + path, partial(route.side_call, path), [method])
        app.add_route(f"{root}/models", models)
        app.add_route(f"{root}/models/{{model:path}}", models)
    return app


@dataclass(frozen=True)
class _Route:
    """Plain ASGI, so that a client's leaving cancels its work at any point, even mid-stream."""

    proxy: Proxy
    protocol: type[AgentRequest]
    key: str | None
    max_request_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = await self._read(Request(scope, receive))
        except ClientDisconnect:
            return
        fields, name = self.protocol.prompt_fields, self.protocol.name
        if not any(map(request.body.get, fields)):
            raise Rejected(400, f"The request has no `{fields[0]}`. Send a {name} request.")

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                leaving.cancel()  # The server reports a finished exchange as a disconnection too.
            await send(message)

        work = asyncio.create_task(Delivery(request, reply).run(self.proxy))
        leaving = asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: leaving.cancelled() or work.cancel())
        try:
            await work
        except asyncio.CancelledError:
            if not leaving.done():
                raise
            self.proxy.monitor.count("cancelled")
        finally:
            leaving.cancel()

    async def side_call(self, path: str, incoming: Request) -> Response:
        try:
            request = await self._read(incoming)
        except ClientDisconnect:
            return Response(status_code=400)
        path = path.format_map({k: quote(v, safe="") for k, v in incoming.path_params.items()})
        content = json.dumps(request.body).encode() if incoming.method == "POST" else None
        answer = await self.proxy.generator.send(request, content, path)
        return Response(answer.content, media_type=answer.headers.get("content-type"))

    async def _read(self, incoming: Request) -> AgentRequest:
        admit(incoming.headers, self.key)
        names = incoming.path_params.get("run"), *map(incoming.headers.get, _RUN_HEADERS)
        run = next(filter(None, names), None)
        if run and len(run) > MAX_RUN_KEY_CHARS:
            raise Rejected(400, f"Shorten the run key to {MAX_RUN_KEY_CHARS} characters.")
        content = bytearray()
        async for chunk in incoming.stream():
            content += chunk
            if len(content) > self.max_request_bytes:
                raise Rejected(
                    413,
                    f"The request is over {self.max_request_bytes:,} bytes. "
                    "Shorten it, or raise --max-request-mb.",
                )
        try:
            document = await without_stalling(len(content), parse_document, bytes(content or b"{}"))
        except ValueError as error:
            raise Rejected(400, f"The request is not valid JSON: {error}.") from None
        if not isinstance(document.value, dict):
            raise Rejected(400, f"The request is no JSON object. Send a {self.protocol.name} one.")
        body = {**document.value, "model": self.proxy.spec.name} if content else {}
        return self.protocol(body, incoming.headers, run, len(content))
