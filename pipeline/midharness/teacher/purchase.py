"""One run's spending: the budget, the figures on show, and the decision to stop sending."""

import logging
import uuid
from collections import deque
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from midharness.core.addresses import or_openai
from midharness.core.api_keys import MIN_KEY_CHARS, error_without_keys, without_keys
from midharness.core.errors import ModelError
from midharness.core.progress import Bar
from midharness.teacher.calls import PaidCall
from midharness.teacher.entries import Reservation
from midharness.teacher.habits import LONGEST_THOUGHT
from midharness.teacher.ledger import REJECTED, Ledger
from midharness.teacher.prices import TIER_FACTORS, BilledTokens
from midharness.teacher.replies import Fatal, Reply, Unusable, read_reply
from midharness.teacher.requests import Requests

log = logging.getLogger(__name__)

MIN_VALID_SHARE = 0.05
# A run's longest prompts fail together. So many more suggest a setting instead.
MAX_REJECTED_IN_A_ROW = 100
_RECENT_REPLIES, _MIN_REPLIES = 50, 20


class Purchase:
    def __init__(
        self, ledger: Ledger[Any], requests: Requests, limit_usd: float, bar: Bar | None = None
    ) -> None:
        self.ledger, self.requests = ledger, requests
        self.halt: ModelError | None = None
        """Once set, nothing more is sent."""
        self._limit_usd, self._bar = limit_usd, bar
        self._recent: deque[bool] = deque(maxlen=_RECENT_REPLIES)
        self._usage = BilledTokens()
        self._failed = self._rejected_in_a_row = 0
        self._tiers = {requests.tier}
        self._habits = ledger.sources[requests.address].habits[requests.settings.model]

    def reserve(
        self, call: PaidCall, requests: Requests, shard: str | None = None
    ) -> Reservation | None:
        """None if the worst case does not fit. That halts, unless open calls may yet cost less."""
        ledger, usd = self.ledger, requests.worst_case(call, self._habits)
        # Live calls cannot wait for a batch.
        has_company = any(shard or not other.shard for other in reversed(ledger.open.values()))
        room = (len(ledger.open) + 1) * self._room_to_think() if has_company else 0.0
        if usd and ledger.spent_usd + ledger.reserved_usd + usd + room > self._limit_usd:
            if not has_company:
                self.stop(
                    f"${ledger.spent_usd:,.2f} is spent, and the next call could cost ${usd:,.2f}, "
                    f"which would pass the spending limit of ${self._limit_usd:,.2f}",
                    "Set a higher teacher.budget_usd",
                )
            return None
        reservation = Reservation(
            call_id=uuid.uuid4().hex,
            key=call.question.key,
            about=call.question.about,
            purpose=requests.purpose,
            model=requests.settings.model,
            effort=requests.effort,
            tier=requests.tier,
            max_output_tokens=requests.settings.max_output_tokens,
            input_bytes=requests.input_bytes(call),
            tariff=requests.tariff,
            usd=usd,
            shard=shard,
            address=requests.address,
            candidates=call.question.candidates,
        )
        ledger.record(reservation)
        return reservation

    def settle(
        self, call: Reservation, status: int | None, body: str, *, maybe_billed: bool
    ) -> Reply:
        hidden = _without_secrets_of(or_openai(self.requests.settings.base_url), body)
        if hidden != body and not isinstance(read_reply(status, body).meaning, str):
            body = hidden
        body = without_keys(body) if status == 200 else error_without_keys(body)
        reply = self.ledger.settle(call.call_id, status, body, maybe_billed=maybe_billed)
        if reply.usage:
            self._usage += reply.usage
            self._check_bill(call, reply.usage, "batch" if call.shard else reply.tier)
        if isinstance(reply.meaning, Fatal):
            self.stop(
                f"The teacher refused the request for {call.about} ({reply.meaning.detail})",
                reply.meaning.advice,
            )
        elif isinstance(reply.meaning, str | Unusable):
            self._count(self.ledger.outcome_of(call, reply.meaning), was_generated=status == 200)
        return reply

    def stop(self, cause: str, advice: str) -> None:
        self.halt = self.halt or ModelError(
            f"{error_without_keys(cause)}. {advice}, then run this again. "
            f"The answers so far are kept in {self.ledger.path}."
        )

    def _room_to_think(self) -> float:
        """Kept free for each open call, so that near the limit a surprise is a single call's."""
        if self.requests.caps_thinking or self._habits.obeys_the_cap:
            return 0.0
        return self._habits.worst_case(self.requests.tariff, 0, LONGEST_THOUGHT, "default")

    def _check_bill(self, call: Reservation, usage: BilledTokens, tier: str) -> None:
        if call.tariff.prices_by(tier) and tier not in TIER_FACTORS:
            self.stop(
                f"The teacher answered at the {tier[:40]} tier, whose price is unknown",
                "Check the project's service tier with the provider",
            )
        elif call.tariff.cost(replace(usage, output=0), tier) > call.usd:
            self.stop(
                f"The server counted {usage.input:,} input tokens, "
                "more than the request holds, so no budget could hold",
                "Check what the server adds to a prompt",
            )
        elif call.tariff.tiered and not call.shard and tier not in self._tiers:
            self._tiers.add(tier)
            log.warning(
                "Asked for the %s tier, but got %s, and are charged for it.", call.tier, tier
            )

    def _count(self, outcome: Any, *, was_generated: bool) -> None:
        failed = isinstance(outcome, Unusable)
        self._failed += failed
        is_rejected = failed and outcome.cause == REJECTED
        self._rejected_in_a_row = self._rejected_in_a_row + 1 if is_rejected else 0
        if self._rejected_in_a_row >= MAX_REJECTED_IN_A_ROW:
            self.stop(
                f"The teacher rejected {MAX_REJECTED_IN_A_ROW} prompts in a row ({outcome.detail})",
                "If a setting is the cause, change it and add --retry-failed",
            )
        # Rejected prompts are free, and come in bursts from a single run.
        if was_generated:
            self._recent.append(not failed)
        valid, seen = sum(self._recent), len(self._recent)
        if failed and seen >= _MIN_REPLIES and valid <= MIN_VALID_SHARE * seen:
            self.stop(
                f"{seen - valid} of the teacher's last {seen} replies are invalid (the latest: "
                f"{outcome.cause}, {outcome.detail})",
                "Check teacher.model and teacher.max_output_tokens",
            )
        if self._bar is None:
            return
        self._bar.advance()
        self._bar.note(
            f"${self.ledger.spent_usd:,.2f} spent, "
            f"{self._usage.cache_read / max(self._usage.input, 1):.0%} of input cached, "
            f"{self._failed:,} failed"
        )


def _without_secrets_of(address: str, text: str) -> str:
    """An error page may quote the address that was asked for."""
    url = urlsplit(address)
    parts = [url.query, *(value for _, value in parse_qsl(url.query)), url.password, url.username]
    for part in parts:
        if part and len(part) >= MIN_KEY_CHARS:
            text = text.replace(part, "[hidden]")
    return text
