"""Attempts at a Harbor dataset, by a real agent behind the proxy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from midharness.core.errors import RecipeError
from midharness.core.records import Run
from midharness.environments.harbor.dataset import run_dataset
from midharness.environments.harbor.tasks import HarborTask
from midharness.environments.interface import Attempt, AttemptedTask, Retry
from midharness.judging.calls import Usage
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.trajectories.recorded.steps import RecordedStep, read_steps
from midharness_eval.online.task_labels import harbor_labels
from midharness_eval.results import Tournament
from midharness_eval.trained import TrainedTasks


@dataclass(frozen=True)
class HarborArena:
    recipe: Recipe
    setting: OnlineSetting
    identity: object
    harbor: Harbor
    tasks: int

    def __call__(self, runs: int, retry: Retry | None = None) -> list[AttemptedTask]:
        done = run_dataset(
            self.recipe,
            self.harbor.model_copy(update={"verify": self.setting.verifier is not None}),
            tasks=self.tasks,
            runs=runs,
            # One folder for all settings, since it pins the version of each task.
            folder=self.recipe.data.eval_work / "harbor",
            vet=self._vet,
            identity=[self.identity, retry and retry.name],
            notes=retry.notes if retry else None,
        )
        answered = defaultdict(list)
        for step in read_steps(done.record):
            answered[step.run].append(_tournament(step))
        attempts = defaultdict(list)
        for trial, recording in zip(done.trials, done.recordings, strict=True):
            attempt = _attempt(recording.run, answered[trial.trial_id], trial.seconds)
            attempts[trial.task_id].append(attempt)
        return [
            AttemptedTask(t.task_id, t.instruction, harbor_labels(t.metadata), attempts[t.task_id])
            for t in done.tasks
        ]

    def _vet(self, tasks: Sequence[HarborTask]) -> None:
        TrainedTasks.of(self.recipe).refuse((task.task_id, task.instruction) for task in tasks)
        texts = {task.instruction for task in tasks} - {""}
        if self.setting.refine_rounds and len(texts) < len(tasks):
            raise RecipeError(
                "Some of these tasks have no instruction of their own, so Sequential Refine cannot "
                "hand each its summary. List them in eval.harbor.exclude."
            )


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


def _tournament(step: RecordedStep) -> Tournament:
    outputs = [usage.output for usage in step.generator_usage if usage.output is not None]
    total = longest = None
    if len(outputs) == len(step.generator_usage):
        total, chars = sum(outputs), step.sample_chars
        # A server counts a call's samples together, so they are apportioned by their length.
        one_each = len(outputs) == len(chars)
        longest = max(outputs) if one_each else round(total * max(chars) / sum(chars))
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
