"""A hosted model as the verifier, paid from the teacher's ledger and budget."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from midharness.core.errors import ModelError, RecipeError
from midharness.judging.calls import Usage
from midharness.judging.prompts import Prompt
from midharness.judging.verdicts import InvalidReply
from midharness.llm.model import Message, PromptTooLong, Request, Sample, VerifierModel
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.buying import teacher_client
from midharness.teacher.calls import PaidCall, Question
from midharness.teacher.entries import VERIFYING
from midharness.teacher.ledger import Ledger, open_ledger
from midharness.teacher.live import Live
from midharness.teacher.purchase import Purchase
from midharness.teacher.replies import Reply, Unusable
from midharness.teacher.requests import Requests

log = logging.getLogger(__name__)

# An agent is waiting.
MAX_RETRY_SECONDS = 5.0


@asynccontextmanager
async def open_frontier(settings: Teacher, ledger: Path) -> AsyncIterator[VerifierModel]:
    """The only writer of `ledger` while it is open."""
    usual_tier = "default" if Requests(settings, VERIFYING, {}).abilities.flex else None
    prompt_replies = {
        "api": None if settings.api == "batch" else settings.api,
        "service_tier": settings.service_tier or usual_tier,
        "retry_seconds": min(settings.retry_seconds, MAX_RETRY_SECONDS),
        # Each mechanism has its own form of answer.
        "structured_output": False,
    }
    requests = Requests(settings.model_copy(update=prompt_replies), VERIFYING, {})
    if requests.tariff.worst_case(1, 1, "default") and settings.budget_usd is None:
        raise RecipeError(
            f"The frontier verifier {settings.model} is paid for by the call, and no budget is "
            f"set. Set teacher.budget_usd, which covers all calls in {ledger}."
        )
    book: Ledger[None]
    async with teacher_client(requests.settings, requests.api) as client:
        with open_ledger(ledger, None) as book, book.room_for(settings.concurrency):
            purchase = Purchase(book, requests, settings.budget_usd or 0.0)
            model = _Frontier(Live(client, purchase, outlasts_outages=True), purchase)
            try:
                yield model
            finally:
                await model.close()


@dataclass(frozen=True)
class _Conversation(Prompt):
    given: Sequence[Message] = ()

    def messages(self) -> list[dict[str, str]]:
        return list(self.given)


class _Frontier:
    def __init__(self, live: Live, purchase: Purchase) -> None:
        self._live, self._purchase = live, purchase
        self._slots = asyncio.Semaphore(purchase.requests.settings.concurrency)
        self._running: set[asyncio.Task[Any]] = set()
        self._told_of_halt = False

    async def sample(self, request: Request) -> list[Sample]:
        """No answer is reused, so every sample is a call of its own."""
        # Reasoning models refuse any temperature, and 1 is what servers take by default.
        temperature = None if request.temperature == 1 else request.temperature
        usual = self._purchase.requests
        own = {"max_output_tokens": request.max_tokens, "temperature": temperature}
        requests = replace(usual, settings=usual.settings.model_copy(update=own))
        prompt = _Conversation("", (), "", request.messages)
        question = Question(requests.key(prompt), "a verifier's question", prompt)
        call = PaidCall(
            question, tuple(json.dumps(m, ensure_ascii=False) for m in request.messages)
        )
        replies = await asyncio.gather(*(self._ask(call, requests) for _ in range(request.n)))
        return [self._sample(reply) for reply in replies]

    async def decide(self, request: Request) -> tuple[float, Usage]:
        """From the letter that it writes, since hosted models give no log-probabilities."""
        (sample,) = await self.sample(request)
        letter = str(sample.message["content"]).strip(" \n*`.").upper()
        if letter not in ("A", "B"):
            raise InvalidReply("the reply is neither A nor B")
        return float(letter == "A"), sample.usage

    async def likeliest(self, request: Request) -> dict[str, float]:
        raise ModelError("A frontier verifier gives no log-probabilities.")

    async def close(self) -> None:
        self._live.stop_sending()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _ask(self, call: PaidCall, requests: Requests) -> Reply | None:
        """A caller that gives up sends nothing more, but what is in flight reaches the ledger."""
        given_up = asyncio.Event()

        async def ask() -> Reply | None:
            async with self._slots:
                try:
                    return await self._live.ask(call, requests, given_up)
                except OSError as error:
                    self._purchase.stop(f"The ledger cannot be written ({error})", "Make room")
                    self._live.stop_sending()
                    return None

        task = asyncio.create_task(ask())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        finally:
            given_up.set()

    def _sample(self, reply: Reply | None) -> Sample:
        if reply is None or not isinstance(reply.meaning, str | Unusable):
            raise self._failure(reply)
        meaning, used = reply.meaning, reply.usage
        if isinstance(meaning, Unusable) and meaning.cause == "prompt_too_long":
            raise PromptTooLong(meaning.detail)
        cause = meaning.cause if isinstance(meaning, Unusable) else None
        return Sample(
            message={"role": "assistant", "content": "" if cause else meaning},
            finished=cause != "max_output_tokens",
            usage=Usage(input=used.input, output=used.output) if used else Usage(),
        )

    def _failure(self, reply: Reply | None) -> ModelError:
        if halt := self._purchase.halt:
            if not self._told_of_halt:
                self._told_of_halt = True
                log.error("The frontier verifier has stopped. %s", halt)
            # A new one each time, because an exception keeps every traceback that it is given.
            return ModelError(str(halt))
        detail = getattr(reply and reply.meaning, "detail", "it is closing")
        return ModelError(f"The frontier verifier gave no answer ({detail}).")
