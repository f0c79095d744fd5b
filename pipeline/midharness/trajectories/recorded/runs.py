"""The runs that can be rebuilt from the proxy's journal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from midharness.llm.model import Message
from midharness.trajectories.chat_message import CHAT
from midharness.trajectories.conversation import content_task_id, read_conversation
from midharness.trajectories.leaks import without_leak
from midharness.trajectories.recorded.chains import RequestChain, RequestChains
from midharness.trajectories.recorded.steps import (
    RecordedRequest,
    RecordedStep,
    as_history,
    read_steps,
    requests_of,
    same_action,
)
from midharness.trajectories.records import Recording


def read_recorded(folder: Path, *, one_run_a_name: bool = False) -> Iterator[Recording]:
    return recorded_runs(read_steps(folder), one_run_a_name=one_run_a_name)


def recorded_runs(
    steps: Iterable[RecordedStep], *, one_run_a_name: bool = False
) -> Iterator[Recording]:
    """A named run's id is its name, and further runs under that name are `name#2` and so on.

    Without a name, each history that none continues is a run.
    """
    unsorted: dict[str | None, RequestChain] = defaultdict(lambda: RequestChain({}))
    named: dict[str, RequestChains] = defaultdict(RequestChains)
    for request in requests_of(steps):
        name = request.answers[0].run or None
        (named[name] if name and not one_run_a_name else unsorted[name]).add(request)
    unnamed = unsorted.pop(None, RequestChain({})).requests
    for end in _ends(unnamed):
        found = _rebuild([end], unnamed)
        prefix = content_task_id(found.first_message)
        *earlier, run_id = (f"{prefix}__{id_[:12]}" for id_ in end.ids if id_ in unnamed)
        yield replace(found.described(run_id=run_id), earlier_ids=tuple(earlier))
    for name in [*unsorted, *named]:
        attempts = named[name].all if name in named else [unsorted[name]]
        for number, attempt in enumerate(attempts, start=1):
            found = _rebuild(_ends(attempt.requests), attempt.requests)
            yield found.described(run_id=name if number == 1 else f"{name}#{number}")


def _ends(requests: dict[str, RecordedRequest]) -> list[RecordedRequest]:
    continued = {id_ for request in requests.values() for id_ in request.ids[:-1]}
    return [request for id_, request in requests.items() if id_ not in continued]


def _rebuild(ends: Sequence[RecordedRequest], requests: dict[str, RecordedRequest]) -> Recording:
    """A run has several ends if its harness rewrote the history, as summarising does."""
    action_format = ends[0].answers[-1].action_format
    counts = Counter(histories_rewritten=len(ends) - 1)
    messages: list[Message] = []
    sampled: dict[int, RecordedStep] = {}
    seen: set[str] = set()
    for end in ends:
        history = [*end.messages, as_history(end.answers[-1].reply)]
        own = [n for n, id_ in enumerate(end.ids) if id_ in requests and id_ not in seen]
        seen.update(end.ids)
        start = own[0] if messages else 0
        turns = [n for n in range(start) if history[n]["role"] == "assistant"]
        if turns and same_action(history[turns[-1]], messages[-1], action_format):
            start = turns[-1] + 1  # The output of the last command before the rewrite.
        for n in own:
            request = requests[end.ids[n]]
            if used := request.answered_with(history[n]):
                sampled[len(messages) + n - start] = used[-1]
            counts["replies_not_used"] += len(request.answers) - bool(used)
        messages += history[start:]

    chat = CHAT.validate_python(messages)
    found = read_conversation(
        chat, source="proxy", action_format=action_format, tools=ends[0].tools
    )
    steps = list(found.run.steps)
    for index, place in found.transcript.turn_starts.items() if found.transcript else ():
        if step := sampled.get(place):
            steps[index] = steps[index].model_copy(update={"candidates": step.candidates})
    counts.update(found.counts, fallbacks=sum(bool(step.fallback) for step in sampled.values()))
    found = found.described(steps=tuple(map(without_leak, steps)))
    # The generator never saw a rewritten history in one piece.
    return replace(found, counts=counts, transcript=found.transcript if len(ends) == 1 else None)
