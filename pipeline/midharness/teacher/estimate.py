"""What a set of calls will cost, before any is sent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from midharness.judging.prompts import Prompt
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


class CallSize(NamedTuple):
    input_bytes: int
    most_tokens: int
    prefixes: tuple[tuple[int, bool], ...]
    """For each breakpoint: the bytes before it, and whether an earlier call cached them."""


class Sizes(NamedTuple):
    """All that an estimate needs of a first call and its followers."""

    first_prompt: Prompt
    calls: list[CallSize]


def sizes_of(first: PaidCall, requests: Requests) -> Sizes:
    cached: set[tuple[str, ...]] = set()
    calls = []
    for call in in_order([first]):
        size = requests.input_bytes(call)
        ends = list(accumulate(call.block_bytes, initial=size - sum(call.block_bytes)))[1:]
        marked = {call.blocks[: index + 1]: ends[index] for index in call.breakpoints}
        prefixes = tuple([(end, prefix in cached) for prefix, end in marked.items()])
        cached.update(marked)
        calls.append(CallSize(size, requests.most_tokens(call), prefixes))
    return Sizes(first.question.prompt, calls)


def estimate(first_calls: Iterable[PaidCall], requests: Requests, ledger: Ledger[Any]) -> Quote:
    return estimate_from((sizes_of(first, requests) for first in first_calls), requests, ledger)


def estimate_from(sizes: Iterable[Sizes], requests: Requests, ledger: Ledger[Any]) -> Quote:
    settings, tariff = requests.settings, requests.tariff
    assumed = LISTWISE_OUTPUT_TOKENS if requests.purpose == "listwise" else OUTPUT_TOKENS
    tokens_per_byte, output = 1 / BYTES_PER_TOKEN, min(assumed, settings.max_output_tokens)
    tally = ledger.tallies[requests.purpose, settings.model, requests.effort]
    if tally.calls:
        tokens_per_byte = tally.usage.input / tally.input_bytes
        output = round(tally.usage.output / tally.calls)
    habits = ledger.sources[requests.address].habits[settings.model]
    calls, total, sample = 0, BilledTokens(), ""
    usd, uncached_usd, most_tokens = 0.0, 0.0, 0
    tier, pays_to_write = requests.tier, requests.uses_breakpoints
    for first_prompt, group in sizes:
        sample = sample or "\n\n".join(message["content"] for message in first_prompt.messages())
        for call in group:
            tokens = round(call.input_bytes * tokens_per_byte)
            read, marked = _cached_tokens(call, tokens_per_byte)
            # An automatic cache is written for nothing.
            usage = BilledTokens(tokens, read, marked - read if pays_to_write else 0, output)
            missed = BilledTokens(tokens, 0, marked if pays_to_write else 0, output)
            calls, total = calls + 1, total + usage
            usd += tariff.cost(usage, tier)
            uncached_usd += tariff.cost(missed, tier)
            most_tokens = max(most_tokens, call.most_tokens)
    dearest_usd = habits.worst_case(tariff, most_tokens, settings.max_output_tokens, tier)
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


def _cached_tokens(call: CallSize, tokens_per_byte: float) -> tuple[int, int]:
    """How many are read from the cache, and how many are in it afterwards."""
    read = marked = 0
    for end, is_cached in call.prefixes:
        if (tokens := round(end * tokens_per_byte)) >= MIN_CACHED_TOKENS:
            read, marked = tokens if is_cached else read, tokens
    return read, marked
