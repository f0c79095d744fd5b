"""From finished trials and the proxy's record to attempts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from midharness.core.records import Run
from midharness.environments.harbor.dataset import DatasetRuns
from midharness.environments.interface import Attempt, AttemptedTask, Attempts, Tournament
from midharness.environments.task_labels import harbor_labels
from midharness.judging.calls import Usage
from midharness.trajectories.recorded.steps import RecordedStep, read_steps


def attempts_in(done: DatasetRuns, first_draw: int) -> Attempts:
    """`first_draw` is how many of a step's samples were drawn at once."""
    answered = defaultdict(list)
    for step in read_steps(done.record):
        answered[step.run].append(_tournament(step, first_draw))
    attempts = defaultdict(list)
    for trial, recording in zip(done.trials, done.recordings, strict=True):
        attempt = _attempt(recording.run, answered[trial.trial_id], trial.seconds)
        attempts[trial.task_id].append(attempt)
    tasks = [
        AttemptedTask(t.task_id, t.instruction, harbor_labels(t.metadata), attempts[t.task_id])
        for t in done.tasks
    ]
    return Attempts(tasks, [r.transcript for r in done.recordings if r.transcript], done.counts)


def _attempt(run: Run, answered: Sequence[Tournament], seconds: float | None) -> Attempt:
    """A harness may ask again or reject a reply, so not every answered request is a step."""
    steps = dict(_places(run, answered))
    placed = [
        found.model_copy(update={"run_id": run.run_id, "step": steps[number]})
        for number, found in enumerate(answered)
        if number in steps
    ]
    unused = [found for number, found in enumerate(answered) if number not in steps]
    return Attempt(run=run, tournaments=tuple(placed), unused=tuple(unused), seconds=seconds)


def _places(run: Run, answered: Sequence[Tournament]) -> Iterator[tuple[int, int]]:
    first = 0
    for place, step in enumerate(run.steps):
        later = islice(enumerate(answered), first, None)
        number = next((n for n, found in later if found.candidates == step.candidates), None)
        if number is not None:
            yield number, place
            first = number + 1


def _tournament(step: RecordedStep, first_draw: int) -> Tournament:
    outputs = [usage.output for usage in step.generator_usage if usage.output is not None]
    total = longest = None
    if len(outputs) == len(step.generator_usage):
        total, longest = sum(outputs), waited_tokens(outputs, step.sample_chars, first_draw)
    return Tournament(
        run_id="",
        step=0,
        candidates=step.candidates,
        chosen=step.chosen,
        fallback=step.fallback,
        calls=step.calls,
        generator_usage=Usage(input=step.generator_usage[0].input, output=total),
        longest_candidate=longest,
    )


def waited_tokens(outputs: Sequence[int], chars: Sequence[int], first_draw: int) -> int:
    """The longest sample of each draw, since a second draw starts when the first has ended."""
    places = slice(first_draw), slice(first_draw, None)
    draws = [chars[place] for place in places if chars[place]]
    if len(outputs) == len(chars):
        return sum(max(outputs[place], default=0) for place in places)
    # A server counts a call's samples together, so they are apportioned by their length.
    if len(outputs) == len(draws):
        return sum(round(n * max(draw) / sum(draw)) for n, draw in zip(outputs, draws, strict=True))
    return round(sum(outputs) * sum(map(max, draws)) / sum(chars))
