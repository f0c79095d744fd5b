"""One step through the proxy: sample N replies, choose one, record them all."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fastapi import Response

from midharness.judging.mechanisms.adaptive import sample_lazily
from midharness.judging.mechanisms.tournament import Selection, first_runnable
from midharness.llm.server import Body, usage_of
from midharness.recipe.specs import GeneratorSpec
from midharness.serve.generators import Upstream
from midharness.serve.recording import Recorder
from midharness.serve.wire import completion_response
from midharness.trajectories.actions import ActionFormat
from midharness.trajectories.recorded.steps import RecordedStep
from midharness.trajectories.requests import ActionRequest, NotAnAction, read_request
from midharness.verifier.choosing import Verifier
from midharness.verifier.outages import VERIFIER_CRASHED, VERIFIER_TIMED_OUT

log = logging.getLogger(__name__)

COUNTS = (
    "steps",
    "fallbacks",
    "verifier_calls",
    "failed_verifier_calls",
    "passed_through",
    "generator_errors",
    "cancelled",
    "steps_not_recorded",
)


class _Sample(NamedTuple):
    completion: Body
    choice: Body
    candidate: str | None


@dataclass
class Proxy:
    spec: GeneratorSpec
    generator: Upstream
    verifier: Verifier | None
    recorder: Recorder | None = None
    action_format: ActionFormat | None = None
    why: str = ""
    """The reason for serving this verifier."""
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(COUNTS, 0)))
    fallback_causes: Counter[str] = field(default_factory=Counter)

    @asynccontextmanager
    async def answer(self, body: Body, run: str | None) -> AsyncIterator[Response]:
        """The response stays readable inside the block."""
        body = {**body, "model": self.spec.name}
        request = self._action_request(body)
        if isinstance(request, ActionRequest) and body.get("n") in (None, 1):
            yield await self._step(request, body, run)
            return
        if not self.counts["passed_through"]:
            log.info("A request that asks for no action was passed through. /health counts these.")
        self.counts["passed_through"] += 1
        async with self.generator.relay(body) as response:
            yield response

    def _action_request(self, body: Body) -> ActionRequest | NotAnAction:
        choice = body.get("tool_choice")
        request = read_request(body["messages"], body.get("tools"), self.action_format, choice)
        if isinstance(request, NotAnAction) and self.spec.settings.action_format == "line":
            return read_request(body["messages"], action_format="line", tool_choice=choice)
        return request

    async def _step(self, request: ActionRequest, body: Body, run: str | None) -> Response:
        samples, completions = await self._sample(request, body)
        replies = [sample.choice["message"] for sample in samples]
        candidates = tuple(sample.candidate for sample in samples)
        selection = await self._choose(request, candidates)
        self._count(selection)
        if self.recorder:
            step = RecordedStep(
                run=run,
                action_format=request.action_format,
                tools=body["tools"] if request.rules.tools else None,
                messages=[message.model_dump(exclude_none=True) for message in request.chat],
                candidates=candidates,
                chosen=selection.chosen,
                reply=replies[selection.chosen],
                fallback=selection.fallback,
                calls=selection.calls,
                generator_usage=tuple(map(usage_of, completions)),
                sample_chars=tuple(len(json.dumps(reply, ensure_ascii=False)) for reply in replies),
            )
            self._record(self.recorder, step)
        completion, choice, _ = samples[selection.chosen]
        headers = {"X-Midharness-Chosen": str(selection.chosen)}
        if selection.fallback:
            headers["X-Midharness-Fallback"] = selection.fallback
        return completion_response(
            {**completion, "choices": [{**choice, "index": 0}]}, body, headers
        )

    async def _sample(self, request: ActionRequest, body: Body) -> tuple[list[_Sample], list[Body]]:
        """The samples, and the completions that hold them."""
        sampling, n = self._sampling(body, request.action_format), self.spec.settings.n
        completions: list[Body] = []

        def candidate(choice: Body) -> str | None:
            is_cut_off = choice.get("finish_reason") == "length"
            return None if is_cut_off else request.candidate(choice["message"])

        async def draw(start: int, count: int) -> list[_Sample]:
            # With the client's own seed again, the later samples would repeat the first.
            seed = {"seed": body["seed"] + start} if isinstance(body.get("seed"), int) else {}
            drawn = await self.generator.completions({**sampling, **seed}, count)
            completions.extend(drawn)
            return [_Sample(whole, c, candidate(c)) for whole in drawn for c in whole["choices"]]

        first = self.verifier.settings.first_draw(n) if self.verifier else n
        return await sample_lazily(draw, lambda sample: sample.candidate, n, first), completions

    def _sampling(self, body: Body, action_format: ActionFormat) -> Body:
        settings = self.spec.settings
        sampling = {k: v for k, v in body.items() if k not in ("stream", "stream_options")}
        # At temperature 0 every sample would be the same.
        if settings.n > 1 and not body.get("temperature"):
            sampling = {"top_p": settings.top_p, **sampling, "temperature": settings.temperature}
        return {"stop": ["\n"], **sampling} if action_format == "line" else sampling

    async def _choose(
        self, request: ActionRequest, candidates: tuple[str | None, ...]
    ) -> Selection:
        if self.verifier is None:
            return first_runnable(candidates)
        try:
            async with asyncio.timeout(self.verifier.settings.step_seconds):
                return await self.verifier.choose(request.state(), candidates, self.spec.seed)
        except TimeoutError:
            cause = VERIFIER_TIMED_OUT
        except Exception as error:  # Whatever befalls the verifier, the agent's run goes on.
            log.warning("The verifier failed: %r", error)
            cause = VERIFIER_CRASHED
        return replace(first_runnable(candidates), fallback=cause)

    def _count(self, selection: Selection) -> None:
        failures = [call.failure for call in selection.calls if call.failure]
        self.counts.update(
            steps=1, verifier_calls=len(selection.calls), failed_verifier_calls=len(failures)
        )
        if selection.fallback:
            self.counts["fallbacks"] += 1
            self.fallback_causes[selection.fallback] += 1
            cause = f" The first failed call: {failures[0]}" if failures else ""
            log.warning("A step was not verified: %s.%s", selection.fallback, cause)

    def _record(self, recorder: Recorder, step: RecordedStep) -> None:
        try:
            recorder.add(step)
        except OSError as error:
            self.counts["steps_not_recorded"] += 1
            log.error("A step was answered but not recorded: %s. Check the disk.", error)
