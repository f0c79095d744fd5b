"""Every call that a data folder has paid for, and what follows from them: answers and spend."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Generic, TypeVar

from midharness.core.errors import DataError
from midharness.core.files import writing
from midharness.core.journal import Journal
from midharness.judging.verdicts import InvalidReply
from midharness.llm.teacher.entries import Entry, Reservation, Settlement, Submission
from midharness.llm.teacher.prices import Usage
from midharness.llm.teacher.replies import Reply, Unusable, read_reply

Answer = TypeVar("Answer")

# Several times a reply of 4,096 tokens.
_REPLY_BYTES = 65_536


@dataclass
class Tally:
    """Calls whose usage is known."""

    calls: int = 0
    input_bytes: int = 0
    usage: Usage = field(default_factory=Usage)


class Ledger(Generic[Answer]):
    """Reading needs no lock; writing needs `open_ledger`. Raw replies stay on disk."""

    def __init__(self, journal: Journal[Entry], parse: Callable[[str], Answer]) -> None:
        """`parse` raises `InvalidReply` for a text that is no answer."""
        self.path = journal.path
        self.outcomes: dict[str, Answer | Unusable] = {}
        """By key: the first valid answer, or else the latest failure."""
        self.open: dict[str, Reservation] = {}
        self.submissions: dict[str, Submission] = {}
        self.tallies: dict[tuple[str, str, str | None], Tally] = defaultdict(Tally)
        """By purpose, model and effort."""
        self.spent_usd = self.assumed_usd = self.reserved_usd = 0.0
        self._journal, self._parse = journal, parse
        self._spare: IO[bytes] | None = None
        self._no_room: OSError | None = None
        for entry in journal:
            self._apply(entry.root)

    @contextmanager
    def room_for(self, replies: int) -> Iterator[None]:
        """Sets disk space aside, so that a disk that fills up costs no reply in flight."""
        with writing(self.path), TemporaryFile(dir=self.path.parent) as spare:
            for _ in range(replies):
                spare.write(os.urandom(_REPLY_BYTES))  # Zeros take no room on some file systems.
            spare.flush()
            self._spare = spare
            try:
                yield
            finally:
                self._spare = self._no_room = None

    def record(self, entry: Reservation | Submission) -> None:
        if self._no_room:
            raise self._no_room
        self._journal.append(Entry(entry))
        self._apply(entry)

    def settle(self, call_id: str, status: int | None, body: str, *, maybe_billed: bool) -> Reply:
        """With `maybe_billed`, a reply that states no usage is charged its whole reservation."""
        reservation, reply = self.open[call_id], read_reply(status, body)
        tier = "batch" if reservation.shard else reply.tier
        if reply.usage:
            usd = reservation.tariff.cost(reply.usage, tier)
        else:
            usd = reservation.usd if maybe_billed else 0.0
        settlement = Settlement(
            call_id=call_id,
            status=status,
            body=body,
            usage=reply.usage,
            tier=tier,
            usd=usd,
            assumed=maybe_billed and not reply.usage,
        )
        try:
            self._journal.append(Entry(settlement))
        except OSError as error:
            if self._spare is None:
                raise
            self._spare.close()
            self._no_room = error
            self._journal.append(Entry(settlement))
        self._close(settlement, reply)
        return reply

    def has_answer(self, key: str) -> bool:
        return key in self.outcomes and not isinstance(self.outcomes[key], Unusable)

    def _apply(self, entry: Reservation | Settlement | Submission) -> None:
        if isinstance(entry, Reservation):
            self.open[entry.call_id] = entry
            self.reserved_usd += entry.usd
        elif isinstance(entry, Submission):
            self.submissions[entry.shard] = entry
        elif entry.call_id in self.open:
            self._close(entry, read_reply(entry.status, entry.body))
        else:
            raise DataError(
                f"{self.path} settles call {entry.call_id}, which is not reserved there, so its "
                "spend cannot be trusted. Restore the file from a copy, or remove that line."
            )

    def _close(self, settlement: Settlement, reply: Reply) -> None:
        reservation = self.open.pop(settlement.call_id)
        self.reserved_usd = self.reserved_usd - reservation.usd if self.open else 0.0
        self.spent_usd += settlement.usd
        self.assumed_usd += settlement.usd * settlement.assumed
        if settlement.usage:
            tally = self.tallies[reservation.purpose, reservation.model, reservation.effort]
            tally.calls += 1
            tally.input_bytes += reservation.input_bytes
            tally.usage += settlement.usage
        if isinstance(reply.meaning, str | Unusable) and not self.has_answer(reservation.key):
            self.outcomes[reservation.key] = self._outcome(reply.meaning)

    def _outcome(self, meaning: str | Unusable) -> Answer | Unusable:
        try:
            return self._parse(meaning) if isinstance(meaning, str) else meaning
        except InvalidReply as error:
            return Unusable("invalid_reply", str(error))


def read_ledger(path: Path, parse: Callable[[str], Answer]) -> Ledger[Answer]:
    return Ledger(Journal(path, Entry), parse)


@contextmanager
def open_ledger(path: Path, parse: Callable[[str], Answer]) -> Iterator[Ledger[Answer]]:
    with Journal(path, Entry) as journal:
        ledger = Ledger(journal, parse)
        for lost in [call for call in ledger.open.values() if not call.shard]:
            ledger.settle(lost.call_id, None, "the process ended first", maybe_billed=True)
        yield ledger
