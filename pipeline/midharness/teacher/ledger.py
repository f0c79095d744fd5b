"""Every call that a data folder has paid for, and what follows from them: answers and spend."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Generic, TypeVar, cast

from midharness.core.errors import DataError
from midharness.judging.state_scores import parse_scores
from midharness.judging.verdicts import InvalidReply
from midharness.store.files import writing
from midharness.store.journal import Journal
from midharness.teacher.calls import run_named_in
from midharness.teacher.entries import (
    VERIFYING,
    Adoption,
    Choice,
    Entry,
    Event,
    Reservation,
    Settlement,
    Submission,
)
from midharness.teacher.habits import Habits
from midharness.teacher.prices import CACHE_WRITE_FACTOR, BilledTokens
from midharness.teacher.replies import Flagged, Reply, Unexplained, Unusable, read_reply

Bought = TypeVar("Bought")

REJECTED = "prompt_rejected"
# Several times a reply of 4,096 tokens.
_REPLY_BYTES = 65_536


@dataclass
class Tally:
    """Calls whose usage is known."""

    calls: int = 0
    input_bytes: int = 0
    usage: BilledTokens = field(default_factory=BilledTokens)


@dataclass
class ServerAnswers(Generic[Bought]):
    """What one server has answered."""

    outcomes: dict[str, Bought | Unusable] = field(default_factory=dict)
    """By key: the first valid answer, or else the latest failure."""
    paid: set[str] = field(default_factory=set)
    """The keys of the valid answers that cost money."""
    habits: dict[str, Habits] = field(default_factory=lambda: defaultdict(Habits))
    """By model."""
    flagged_runs: set[str] = field(default_factory=set)
    """These drew `cyber_policy`, and are never sent here again."""


class Ledger(Generic[Bought]):
    """Reading needs no lock; writing needs `open_ledger`. Raw replies stay on disk."""

    def __init__(self, journal: Journal[Entry], parse: Callable[[str], Bought] | None) -> None:
        """`parse` raises `InvalidReply` for a text that is no answer. Without it, none is held.

        A listwise call's answer is its scores instead, since only the call says how many are due.
        """
        self.path = journal.path
        self.sources: dict[str | None, ServerAnswers[Bought]] = defaultdict(ServerAnswers)
        """By address. None is for the first release's calls, until a server adopts them."""
        self.adopter: str | None = None
        self.has_first_release_calls = False
        self.choices: dict[tuple[str, str], bool] = {}
        """Whether the first address keeps the answers of the second."""
        self.open: dict[str, Reservation] = {}
        self.submissions: dict[str, Submission] = {}
        self.tallies: dict[tuple[str, str, str | None], Tally] = defaultdict(Tally)
        """By purpose, model and effort."""
        self.spent_usd = self.assumed_usd = self.reserved_usd = 0.0
        self._journal, self._parse = journal, parse
        self._spare: IO[bytes] | None = None
        self._no_room: OSError | None = None
        for entry in journal:
            self.apply(entry.root)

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

    def record(self, entry: Reservation | Submission | Adoption | Choice) -> None:
        if self._no_room:
            raise self._no_room
        self._journal.append(Entry(entry))
        self.apply(entry)

    def settle(self, call_id: str, status: int | None, body: str, *, maybe_billed: bool) -> Reply:
        """With `maybe_billed`, a reply that states no usage is charged its whole reservation."""
        reservation = self.open[call_id]
        reply = self._read(reservation, status, body)
        tier = "batch" if reservation.shard else reply.tier
        assumed = maybe_billed and not reply.usage
        if status and status < 300 and not reply.from_a_model:
            # A gateway that has served this model may send blanks while it waits, and then end.
            assumed &= not body.strip() and bool(self._habits(reservation).calls)
        usd = max(_bill(reservation, reply, tier), reservation.usd * assumed)
        settlement = Settlement(
            call_id=call_id,
            status=status,
            body=body,
            usage=reply.usage,
            tier=tier,
            usd=usd,
            assumed=assumed,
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

    def apply(self, entry: Event) -> None:
        """In memory only."""
        if isinstance(entry, Reservation):
            self.open[entry.call_id] = entry
            self.reserved_usd += entry.usd
            self.has_first_release_calls |= entry.address is None
        elif isinstance(entry, Adoption):
            self.adopter, adopted = entry.address, self.sources.pop(None, ServerAnswers())
            adopted.habits |= self.sources[entry.address].habits
            self.sources[entry.address] = adopted
        elif isinstance(entry, Choice):
            self.choices[entry.address, entry.other] = entry.keep
        elif isinstance(entry, Submission):
            self.submissions[entry.shard] = entry
        elif entry.call_id in self.open:
            self._close(entry, self._read(self.open[entry.call_id], entry.status, entry.body))
        else:
            raise DataError(
                f"{self.path} settles call {entry.call_id}, which is not reserved there, so its "
                "spend cannot be trusted. Restore the file from a copy, or remove that line."
            )

    def _close(self, settlement: Settlement, reply: Reply) -> None:
        reservation = self.open.pop(settlement.call_id)
        self.reserved_usd = self.reserved_usd - reservation.usd if self.open else 0.0
        # The first release missed some of what its saved replies show to have been billed.
        usd = max(settlement.usd, _bill(reservation, reply, settlement.tier))
        self.spent_usd += usd
        self.assumed_usd += settlement.usd * settlement.assumed
        if usage := reply.usage or settlement.usage:
            tally = self.tallies[_tally_key(reservation)]
            tally.calls += 1
            tally.input_bytes += reservation.input_bytes
            tally.usage += usage
            self._habits(reservation).learn(usage, reply.stated_usd, reservation.max_output_tokens)
        is_held = self._parse and reservation.purpose != VERIFYING
        source, key = self._source(reservation), reservation.key
        if isinstance(reply.meaning, Flagged) and (run := run_named_in(reservation.about)):
            source.flagged_runs.add(run)
        is_open = isinstance(source.outcomes.get(key), Unusable | None)
        if is_held and is_open and isinstance(reply.meaning, str | Unusable):
            source.outcomes[key] = outcome = self.outcome_of(reservation, reply.meaning)
            if usd and not isinstance(outcome, Unusable):
                source.paid.add(key)

    def outcome_of(self, call: Reservation, meaning: str | Unusable) -> Bought | Unusable:
        if isinstance(meaning, Unusable) or self._parse is None:
            return cast("Bought | Unusable", meaning)
        try:
            if call.candidates:
                return cast("Bought", parse_scores(meaning, call.candidates))
            return self._parse(meaning)
        except InvalidReply as error:
            return Unusable("invalid_reply", str(error))

    def _read(self, call: Reservation, status: int | None, body: str) -> Reply:
        """A server that has answered other prompts rejects this one, however it words that."""
        reply = read_reply(status, body)
        has_answered = (
            self._habits(call).calls and self.tallies.get(_tally_key(call), Tally()).calls
        )
        if isinstance(reply.meaning, Unexplained) and has_answered:
            return replace(reply, meaning=Unusable(REJECTED, reply.meaning.detail))
        return reply

    def _source(self, call: Reservation) -> ServerAnswers[Bought]:
        return self.sources[call.address or self.adopter]

    def _habits(self, call: Reservation) -> Habits:
        return self._source(call).habits[call.model]


def _tally_key(call: Reservation) -> tuple[str, str, str | None]:
    return call.purpose, call.model, call.effort


def _bill(call: Reservation, reply: Reply, tier: str) -> float:
    tariff = call.tariff
    if call.address is None and not tariff.tiered and tariff.cache_write == tariff.input:
        tariff = tariff.model_copy(update={"cache_write": tariff.input * CACHE_WRITE_FACTOR})
    return max(tariff.cost(reply.usage, tier) if reply.usage else 0.0, reply.stated_usd)


def read_ledger(path: Path, parse: Callable[[str], Bought] | None) -> Ledger[Bought]:
    return Ledger(Journal(path, Entry), parse)


@contextmanager
def open_ledger(path: Path, parse: Callable[[str], Bought] | None) -> Iterator[Ledger[Bought]]:
    with Journal(path, Entry) as journal:
        ledger = Ledger(journal, parse)
        for lost in [call for call in ledger.open.values() if not call.shard]:
            ledger.settle(lost.call_id, None, "the process ended first", maybe_billed=True)
        yield ledger
