"""What a set of calls will cost, before any is sent."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from midharness.teacher.calls import PaidCall, in_order
from midharness.teacher.ledger import Ledger
from midharness.teacher.prices import BilledTokens
from midharness.teacher.requests import Requests

# Assumed until real usage is known.
BYTES_PER_TOKEN = 3.0
OUTPUT_TOKENS = 500
LISTWISE_OUTPUT_TOKENS = 1_200
MIN_CACHED_TOKENS = 1_024


@dataclass(frozen=True)
class Quote:
    teacher: str
    calls: int
    usage: BilledTokens = field(default_factory=BilledTokens)
    usd: float = 0.0
    uncached_usd: float = 0.0
    """If nothing is ever read from the cache."""
    ceiling_usd: float = 0.0
    """Where a run with no budget stops: twice `usd`, plus room for the calls in flight."""
    spent_usd: float = 0.0
    """By earlier runs on this data folder, with what their open calls may still cost."""
    budget_usd: float | None = None
    measured_calls: int = 0
    """How many real calls the token counts rest on."""
    sample_prompt: str = ""
    provider: str = ""
    savings: str = ""


def estimate(first_calls: Iterable[PaidCall], requests: Requests, ledger: Ledger[Any]) -> Quote:
    settings, tariff = requests.settings, requests.tariff
    assumed = LISTWISE_OUTPUT_TOKENS if requests.purpose == "listwise" else OUTPUT_TOKENS
    tokens_per_byte, output = 1 / BYTES_PER_TOKEN, min(assumed, settings.max_output_tokens)
    tally = ledger.tallies[requests.purpose, settings.model, requests.effort]
    if tally.calls:
        tokens_per_byte = tally.usage.input / tally.input_bytes
        output = round(tally.usage.output / tally.calls)
    habits = ledger.sources[requests.address].habits[settings.model]
    calls, total, sample = 0, BilledTokens(), ""
    usd = uncached_usd = dearest_usd = 0.0
    for first in first_calls:
        cached: set[tuple[str, ...]] = set()
        for call in in_order([first]):
            usage = _usage(call, requests.input_bytes(call), tokens_per_byte, output, cached)
            missed = replace(usage, cache_read=0, cache_write=usage.cache_read + usage.cache_write)
            if not requests.uses_breakpoints:  # An automatic cache is written for nothing.
                usage, missed = (replace(each, cache_write=0) for each in (usage, missed))
            calls, total = calls + 1, total + usage
            usd += tariff.cost(usage, requests.tier)
            uncached_usd += tariff.cost(missed, requests.tier)
            dearest_usd = max(dearest_usd, requests.worst_case(call, habits))
            sample = sample or "\n\n".join(m["content"] for m in call.question.prompt.messages())
    return Quote(
        teacher=settings.model,
        calls=calls,
        usage=total,
        usd=usd,
        uncached_usd=uncached_usd,
        ceiling_usd=2 * usd + min(calls, settings.concurrency) * dearest_usd,
        spent_usd=ledger.spent_usd + ledger.reserved_usd,
        budget_usd=settings.budget_usd,
        measured_calls=tally.calls,
        sample_prompt=sample,
        provider=requests.provider,
        savings=requests.savings,
    )


def _usage(
    call: PaidCall, size: int, tokens_per_byte: float, output: int, cached: set[tuple[str, ...]]
) -> BilledTokens:
    """Adds the prefixes that the call writes to `cached`."""
    ends = list(accumulate(call.block_bytes, initial=size - sum(call.block_bytes)))[1:]
    read = marked = 0
    for index in call.breakpoints:
        prefix, tokens = call.blocks[: index + 1], round(ends[index] * tokens_per_byte)
        if tokens >= MIN_CACHED_TOKENS:
            read, marked = tokens if prefix in cached else read, tokens
            cached.add(prefix)
    return BilledTokens(round(size * tokens_per_byte), read, marked - read, output)
