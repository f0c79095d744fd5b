"""The proxy's three paths, and the limits on a request."""

import asyncio
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from midharness.core.errors import ModelError
from midharness.llm.server import Body, Refused
from midharness.serve.access import admit
from midharness.serve.proxy import Proxy
from midharness.serve.wire import Rejected, error_response, forwarded_error, json_response
from midharness.trajectories.documents import parse_document

MAX_RUN_KEY_CHARS = 256


def create_app(proxy: Proxy, key: str | None, max_request_bytes: int) -> FastAPI:
    def rejected(_: Request, error: Exception) -> Response:
        assert isinstance(error, Rejected)
        return error_response(error.status, str(error))

    def unknown(request: Request, _: Exception) -> Response:
        paths = "POST /v1/chat/completions, GET /v1/models and GET /health"
        return error_response(404, f"The proxy serves only {paths}. End base URLs in /v1.")

    async def health(request: Request) -> Response:
        admit(request.headers, key)
        causes = proxy.fallback_causes
        settings = proxy.verifier and proxy.verifier.settings
        served = {
            "variant": settings.variant if settings and settings.compares_pairs else None,
            "why": proxy.why,
        }
        return json_response({"status": "ok", **served, **proxy.counts, "fallback_causes": causes})

    async def models(request: Request) -> Response:
        admit(request.headers, key)
        model = {"id": proxy.spec.name, "object": "model", "created": 0, "owned_by": "midharness"}
        return json_response({"object": "list", "data": [model]})

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_exception_handler(Rejected, rejected)
    app.add_exception_handler(404, unknown)
    app.add_route("/health", health)
    slots = asyncio.Semaphore(proxy.spec.settings.concurrency)
    chat = _ChatEndpoint(proxy, key, max_request_bytes, slots)
    for root in "/v1", "/runs/{run:path}/v1":
        app.add_route(f"{root}/models", models)
        app.add_route(f"{root}/chat/completions", chat, ["POST"])  # type: ignore[arg-type]
    return app


@dataclass(frozen=True)
class _ChatEndpoint:
    """Plain ASGI, so that a client's leaving cancels its work at any point, even mid-stream."""

    proxy: Proxy
    key: str | None
    max_request_bytes: int
    slots: asyncio.Semaphore

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        admit(request.headers, self.key)
        run = request.path_params.get("run") or request.headers.get("x-session-id") or None
        if run and len(run) > MAX_RUN_KEY_CHARS:
            raise Rejected(400, f"Shorten the run key to {MAX_RUN_KEY_CHARS} characters.")
        try:
            body = await self._body(request)
        except ClientDisconnect:
            return

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                leaving.cancel()  # The server reports a finished exchange as a disconnection too.
            await send(message)

        work = asyncio.create_task(self._serve(body, run, scope, reply))
        leaving = asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: leaving.cancelled() or work.cancel())
        try:
            await work
        except asyncio.CancelledError:
            if not leaving.done():
                raise
            self.proxy.counts["cancelled"] += 1
        finally:
            leaving.cancel()

    async def _body(self, request: Request) -> Body:
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > self.max_request_bytes:
                raise Rejected(
                    413,
                    f"The request is over {self.max_request_bytes:,} bytes. "
                    "Shorten it, or raise --max-request-mb.",
                )
        try:
            body: Body = parse_document(bytes(content)).value
        except ValueError as error:
            raise Rejected(400, f"The request is not valid JSON: {error}.") from None
        match body:
            case {"messages": [_, *_]}:
                return body
        raise Rejected(400, "The request has no `messages`. Send a Chat Completions request.")

    async def _serve(self, body: Body, run: str | None, scope: Scope, send: Send) -> None:
        try:
            async with self.slots, self.proxy.answer(body, run) as response:
                await response(scope, _nothing_more, send)
        except ModelError as error:
            self.proxy.counts["generator_errors"] += 1
            if not isinstance(error, Refused):
                raise Rejected(502, str(error)) from None
            await forwarded_error(error)(scope, _nothing_more, send)


async def _nothing_more() -> Message:
    """The endpoint itself listens for the client's leaving."""
    return await asyncio.Future[Message]()
