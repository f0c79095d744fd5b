"""Sending calls through the Batch API. The ledger says what is open, so any run can resume."""

import asyncio
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

from openai import APIError, APIStatusError, AsyncOpenAI, NotFoundError
from openai.types import Batch
from pydantic_core import to_json

from midharness.core.api_keys import error_without_keys
from midharness.teacher.calls import PaidCall
from midharness.teacher.entries import Reservation, Submission
from midharness.teacher.purchase import Purchase
from midharness.teacher.replies import Fatal, Stray, Transient, read_reply

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_ROUNDS = 3
_ENDED = ("completed", "expired", "cancelled", "failed")
_SHARD_TAG = "midharness_shard"
_LINE_OVERHEAD_BYTES = 128


class BatchSender:
    def __init__(self, client: AsyncOpenAI, purchase: Purchase, *, abandon_missing: bool) -> None:
        self._client, self._purchase, self._ledger = client, purchase, purchase.ledger
        self._settings = purchase.requests.settings.batch
        self._abandon_missing = abandon_missing
        self._unanswered: set[str] = set()
        """Keys that the provider says it did not answer, which are safe to send again."""

    async def send(self, calls: Callable[[], Iterator[PaidCall]]) -> None:
        waiting = calls()
        for _ in range(MAX_ROUNDS):
            await self._run(waiting)
            again, self._unanswered = self._unanswered, set()
            if self._purchase.halt or not again:
                return
            waiting = _only(again, calls())

    async def collect(self) -> None:
        """Wait for the batches that earlier runs left open."""
        await self._run(iter(()))

    async def _run(self, calls: Iterator[PaidCall]) -> None:
        try:
            call = next(calls, None)
            while not self._purchase.halt and (call or self._ledger.open):
                while call and len(self._shards()) < self._settings.max_open:
                    unsent = await self._submit(call, calls)
                    blocked, call = unsent is call, unsent
                    if blocked or self._purchase.halt:
                        break
                ended = [await self._poll(shard) for shard in self._shards()]
                if ended and not any(ended) and not self._purchase.halt:
                    await asyncio.sleep(self._settings.poll_seconds)
        except APIError as error:
            meaning = _meaning(error)
            advice = meaning.advice if isinstance(meaning, Fatal) else "Wait for the outage to end"
            self._purchase.stop(f"The Batch API failed ({meaning.detail})", advice)

    def _shards(self) -> list[str]:
        return list(dict.fromkeys(call.shard for call in self._ledger.open.values() if call.shard))

    async def _submit(self, first: PaidCall, calls: Iterator[PaidCall]) -> PaidCall | None:
        """One batch of as many calls as fit. Returns the first that does not."""
        shard = uuid.uuid4().hex
        with TemporaryFile(dir=self._ledger.path.parent) as lines:
            unsent = self._fill(lines, shard, first, calls)
            if unsent is first:
                return unsent

            async def upload() -> str:
                lines.seek(0)
                file = (f"{shard}.jsonl", lines)
                sent = await self._client.files.with_raw_response.create(file=file, purpose="batch")
                try:
                    return str(json.loads(sent.text)["id"])
                except (ValueError, LookupError, TypeError):
                    raise APIStatusError("", response=sent.http_response, body=None) from None

            try:
                file_id = await self._patiently(upload)
            except APIError:
                self._release(shard, "its file was not uploaded")
                raise
        await self._create(Submission(shard=shard, file_id=file_id))
        return unsent

    def _fill(
        self, lines: IO[bytes], shard: str, first: PaidCall, calls: Iterator[PaidCall]
    ) -> PaidCall | None:
        call: PaidCall | None = first
        for count in range(self._settings.max_requests):
            if call is None:
                break
            body = self._purchase.requests.body(call)
            size = lines.tell() + len(to_json(body)) + _LINE_OVERHEAD_BYTES
            if count and size > self._settings.max_megabytes * 1e6:
                break
            if not (reservation := self._purchase.reserve(call, self._purchase.requests, shard)):
                break
            line = {"custom_id": reservation.call_id, "method": "POST", "url": "/v1/responses"}
            lines.write(to_json({**line, "body": body}) + b"\n")
            call = next(calls, None)
        return call

    async def _create(self, submission: Submission) -> None:
        """Never repeated: after a lost reply, the next poll looks for the batch by its tag."""
        self._ledger.record(submission)
        try:
            batch = await self._client.batches.create(
                input_file_id=submission.file_id,
                endpoint="/v1/responses",
                completion_window="24h",
                metadata={_SHARD_TAG: submission.shard},
            )
        except APIError as error:
            if isinstance(_meaning(error), Fatal):
                self._release(submission.shard, "its batch was refused")
                raise
            log.warning("A batch may or may not have been created. Looking for it.")
        else:
            self._adopt(submission, batch)

    def _adopt(self, submission: Submission, batch: Batch) -> None:
        self._ledger.record(
            Submission(shard=submission.shard, file_id=submission.file_id, batch_id=batch.id)
        )
        log.info("Waiting for batch %s. You may stop, and run this again later.", batch.id)

    async def _poll(self, shard: str) -> bool:
        """Whether the shard has ended, and is now settled."""
        try:
            batch = await self._patiently(lambda: self._find(shard))
            if batch is None:
                self._release(shard, "its batch was never created")
            elif batch.status in _ENDED:
                await self._download(shard, batch)
            else:
                return False
        except NotFoundError:
            self._missing(shard)
        return True

    async def _find(self, shard: str) -> Batch | None:
        if (submission := self._ledger.submissions.get(shard)) is None:
            return None
        if submission.batch_id:
            return await self._client.batches.retrieve(submission.batch_id)
        # A creation that is still under way is not listed yet.
        age = datetime.now(UTC) - submission.at
        await asyncio.sleep(self._settings.poll_seconds - max(age.total_seconds(), 0))
        async for batch in self._client.batches.list(limit=100):
            if (batch.metadata or {}).get(_SHARD_TAG) == shard:
                self._adopt(submission, batch)
                return batch
        # Another account would not list the batch either, but neither would it have the file.
        await self._client.files.retrieve(submission.file_id)
        return None

    async def _download(self, shard: str, batch: Batch) -> None:
        async def read_files() -> None:
            for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
                with TemporaryFile(dir=self._ledger.path.parent) as lines:
                    async with self._client.files.with_streaming_response.content(file_id) as file:
                        async for chunk in file.iter_bytes():
                            lines.write(chunk)
                    lines.seek(0)
                    for line in lines:
                        self._settle(line)

        await self._patiently(read_files)
        if batch.status == "failed":
            problems = (batch.errors and batch.errors.data) or []
            causes = "; ".join(f"{problem.code}: {problem.message}" for problem in problems[:3])
            self._release(shard, "its batch failed")
            self._purchase.stop(
                f"Batch {batch.id} failed ({causes})",
                "If the queue was full, lower teacher.batch.max_open or max_requests",
            )
        elif batch.status == "cancelled":
            self._purchase.stop(
                f"Batch {batch.id} was cancelled", "Make sure that you want the rest"
            )
        self._write_off(shard, "its batch holds no result for it")

    def _settle(self, line: bytes) -> None:
        try:
            result: dict[str, Any] = json.loads(line)
            call = self._ledger.open[result["custom_id"]]
            if response := result.get("response"):
                status, body = int(response["status_code"]), json.dumps(response["body"])
            else:
                status, body = None, json.dumps(result["error"])
        except (ValueError, LookupError, TypeError):
            return  # Settled by an earlier run, or unreadable and so written off with the missing.
        reply = self._purchase.settle(call, status, body, maybe_billed=status == 200)
        if isinstance(reply.meaning, Transient):
            self._unanswered.add(call.key)

    def _missing(self, shard: str) -> None:
        if self._abandon_missing:
            self._write_off(shard, "its batch was abandoned")
            return
        submission = self._ledger.submissions[shard]
        self._purchase.stop(
            f"The provider does not know {submission.batch_id or submission.file_id} or its "
            f"results, which cover {len(self._calls(shard)):,} calls. Batches belong to the "
            "account that made them, and their results last 30 days",
            "Use that account's key, or add --abandon-batches to buy those calls again",
        )

    def _release(self, shard: str, why: str) -> None:
        for call in self._calls(shard):
            self._purchase.settle(call, None, why, maybe_billed=False)
            self._unanswered.add(call.key)

    def _write_off(self, shard: str, why: str) -> None:
        for call in self._calls(shard):
            self._purchase.settle(call, None, why, maybe_billed=True)

    def _calls(self, shard: str) -> list[Reservation]:
        return [call for call in self._ledger.open.values() if call.shard == shard]

    async def _patiently(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """Repeats a step that buys nothing, for as long as an outage may be waited out."""
        waited = 0.0
        while True:
            try:
                return await step()
            except APIError as error:
                patience = self._purchase.requests.settings.retry_seconds
                if isinstance(_meaning(error), Fatal) or waited >= patience:
                    raise
                log.warning("Batch API: %s", error_without_keys(_meaning(error).detail))
            await asyncio.sleep(self._settings.poll_seconds)
            waited += self._settings.poll_seconds


def _only(keys: set[str], calls: Iterator[PaidCall]) -> Iterator[PaidCall]:
    return (call for call in calls if call.question.key in keys)


def _meaning(error: APIError) -> Transient | Fatal:
    if not isinstance(error, APIStatusError):
        return Transient(error.message)
    meaning = read_reply(error.status_code, error.response.text).meaning
    if isinstance(meaning, Stray):
        return Fatal(meaning.detail, "Check teacher.base_url")
    if isinstance(meaning, Transient | Fatal):
        return meaning
    return Fatal(error.message, "Lower teacher.batch.max_megabytes")
