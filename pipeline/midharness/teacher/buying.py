"""The way in: get consent for a set of calls, then buy them by the recipe's transport."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from midharness.core.addresses import or_openai
from midharness.core.errors import MidharnessError
from midharness.core.progress import progress_bar
from midharness.llm.client import open_anthropic, open_client
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.apis import APIS
from midharness.teacher.calls import PaidCall
from midharness.teacher.estimate import Quote, estimate
from midharness.teacher.ledger import Ledger
from midharness.teacher.purchase import Purchase
from midharness.teacher.requests import Requests

log = logging.getLogger(__name__)

Confirm = Callable[[Quote], bool]


class NotApproved(MidharnessError):
    """A paid run has neither a budget nor a yes."""


def buy(
    first_calls: Callable[[], Iterator[PaidCall]],
    requests: Requests,
    ledger: Ledger[Any],
    confirm: Confirm | None,
) -> None:
    """Answers land in the ledger. A halt raises `ModelError` once those in flight are there too."""
    expected = estimate(first_calls(), requests, ledger)
    if not expected.calls:
        return
    limit_usd = _approved_limit(expected, confirm)

    async def send() -> None:
        from midharness.teacher.batch import BatchSender
        from midharness.teacher.live import Live

        buying = _purchase(requests, requests.api, ledger, limit_usd, expected.calls)
        async with buying as (client, purchase):
            if requests.api == "batch":
                await BatchSender(client, purchase, abandon_missing=False).send(first_calls)
            else:
                with ledger.room_for(min(requests.settings.concurrency, expected.calls)):
                    await Live(client, purchase).send(first_calls())

    asyncio.run(send())


def collect_batches(requests: Requests, ledger: Ledger[Any], *, abandon_missing: bool) -> None:
    """Open batches are paid for, so they are awaited before anything else is bought."""

    async def collect() -> None:
        from midharness.teacher.batch import BatchSender

        async with _purchase(requests, "batch", ledger, 0.0, len(ledger.open)) as (
            client,
            purchase,
        ):
            await BatchSender(client, purchase, abandon_missing=abandon_missing).collect()

    if ledger.open:
        asyncio.run(collect())


def _approved_limit(expected: Quote, confirm: Confirm | None) -> float:
    summary = (
        f"{expected.calls:,} calls to {expected.teacher} would cost about ${expected.usd:,.2f}"
    )
    if expected.budget_usd is not None:
        left = max(expected.budget_usd - expected.spent_usd, 0)
        level = logging.WARNING if expected.usd > left else logging.INFO
        log.log(level, "%s, and $%s of the budget is left.", summary, f"{left:,.2f}")
        return expected.budget_usd
    if expected.ceiling_usd and not (confirm and confirm(expected)):
        raise NotApproved(
            f"{summary}, and no budget is set, so nothing was bought. Set teacher.budget_usd, "
            "or run this in a terminal and answer yes."
        )
    return expected.spent_usd + expected.ceiling_usd


def teacher_client(settings: Teacher, api: str) -> Any:
    opener = open_anthropic if APIS[api].sdk == "anthropic" else open_client
    url = or_openai(settings.base_url)
    # The SDKs' own retries would repeat billing errors and batch submissions.
    return opener(url, settings.api_key_env, timeout=settings.timeout_seconds, max_retries=0)


@asynccontextmanager
async def _purchase(
    requests: Requests, api: str, ledger: Ledger[Any], limit_usd: float, calls: int
) -> AsyncIterator[tuple[Any, Purchase]]:
    settings = requests.settings
    async with teacher_client(settings, api) as client:
        with progress_bar(settings.model, calls) as bar:
            purchase = Purchase(ledger, requests, limit_usd, bar)
            yield client, purchase
    if purchase.halt:
        raise purchase.halt
