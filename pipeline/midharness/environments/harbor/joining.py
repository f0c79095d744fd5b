"""Joining the proxy's steps to Harbor's rewards, by trial id."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from midharness.core.records import Run, Step
from midharness.environments.harbor.trials import Trial
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.formats.harbor import read_trial
from midharness.trajectories.records import Recording

log = logging.getLogger(__name__)


def join(
    trials: Sequence[Trial], recorded: Iterable[Recording]
) -> tuple[list[Recording], Counter[str]]:
    """A run for each trial, however it ended, and counts of what did not match."""
    counts = Counter(records_without_results=0, trials_without_records=0)
    wanted = {trial.trial_id for trial in trials}
    records: dict[str, Recording] = {}
    for record in recorded:
        if record.run.run_id in wanted:
            records[record.run.run_id] = record
        else:
            counts["records_without_results"] += 1
    joined = []
    for trial in trials:
        own = _own_account(trial, counts)
        if (found := records.get(trial.trial_id)) is None:
            found = own
            counts["trials_without_records"] += 1
        steps = _with_unseen_output(found.run.steps, own.run.steps)
        counts.update(
            found.counts,
            observations_from_trajectories=sum(
                new is not old for new, old in zip(steps, found.run.steps, strict=True)
            ),
            unanswered_steps=sum(step.observation is None for step in steps),
        )
        joined.append(
            found.described(
                run_id=trial.folder.name,
                task_id=trial.task_id,
                reward=trial.reward,
                error=trial.error,
                steps=steps,
                source="harbor",
            )
        )
    return joined, counts


def _own_account(trial: Trial, counts: Counter[str]) -> Recording:
    try:
        return read_trial(trial.folder)
    except Unreadable as problem:
        log.warning("Could not read %s", problem)
        counts["unreadable_trajectories"] += 1
        return Recording(Run(run_id="", task_id="", task="", steps=()), None, Counter())


def _with_unseen_output(recorded: Sequence[Step], executed: Sequence[Step]) -> list[Step]:
    """The proxy sees output only in the next request: never the last, nor one before a summary."""
    steps = list(recorded)
    chosen, run = ([step.command for step in side] for side in (recorded, executed))
    for ours, theirs, size in SequenceMatcher(
        a=chosen, b=run, autojunk=False
    ).get_matching_blocks():
        for place, step in enumerate(executed[theirs : theirs + size], start=ours):
            if steps[place].observation is None and step.observation is not None:
                steps[place] = steps[place].model_copy(update={"observation": step.observation})
    return steps
