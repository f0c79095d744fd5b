"""Sending calls many at a time, with retries and at the account's pace."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import httpx2
from pydantic_core import to_json

from midharness.llm.sending import retry_after
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.apis import APIS
from midharness.teacher.calls import PaidCall
from midharness.teacher.entries import Reservation
from midharness.teacher.estimate import BYTES_PER_TOKEN
from midharness.teacher.purchase import Purchase
from midharness.teacher.replies import Reply, Stray, Transient
from midharness.teacher.requests import Requests

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.5, 60.0
# A server that has never answered is more likely misnamed than restarting.
FIRST_CONTACT_SECONDS = 5.0
MAX_BILLED_ATTEMPTS = 3
MAX_GIVEN_UP_IN_A_ROW = 3
# After these the model may have run to its end, though its reply is lost.
_TIMEOUT_STATUSES = {408, 504, 524}
_NEVER_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.UnsupportedProtocol,
)


@dataclass(frozen=True)
class _Exchange:
    status: int | None
    body: str
    maybe_billed: bool
    retry_after: float = 0.0


class Live:
    def __init__(self, client: Any, purchase: Purchase, *, outlasts_outages: bool = False) -> None:
        """With `outlasts_outages`, an outage that costs nothing fails its calls, and no more."""
        self._outlasts_outages = outlasts_outages
        self._client, self._purchase = client, purchase
        self._settings, self._api = purchase.requests.settings, APIS[purchase.requests.api]
        self._sdk = import_module(self._api.sdk)
        self._settled, self._stopping = asyncio.Event(), asyncio.Event()
        self._reached_server = False
        self._given_up_in_a_row = 0
        self._next_start = self._next_warning = 0.0

    async def send(self, first_calls: Iterator[PaidCall]) -> None:
        """Followers go first, while their prefix is cached. Spare room starts another run."""
        ready: deque[PaidCall] = deque()
        running: set[asyncio.Task[PaidCall]] = set()
        try:
            while True:
                while len(running) < self._settings.concurrency and not self._purchase.halt:
                    call = ready.popleft() if ready else next(first_calls, None)
                    if call is None:
                        break
                    running.add(asyncio.create_task(self._lead(call)))
                if self._purchase.halt or not running:
                    return
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    running.remove(task)
                    ready += task.result().followers
        except asyncio.CancelledError:
            log.warning("Keeping the replies in flight. Press Ctrl-C again to abandon them.")
            raise
        finally:
            self.stop_sending()
            # Every reply gets its chance to be saved, whatever became of another.
            for ending in await asyncio.gather(*running, return_exceptions=True):
                if isinstance(ending, BaseException):
                    raise ending

    def stop_sending(self) -> None:
        self._stopping.set()
        self._settled.set()

    async def ask(
        self, call: PaidCall, requests: Requests, unwanted: asyncio.Event
    ) -> Reply | None:
        """The last reply, or None if nothing was sent. Nothing is, once `unwanted` is set."""
        waited, billed, delay, reply = 0.0, 0, FIRST_DELAY_SECONDS, None
        while reservation := await self._reserve(call, requests, unwanted):
            attempt, spent_usd = await self._post(call, requests), self._purchase.ledger.spent_usd
            reply = self._purchase.settle(
                reservation, attempt.status, attempt.body, maybe_billed=attempt.maybe_billed
            )
            self._settled.set()
            is_stray = isinstance(reply.meaning, Stray)
            is_page = attempt.status != 429 and attempt.body.lstrip().startswith("<")
            if not (is_stray or is_page):
                self._reached_server |= attempt.status is not None or attempt.maybe_billed
            if not isinstance(reply.meaning, Transient):
                self._given_up_in_a_row = 0
                break
            was_charged = self._purchase.ledger.spent_usd > spent_usd
            billed += was_charged or (attempt.maybe_billed and attempt.status != 200)
            patience = self._settings.retry_seconds
            if is_stray or not self._reached_server:
                patience = min(patience, FIRST_CONTACT_SECONDS)
            if is_stray and not self._reached_server:
                patience = 0
            if billed == MAX_BILLED_ATTEMPTS or max(waited, attempt.retry_after) >= patience:
                self._give_up(reply.meaning.detail, is_outage=not (billed or is_stray))
                break
            self._warn(f"{reply.meaning.detail}. Backing off.")
            seconds = attempt.retry_after + delay * random.uniform(0.5, 1)
            await pause(seconds, unwanted)
            waited, delay = waited + seconds, min(2 * delay, MAX_DELAY_SECONDS)
        return reply

    async def _lead(self, call: PaidCall) -> PaidCall:
        await self.ask(call, self._purchase.requests, self._stopping)
        return call

    async def _reserve(
        self, call: PaidCall, requests: Requests, unwanted: asyncio.Event
    ) -> Reservation | None:
        if not (self._purchase.halt or unwanted.is_set()):
            await self._keep_pace(call, requests.settings, unwanted)
        while not (self._purchase.halt or self._stopping.is_set() or unwanted.is_set()):
            if reservation := self._purchase.reserve(call, requests):
                return reservation
            if not self._purchase.halt:
                self._settled.clear()
                await self._settled.wait()
        return None

    async def _keep_pace(self, call: PaidCall, settings: Teacher, unwanted: asyncio.Event) -> None:
        gap = 0.0
        if settings.requests_per_minute:
            gap = 60 / settings.requests_per_minute
        if settings.tokens_per_minute:
            tokens = sum(call.block_bytes) / BYTES_PER_TOKEN + settings.max_output_tokens
            gap = max(gap, 60 * tokens / settings.tokens_per_minute)
        if gap:
            now = time.monotonic()
            start = max(now, self._next_start)
            self._next_start = start + gap
            await pause(start - now, unwanted)
            if unwanted.is_set():
                self._next_start -= gap

    async def _post(self, call: PaidCall, requests: Requests) -> _Exchange:
        try:
            # The SDK's typed methods spend longer on checking a body than on sending it.
            response = await self._client.post(
                self._api.path, content=to_json(requests.body(call)), cast_to=httpx2.Response
            )
        except self._sdk.APIStatusError as error:
            status, headers = error.status_code, error.response.headers
            timed_out = status in _TIMEOUT_STATUSES
            return _Exchange(status, error.response.text, timed_out, retry_after(headers))
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__ or error
            sent = not isinstance(cause, _NEVER_SENT)
            return _Exchange(None, f"{type(cause).__name__}: {cause}".strip(": "), sent)
        return _Exchange(response.status_code, response.text, maybe_billed=True)

    def _give_up(self, detail: str, *, is_outage: bool) -> None:
        if is_outage and self._outlasts_outages:
            return
        self._given_up_in_a_row += 1
        self._warn(f"{detail}. Leaving that call for the next run.")
        if not self._reached_server or self._given_up_in_a_row >= MAX_GIVEN_UP_IN_A_ROW:
            address = self._purchase.requests.address
            self._purchase.stop(
                f"The teacher at {address} gives no answers ({detail})",
                "Check teacher.base_url, or wait for the outage to end",
            )

    def _warn(self, text: str) -> None:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + MAX_DELAY_SECONDS
            log.warning("Teacher: %s", text)


async def pause(seconds: float, cut_short: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(cut_short.wait(), seconds)
