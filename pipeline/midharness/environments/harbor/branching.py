"""branch, on Harbor: every rollout is a trial that replays its state in a fresh environment."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from midharness.environments.harbor.dataset import TRIES
from midharness.environments.harbor.installation import HarborError
from midharness.environments.harbor.job import next_job
from midharness.environments.harbor.jobs import Jobs
from midharness.environments.harbor.plugin.midharness_harbor import BY_NAME_VARIABLE
from midharness.environments.harbor.replay import Reached, Replayer, Rollout, replaying
from midharness.environments.harbor.rollouts import RolloutTally
from midharness.environments.harbor.tasks import HarborTask
from midharness.environments.harbor.trials import Trial, ended_trials
from midharness.environments.interface import Fork
from midharness.judging.gold import BranchedState
from midharness.recipe.gold_settings import Gold
from midharness.store.folders import DataFolder
from midharness.store.journal import Journal
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts
from midharness.trajectories.records import Transcript


def roll_out(
    jobs: Jobs, folder: Path, forks: Sequence[Fork], gold: Gold
) -> tuple[list[BranchedState], Counts]:
    async def complete(brancher: _Brancher) -> list[BranchedState]:
        tasks = {task.task_id: task for task in await jobs.chosen_tasks()}
        plans, dropped = _plan(jobs.tasks.data, forks, tasks)
        return [*dropped, *await brancher.branch(plans)]

    with Journal(folder / "trials.jsonl", Reached) as journal:
        brancher = _Brancher(jobs.with_variable(BY_NAME_VARIABLE, "1"), gold, folder, journal)
        return asyncio.run(complete(brancher)), brancher.tally().counts


@dataclass(frozen=True)
class _Replays:
    fork: Fork
    rollouts: list[Rollout]
    """One for each candidate."""


def _plan(
    data: DataFolder, forks: Sequence[Fork], tasks: Mapping[str, HarborTask]
) -> tuple[list[_Replays], list[BranchedState]]:
    """And the states that cannot be replayed."""
    plans, dropped = [], []
    with RunTable(data.transcripts, Transcript) as transcripts:
        for fork in forks:
            task, transcript = tasks.get(fork.state.task_id), transcripts.get(fork.run_id)
            if task is None:
                dropped.append(fork.dropped("unknown_task", "collect.harbor has no such task."))
            elif transcript is None or fork.step not in transcript.turn_starts:
                cause = "its run has no transcript, as when the agent summarised its history."
                dropped.append(fork.dropped("no_transcript", cause))
            else:
                before = transcript.messages[: transcript.turn_starts[fork.step]]
                replies = [message for message in before if message["role"] == "assistant"]
                rollouts = [Rollout(task, fork.state, replies, c) for c in fork.commands]
                plans.append(_Replays(fork, rollouts))
    return plans, dropped


@dataclass(frozen=True)
class _Brancher:
    jobs: Jobs
    gold: Gold
    folder: Path
    journal: Journal[Reached]

    async def branch(self, plans: Sequence[_Replays]) -> list[BranchedState]:
        tally, alive = self.tally(), plans
        if any(tally.missing(plan.rollouts, self.gold.rollouts) for plan in plans):
            await self.jobs.check()
        # One rollout shows whether a state diverges or a candidate ends the task. Both save more.
        for wanted in 1, self.gold.rollouts:
            tally = await self._run_missing(alive, wanted)
            alive = [plan for plan in alive if not tally.missing(plan.rollouts, wanted)]
        return [self._outcome(plan, tally) for plan in plans]

    def tally(self) -> RolloutTally:
        return RolloutTally.read(self.folder, self.journal, self.gold.ignore)

    async def _run_missing(self, plans: Sequence[_Replays], wanted: int) -> RolloutTally:
        tally, interrupted = self.tally(), list[Trial]()
        for _ in range(TRIES):
            plans = [plan for plan in plans if plan.fork.state.state_id not in tally.hopeless]
            if not (due := [r for plan in plans for r in tally.missing(plan.rollouts, wanted)]):
                return tally
            job = await self._run(due)
            tally, interrupted = self.tally(), [t for t in ended_trials(job) if not t.finished]
        if interrupted and any(tally.missing(plan.rollouts, wanted) for plan in plans):
            raise HarborError(
                f"The generator's errors still interrupted {len(interrupted)} rollouts in their "
                f"last of {TRIES} tries. See exception.txt in {interrupted[0].folder}, fix the "
                "server, and run this again. Finished rollouts are kept."
            )
        return tally

    async def _run(self, rollouts: Sequence[Rollout]) -> Path:
        job = next_job(self.folder)
        replayer = Replayer(job, rollouts, self.journal, self.gold.ignore)
        async with replaying(self.jobs.generator, replayer) as url:
            await self.jobs.run([rollout.task for rollout in rollouts], job, url)
        return job

    def _outcome(self, plan: _Replays, tally: RolloutTally) -> BranchedState:
        fork, state = plan.fork, plan.fork.state
        if difference := tally.diverged.get(state.state_id):
            fix = "If that does not matter, add a pattern for it to gold.ignore."
            return fork.dropped("diverged", f"in the replay, {difference}. {fix}")
        if tally.missing(plan.rollouts, self.gold.rollouts):
            crash = tally.last_crash.get(state.task_id)
            see = crash.folder if crash else self.folder
            return fork.dropped("crashed", f"a rollout gave no reward. See {see}.")
        return fork.branched(
            filter(None, (tally.branch(r, self.gold.rollouts) for r in plan.rollouts))
        )
