"""One step through the proxy: sample N replies, choose one, record them all."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from midharness.core.errors import ModelError
from midharness.judging.calls import Usage
from midharness.judging.mechanisms.adaptive import sample_lazily
from midharness.judging.mechanisms.tournament import Selection, first_runnable
from midharness.judging.pairing import distinct_valid
from midharness.llm.server import Body
from midharness.recipe.specs import GeneratorSpec
from midharness.serve.monitor import Monitor
from midharness.serve.protocols.interface import MALFORMED, AgentRequest, Drawn
from midharness.serve.recording import Recorder
from midharness.serve.upstream import Upstream, unreadable
from midharness.serve.wire import AgentReply
from midharness.trajectories.action_text import is_final_answer
from midharness.trajectories.actions import ActionFormat
from midharness.trajectories.recorded.steps import RecordedStep
from midharness.trajectories.requests import ActionRequest, NotAnAction, read_request
from midharness.verifier.choosing import Verifier
from midharness.verifier.outages import VERIFIER_CRASHED, VERIFIER_TIMED_OUT

log = logging.getLogger(__name__)

T = TypeVar("T")

LARGE_REQUEST_BYTES = 100_000


class AskedStep(NamedTuple):
    """A request that asks for an action."""

    request: AgentRequest
    action: ActionRequest
    tools: Any


class _Sample(NamedTuple):
    drawn: Drawn
    candidate: str | None


async def without_stalling(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Work on a large request goes to a thread, so that other clients are served meanwhile."""
    if size > LARGE_REQUEST_BYTES:
        return await asyncio.to_thread(work, *arguments)
    return work(*arguments)


def _is_stray_answer(candidates: tuple[str | None, ...]) -> bool:
    """Among broken calls, a lone text would end the run, where the agent would try again."""
    valid = [candidate for candidate in candidates if candidate is not None]
    is_few = candidates[0] is None and 0 < 2 * len(valid) < len(candidates)
    return is_few and all(map(is_final_answer, valid))


@dataclass
class Proxy:
    spec: GeneratorSpec
    generator: Upstream
    verifier: Verifier | None
    recorder: Recorder | None = None
    action_format: ActionFormat | None = None
    why: str = ""
    """The reason for serving this verifier."""
    monitor: Monitor = field(default_factory=Monitor)

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.spec.settings.concurrency)

    async def read(self, request: AgentRequest) -> AskedStep | None:
        """None for a request that is to be passed through."""
        found: AskedStep | str
        try:
            if obstacle := request.obstacle():
                found = obstacle
            else:
                found = await without_stalling(request.size, self._read, request)
        except MALFORMED:
            obstacle, found = None, "its messages or tools are unreadable"
        if isinstance(found, AskedStep):
            return found
        is_a_step = bool(obstacle and request.body.get("tools"))
        self.monitor.passed_through(request, found, is_a_step=is_a_step)
        return None

    @asynccontextmanager
    async def answer(
        self, request: AgentRequest, step: AskedStep | None
    ) -> AsyncIterator[AgentReply]:
        """The reply stays readable inside the block."""
        async with self._slots:
            if step:
                yield await self._take(step)
            else:
                async with self.generator.relay(request, self.monitor.generator_failed) as content:
                    yield AgentReply(content)

    def _read(self, request: AgentRequest) -> AskedStep | str:
        messages, tools, choice = request.conversation()
        action = read_request(messages, tools, self.action_format, choice)
        if isinstance(action, NotAnAction) and self.spec.settings.action_format == "line":
            action = read_request(messages, action_format="line", tool_choice=choice)
        return (
            action.cause if isinstance(action, NotAnAction) else AskedStep(request, action, tools)
        )

    async def _take(self, step: AskedStep) -> AgentReply:
        start = time.monotonic()
        samples, usage = await self._sample(step)
        candidates = tuple(sample.candidate for sample in samples)
        selection = await self._choose(step, candidates)
        if self.recorder:
            size = step.request.size
            await without_stalling(
                size, self._record, self.recorder, step, samples, usage, selection
            )
        self.monitor.step(step.request, candidates, selection, time.monotonic() - start)
        headers = {"X-Midharness-Chosen": str(selection.chosen)}
        if selection.fallback:
            headers["X-Midharness-Fallback"] = selection.fallback
        return AgentReply(samples[selection.chosen].drawn.answer, headers)

    async def _sample(self, step: AskedStep) -> tuple[list[_Sample], list[Usage]]:
        """The samples that came, and the tokens of each call. Without any, the step fails."""
        request, body, n = step.request, self._sampling(step), self.spec.settings.n
        usage: list[Usage] = []
        errors: list[ModelError] = []

        def samples_in(answer: Body | ModelError) -> list[Drawn]:
            if not isinstance(answer, ModelError):
                try:
                    found = request.samples(answer)
                    usage.append(request.usage(answer))
                    return found
                except MALFORMED:
                    answer = unreadable(request)
            errors.append(answer)
            return []

        async def draw(start: int, count: int) -> list[_Sample]:
            # With the client's own seed again, the later samples would repeat the first.
            seed = {"seed": body["seed"] + start} if isinstance(body.get("seed"), int) else {}
            answers = await self.generator.draw(request, {**body, **seed}, count)
            drawn = [sample for answer in answers for sample in samples_in(answer)]
            if not usage:
                raise errors[0]
            if missing := max(count - len(drawn), 0):
                self.monitor.count("failed_samples", missing)
                log.warning("A step goes on without %d samples. %s", missing, errors[-1])
            candidate = step.action.candidate
            return [_Sample(d, candidate(d.message) if d.finished else None) for d in drawn]

        first = self.verifier.settings.first_draw(n) if self.verifier else n
        return await sample_lazily(draw, lambda sample: sample.candidate, n, first), usage

    def _sampling(self, step: AskedStep) -> Body:
        request, settings = step.request, self.spec.settings
        body = {k: v for k, v in request.body.items() if k not in ("stream", "stream_options")}
        # At temperature 0 every sample would be the same.
        if settings.n > 1 and not body.get("temperature"):
            body |= request.variety(settings)
        return request.one_line() | body if step.action.action_format == "line" else body

    async def _choose(self, step: AskedStep, candidates: tuple[str | None, ...]) -> Selection:
        verifier, size = self.verifier, step.request.size
        if _is_stray_answer(candidates):
            return Selection(0, {}, "only a few samples are valid, and they end the turn")
        if verifier is None or len(distinct_valid(candidates)) < 2:
            return first_runnable(candidates)
        try:
            async with asyncio.timeout(verifier.settings.step_seconds):
                state = await without_stalling(size, step.action.state)
                if size > LARGE_REQUEST_BYTES and verifier.settings.mechanism != "first-runnable":
                    # A renderer keeps the last state that it masked, so this step gets its own.
                    verifier = replace(verifier, renderer=copy(verifier.renderer))
                    await asyncio.to_thread(verifier.renderer.context, state)
                return await verifier.choose(state, candidates, self.spec.seed)
        except TimeoutError:
            cause = VERIFIER_TIMED_OUT
        except Exception as error:  # Whatever befalls the verifier, the agent's run goes on.
            log.warning("The verifier failed: %r", error)
            cause = VERIFIER_CRASHED
        return replace(first_runnable(candidates), fallback=cause)

    def _record(
        self,
        recorder: Recorder,
        step: AskedStep,
        samples: list[_Sample],
        usage: list[Usage],
        selection: Selection,
    ) -> None:
        replies = [sample.drawn.message for sample in samples]
        recorded = RecordedStep(
            run=step.request.run,
            action_format=step.action.action_format,
            tools=step.tools if step.action.rules.tools else None,
            messages=[message.model_dump(exclude_none=True) for message in step.action.chat],
            candidates=tuple(sample.candidate for sample in samples),
            chosen=selection.chosen,
            reply=replies[selection.chosen],
            fallback=selection.fallback,
            calls=selection.calls,
            generator_usage=tuple(usage),
            sample_chars=tuple(len(json.dumps(reply, ensure_ascii=False)) for reply in replies),
        )
        try:
            recorder.add(recorded)
        except OSError as error:
            self.monitor.count("steps_not_recorded")
            log.error("A step was answered but not recorded: %s. Check the disk.", error)
