"""Running a dataset's tasks through the proxy, from wherever the last try stopped."""

import asyncio
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from midharness.core.errors import RecipeError
from midharness.environments.harbor.installation import HarborError
from midharness.environments.harbor.job import next_job
from midharness.environments.harbor.jobs import Jobs
from midharness.environments.harbor.joining import join
from midharness.environments.harbor.plugin.midharness_harbor import NOTES_VARIABLE
from midharness.environments.harbor.tasks import HarborTask
from midharness.environments.harbor.trial_folder import note_generator
from midharness.environments.harbor.trials import Trial, ended_trials
from midharness.environments.interface import Player
from midharness.recipe.specs import VerifierSpec
from midharness.serve.server import running_proxy
from midharness.store.files import exclusive, write_text
from midharness.trajectories.recorded.runs import read_recorded
from midharness.trajectories.recorded.steps import read_steps
from midharness.trajectories.records import Recording
from midharness.verifier.outages import verifier_outage

log = logging.getLogger(__name__)

# How often a trial is started when its environment fails, or a working generator interrupts it.
TRIES = 3


@dataclass(frozen=True)
class DatasetRuns:
    tasks: list[HarborTask]
    recordings: list[Recording]
    """Every run of every task, crashed ones included."""
    counts: Counter[str]
    trials: list[Trial]
    """In the order of `recordings`."""
    record: Path
    """The proxy's journal folder, in which a run's key is its trial's id."""


def run_dataset(
    jobs: Jobs, player: Player, work: Path, runs: int, notes: Mapping[str, str] | None
) -> DatasetRuns:
    """`notes` go before each task's instruction, by which they are keyed."""
    if notes is not None:
        write_text(work / "notes.json", json.dumps(notes))
        jobs = jobs.with_variable(NOTES_VARIABLE, str(work / "notes.json"))
    runner = _Runner(jobs, player.verifier, work, runs)

    async def complete() -> list[HarborTask]:
        runner.note_outages()
        # Finished trials are read without a generator or a container engine.
        if not jobs.choice.path.exists() or runner.missing(await jobs.chosen_tasks()):
            await jobs.check()
        chosen = await jobs.chosen_tasks()
        note_generator(jobs.generator, work)
        await runner.run_missing(chosen)
        return chosen

    with exclusive(work):
        chosen = asyncio.run(complete())
        trials = runner.finished(chosen)
        recordings, counts = join(trials, read_recorded(runner.record, one_run_a_name=True))
        if counts["trials_without_records"] == len(trials):
            _refuse_false_starts(trials)
        counts["trials_left_out"] = len(list(work.glob("job-*/*/"))) - len(trials)
        counts["trials_retried"] = sum(t.deserves_retry and not t.finished for t in runner.ended())
    counts["runs_without_reward"] = _name_ungraded(trials, work)
    counts["security_tasks_left_out"] = jobs.choice.count_left_out()
    return DatasetRuns(chosen, recordings, counts, trials, runner.record)


def _name_ungraded(trials: Sequence[Trial], work: Path) -> int:
    by_error = defaultdict(list)
    for trial in trials:
        if trial.reward is None:
            by_error[trial.error or "no error"].append(trial.folder.name)
    for error, names in by_error.items():
        message = "Trials in %s that ended with %s and no reward count as failures: %s"
        log.warning(message, work, error, ", ".join(names))
    return sum(map(len, by_error.values()))


def _refuse_false_starts(trials: Sequence[Trial]) -> None:
    """When no agent ever took a step, the fault is the machine's, so every trial is due again."""
    for trial in trials:
        trial.doubt_crash()
    raise HarborError(
        f"None of the {len(trials)} trials got as far as a first step, so none is stored. The "
        f"first ended with {trials[0].error or 'no error'}: see {trials[0].folder}. Fix the cause, "
        "then run this again."
    )


@dataclass(frozen=True)
class _Runner:
    """Each start is a new job of the missing trials.

    Harbor's own resuming needs an unchanged configuration, port included, and keeps the trials
    that an outage killed.
    """

    jobs: Jobs
    verifier: VerifierSpec | None
    folder: Path
    runs: int
    unverified: dict[str | None, str] = field(default_factory=dict)
    """By trial id, the verifier's outage that it met. Such a trial is due again."""

    @property
    def record(self) -> Path:
        return self.folder / "proxy"

    def ended(self) -> list[Trial]:
        return [trial for job in sorted(self.folder.glob("job-*/")) for trial in ended_trials(job)]

    def finished(self, tasks: Sequence[HarborTask]) -> list[Trial]:
        by_task: dict[str, list[Trial]] = {task.task_id: [] for task in tasks}
        for trial in self.ended():
            is_done = trial.finished and trial.trial_id not in self.unverified
            if is_done and trial.task_id in by_task:
                by_task[trial.task_id].append(trial)
        return [trial for trials in by_task.values() for trial in trials[: self.runs]]

    def missing(self, tasks: Sequence[HarborTask]) -> list[HarborTask]:
        """A task for each trial to come, first runs first."""
        done = Counter(trial.task_id for trial in self.finished(tasks))
        return [task for run in range(self.runs) for task in tasks if done[task.task_id] <= run]

    async def run_missing(self, tasks: Sequence[HarborTask]) -> None:
        outages: list[str] = []
        for tries_left in reversed(range(TRIES)):
            if missing := self.missing(tasks):
                await self._run(missing, will_retry=tries_left > 0)
                outages = self.note_outages()
                if len(outages) >= len(missing):
                    break
        if missing := self.missing(tasks):
            if outages:
                raise HarborError(
                    f"The verifier was out during {len(outages)} trials, so they do not count. "
                    f"Fix the cause, then run this again. The first: {outages[0]}"
                )
            raise HarborError(
                f"The generator's errors interrupted {len(missing)} trials {TRIES} times, among "
                f"them {missing[0].task_id}'s. See exception.txt in their folders under "
                f"{self.folder}, then fix the server or exclude the task, and run this again."
            )

    def note_outages(self) -> list[str]:
        """Returns the causes that are new, one for each trial."""
        known = len(self.unverified)
        for step in read_steps(self.record) if self.verifier else ():
            if cause := verifier_outage(step.calls, step.fallback):
                self.unverified.setdefault(step.run, cause)
        return list(self.unverified.values())[known:]

    async def _run(self, trials: Sequence[HarborTask], *, will_retry: bool) -> None:
        is_frontier = self.verifier and self.verifier.settings.kind == "frontier"
        withheld = sorted({task.task_id for task in trials if task.is_security})
        if is_frontier and withheld and self.jobs.tasks.security == "withheld":
            raise RecipeError(
                f"The frontier verifier is hosted, and {len(withheld)} of these tasks are of the "
                f"security domain, such as {withheld[0]}. Exclude them, or set security_tasks to "
                "true if the provider allows them."
            )
        async with running_proxy(self.jobs.generator, self.verifier, record=self.record) as url:
            await self.jobs.run(trials, next_job(self.folder), url, will_retry=will_retry)
