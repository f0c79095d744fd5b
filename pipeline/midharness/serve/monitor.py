"""What the proxy did, for its log, /health and /metrics."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram

from midharness.judging.mechanisms.tournament import Selection
from midharness.judging.pairing import distinct_valid
from midharness.serve.protocols.interface import AgentRequest

log = logging.getLogger(__name__)

_COUNTS = {
    "steps": "Requests that were sampled several times.",
    "changed_steps": "Steps whose choice differs from the first sample.",
    "verifier_calls": "Calls to the verifier.",
    "failed_verifier_calls": "Calls to the verifier that gave no usable answer.",
    "generator_errors": "Requests that ended in an error of the generator.",
    "failed_samples": "Samples that a step went without, because their requests failed.",
    "cancelled": "Requests whose client left.",
    "steps_not_recorded": "Steps that could not be written to the recording.",
}
_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 60, 120, 300, 600)
_REMEMBERED_AGENTS = 1_024
# An agent may ask for a title first, and Terminus-2's summary takes three requests.
_EXCUSED_AT_FIRST, _EXCUSED_LATER = 1, 3


class _Standing(NamedTuple):
    excuses: int
    """How many more of an agent's requests in a row may go unverified without a warning."""
    cause: str = ""


class Monitor:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "midharness", "registry": self.registry}
        self._counts = {name: Counter(name, text, **ours) for name, text in _COUNTS.items()}
        self._fallbacks = Counter("fallbacks", "Steps left undecided.", ["cause"], **ours)
        self._passed = Counter("passed_through", "Requests not sampled.", ["cause"], **ours)
        self._seconds = Histogram("step_seconds", "The time of a step.", buckets=_SECONDS, **ours)
        self._agents: OrderedDict[tuple[str | None, int], _Standing] = OrderedDict()

    def count(self, name: str, amount: int = 1) -> None:
        self._counts[name].inc(amount)

    def step(
        self,
        request: AgentRequest,
        candidates: Sequence[str | None],
        selection: Selection,
        seconds: float,
    ) -> None:
        failures = [call.failure for call in selection.calls if call.failure]
        differs = candidates[selection.chosen] != candidates[0]
        self.count("steps")
        self.count("changed_steps", differs)
        self.count("verifier_calls", len(selection.calls))
        self.count("failed_verifier_calls", len(failures))
        self._seconds.observe(seconds)
        line = (
            f"Step{f' of {request.run!r}' if request.run else ''}: {len(candidates)} candidates, "
            f"{len(distinct_valid(candidates))} distinct, chose #{selection.chosen} "
            f"({'differs from' if differs else 'same as'} the first), {seconds:.2f} s."
        )
        if selection.fallback:
            self._fallbacks.labels(selection.fallback).inc()
            cause = f" The first failed call: {' '.join(failures[0].split())}" if failures else ""
            log.warning(
                "%s A step was not verified, and fell back: %s.%s", line, selection.fallback, cause
            )
        else:
            log.info("%s", line)
        self._follow(request, selection.fallback)

    def passed_through(self, request: AgentRequest, cause: str, *, is_a_step: bool) -> None:
        if cause not in _by_cause(self._passed):
            log.info("A request was passed through unverified: %s. /health counts these.", cause)
        self._passed.labels(cause).inc()
        self._follow(request, cause, is_excusable=not is_a_step)

    def generator_failed(self, error: Exception) -> None:
        self.count("generator_errors")
        log.warning("%s", " ".join(str(error).split()))

    def health(self) -> dict[str, Any]:
        fallbacks, passed = _by_cause(self._fallbacks), _by_cause(self._passed)
        causes = sorted({agent.cause for agent in self._agents.values() if agent.excuses < 0})
        return {
            "warning": " ".join(map(_warning, causes)) or None,
            **{name: sum(_by_cause(counter).values()) for name, counter in self._counts.items()},
            "fallbacks": sum(fallbacks.values()),
            "fallback_causes": fallbacks,
            "passed_through": sum(passed.values()),
            "passed_through_causes": passed,
        }

    def _follow(self, request: AgentRequest, cause: str | None, is_excusable: bool = True) -> None:
        """`cause` is why the request went unverified, if it did."""
        agent = request.run, hash(request.headers.get("user-agent"))
        before = self._agents.pop(agent, _Standing(_EXCUSED_AT_FIRST))
        if cause is None:
            self._agents[agent] = _Standing(_EXCUSED_LATER)
        else:
            self._agents[agent] = now = _Standing(before.excuses - 1 if is_excusable else -1, cause)
            if now.excuses < 0 <= before.excuses:
                log.warning("%s", _warning(cause))
        if len(self._agents) > _REMEMBERED_AGENTS:
            self._agents.popitem(last=False)


def _warning(cause: str) -> str:
    return f"An agent's steps are going unverified. The cause for its last request: {cause}."


def _by_cause(counter: Counter) -> dict[str, int]:
    samples = (sample for metric in counter.collect() for sample in metric.samples)
    return {s.labels.get("cause", ""): int(s.value) for s in samples if s.name.endswith("_total")}
