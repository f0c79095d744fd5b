"""Getting one answer to an agent, however long it takes to choose."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Send

from midharness.core.errors import ModelError
from midharness.serve.protocols.interface import COMMENT, MALFORMED, AgentRequest
from midharness.serve.proxy import Proxy
from midharness.serve.upstream import unreadable
from midharness.serve.wire import AgentReply, Rejected, error_object, error_response, json_response

# A stream's headers wait this long too, so that a quick error still has its own status.
KEEP_ALIVE_SECONDS = 5.0
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


@dataclass
class Delivery:
    request: AgentRequest
    send: Send
    has_begun: bool = False

    async def run(self, proxy: Proxy) -> None:
        step = await proxy.read(self.request)
        waiting = asyncio.create_task(self._keep_alive(is_relayed=step is None))
        try:
            async with proxy.answer(self.request, step) as reply:
                waiting.cancel()
                await self._deliver(reply)
        except (ModelError, Rejected) as error:
            waiting.cancel()
            proxy.monitor.generator_failed(error)
            if self.has_begun:
                await self._stream(self.request.error_event(error_object(error)).encode(), False)
            else:
                await self._whole(error_response(error))
        finally:
            waiting.cancel()

    async def _keep_alive(self, *, is_relayed: bool) -> None:
        while self.request.streams:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            # A relayed stream brings its own opening events.
            await self._stream((COMMENT if is_relayed else self.request.keep_alive()).encode())

    async def _deliver(self, reply: AgentReply) -> None:
        if not isinstance(reply.content, dict):
            async for events in reply.content:
                await self._stream(events)
            await self._stream(b"", False)
        elif self.request.streams:
            try:
                events = "".join(self.request.events(reply.content)).encode()
            except MALFORMED:
                raise unreadable(self.request) from None
            await self._stream(events, False, reply.headers)
        else:
            await self._whole(json_response(reply.content, headers=reply.headers))

    async def _stream(
        self, events: bytes, goes_on: bool = True, headers: Mapping[str, str] | None = None
    ) -> None:
        if not self.has_begun:
            await self._begin(200, Headers({**_STREAM_HEADERS, **(headers or {})}))
        await self.send({"type": "http.response.body", "body": events, "more_body": goes_on})

    async def _whole(self, response: Response) -> None:
        await self._begin(response.status_code, response.headers)
        await self.send({"type": "http.response.body", "body": response.body})

    async def _begin(self, status: int, headers: Headers) -> None:
        self.has_begun = True
        await self.send({"type": "http.response.start", "status": status, "headers": headers.raw})
