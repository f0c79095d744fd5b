"""Requests to a model server. The SDK's own way of making one takes twice the CPU time."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import httpx2

from midharness.llm.llama_server import LISTING, AdapterSwitch

if TYPE_CHECKING:  # It takes a second to import.
    from openai import AsyncOpenAI

LONGEST_WAIT = 60
_NOT_NOW = (429, 502, 503, 504)


class Sender:
    """Uses the client's connections, address, headers, timeout and number of retries."""

    def __init__(self, client: "AsyncOpenAI", *, in_process: bool = False) -> None:
        self._switch = AdapterSwitch(None) if in_process else None
        self._http, self._retries = client._client, client.max_retries
        self._timeout = httpx2.Timeout(client.timeout).as_dict()
        query = {name: str(value) for name, value in client.default_query.items()}
        root = str(client.base_url).rstrip("/")
        self._url = lru_cache(lambda path: httpx2.URL(root + path, params=query or None))
        self._headers = {
            name: value
            for name, value in {**client.default_headers, **client.auth_headers}.items()
            if isinstance(value, str) and not name.startswith("X-Stainless")
        }

    async def send(
        self,
        path: str,
        content: bytes | None,
        headers: Mapping[str, str],
        *,
        stream: bool,
        adapter: str | None = None,
    ) -> httpx2.Response:
        """A POST, or without `content` a GET. Only a success is left streaming."""
        attempt = partial(self._attempt, path, content, headers, stream, adapter)
        for tries in range(self._retries):
            asked = 0.0
            with suppress(httpx2.TransportError):
                response = await attempt()
                may_pass = response.status_code in (408, 409, 429) or response.is_server_error
                if not may_pass or (asked := retry_after(response.headers)) > LONGEST_WAIT:
                    return response
            await asyncio.sleep(asked or 2**tries * random.uniform(0.375, 0.5))
        return await attempt()

    async def _attempt(
        self,
        path: str,
        content: bytes | None,
        headers: Mapping[str, str],
        stream: bool,
        adapter: str | None,
    ) -> httpx2.Response:
        if content is not None and self._switch is None:
            listing = await self._once(LISTING, None, {}, stream=False)
            if listing.status_code == 503 and "Loading model" in listing.text:
                return listing  # A moment later it would answer, with its adapters on.
            if listing.status_code not in _NOT_NOW:
                self._switch = AdapterSwitch.of(listing)
        if content is not None and self._switch:
            content = self._switch.applied(path, content, adapter)
        return await self._once(path, content, headers, stream)

    async def _once(
        self, path: str, content: bytes | None, headers: Mapping[str, str], stream: bool
    ) -> httpx2.Response:
        request = httpx2.Request(
            "GET" if content is None else "POST",
            self._url(path),
            headers={**self._headers, **headers},
            content=content,
            extensions={"timeout": self._timeout},
        )
        response = await self._http.send(request, stream=stream)
        if not response.is_success:
            await response.aread()
        return response


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds. The header may give milliseconds, seconds or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
