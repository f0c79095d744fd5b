"""branch, on Harbor: every rollout is a trial that replays its state in a fresh environment."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.progress import progress_bar
from midharness.environments.harbor.collect import jobs_folder
from midharness.environments.harbor.dataset import TRIES
from midharness.environments.harbor.installation import HarborError, Installation, find_harbor
from midharness.environments.harbor.job import next_job, run_job
from midharness.environments.harbor.job_config import job_config
from midharness.environments.harbor.plugin.midharness_harbor import BY_NAME_VARIABLE
from midharness.environments.harbor.prerequisites import check_agent, check_services
from midharness.environments.harbor.replay import Reached, Replayer, Rollout, replaying
from midharness.environments.harbor.rollouts import RolloutTally
from midharness.environments.harbor.shaping import trial_settings
from midharness.environments.harbor.tasks import HarborTask, choose_tasks
from midharness.environments.harbor.trials import Trial, ended_trials
from midharness.judging.gold import BranchedState
from midharness.recipe.gold_settings import Gold
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.stages.branch import Fork
from midharness.store.journal import Journal
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts
from midharness.trajectories.records import Transcript


def roll_out_with_harbor(
    recipe: Recipe, forks: Sequence[Fork]
) -> tuple[list[BranchedState], Counts]:
    size, gold = recipe.collect, recipe.gold or Gold()
    if size is None or size.harbor is None:
        raise RecipeError("The recipe has no collect.harbor section. See docs/gold.md.")
    settings = size.harbor.model_copy(update={"verify": False})
    harbor = find_harbor(recipe, settings)
    harbor = replace(harbor, variables={**harbor.variables, BY_NAME_VARIABLE: "1"})
    folder = recipe.data.gold.trials.resolve() / digest(trial_settings(recipe, settings))[:8]

    async def complete(brancher: _Brancher) -> list[BranchedState]:
        tasks = await choose_tasks(harbor, settings, size.tasks, recipe.seed, jobs_folder(recipe))
        plans, dropped = _plan(recipe, forks, {task.task_id: task for task in tasks})
        return [*dropped, *await brancher.branch(plans)]

    with Journal(folder / "trials.jsonl", Reached) as journal:
        brancher = _Brancher(recipe, gold, settings, harbor, folder, journal)
        return asyncio.run(complete(brancher)), brancher.tally().counts


@dataclass(frozen=True)
class _Plan:
    fork: Fork
    rollouts: list[Rollout]
    """One for each candidate."""


def _plan(
    recipe: Recipe, forks: Sequence[Fork], tasks: Mapping[str, HarborTask]
) -> tuple[list[_Plan], list[BranchedState]]:
    """And the states that cannot be replayed."""
    plans, dropped = [], []
    with RunTable(recipe.data.transcripts, Transcript) as transcripts:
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
                plans.append(_Plan(fork, rollouts))
    return plans, dropped


@dataclass(frozen=True)
class _Brancher:
    recipe: Recipe
    gold: Gold
    settings: Harbor
    harbor: Installation
    folder: Path
    journal: Journal[Reached]

    async def branch(self, plans: Sequence[_Plan]) -> list[BranchedState]:
        tally, alive = self.tally(), plans
        if any(tally.missing(plan.rollouts, self.gold.rollouts) for plan in plans):
            await asyncio.gather(
                check_services(self.harbor, self.recipe, self.settings),
                check_agent(self.harbor, self.recipe, self.settings),
            )
        # One rollout shows whether a state diverges or a candidate ends the task. Both save more.
        for wanted in 1, self.gold.rollouts:
            tally = await self._run_missing(alive, wanted)
            alive = [plan for plan in alive if not tally.missing(plan.rollouts, wanted)]
        return [self._outcome(plan, tally) for plan in plans]

    def tally(self) -> RolloutTally:
        return RolloutTally.read(self.folder, self.journal, self.gold.ignore)

    async def _run_missing(self, plans: Sequence[_Plan], wanted: int) -> RolloutTally:
        tally, interrupted = self.tally(), list[Trial]()
        for _ in range(TRIES):
            if not (
                due := [
                    rollout for plan in plans for rollout in tally.missing(plan.rollouts, wanted)
                ]
            ):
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
        job, tasks = next_job(self.folder), [rollout.task for rollout in rollouts]
        async with replaying(
            self.recipe, Replayer(job, rollouts, self.journal, self.gold.ignore)
        ) as url:
            with progress_bar("rollouts", len(rollouts)) as bar:
                await run_job(
                    self.harbor,
                    job_config(self.recipe, self.settings, tasks, job, url),
                    share_variables=self.settings.share_variables,
                    check_services=partial(check_services, self.harbor, self.recipe, self.settings),
                    bar=bar,
                )
        return job

    def _outcome(self, plan: _Plan, tally: RolloutTally) -> BranchedState:
        fork, state = plan.fork, plan.fork.state
        if difference := tally.diverged.get(state.state_id):
            fix = "If that does not matter, add a pattern for it to gold.ignore."
            return fork.dropped("diverged", f"in the replay, {difference}. {fix}")
        if tally.missing(plan.rollouts, self.gold.rollouts):
            crash = tally.last_crash.get(state.task_id)
            see = crash.folder if crash else self.folder
            return fork.dropped("crashed", f"a rollout gave no reward in {TRIES} tries. See {see}.")
        return fork.branched(
            filter(None, (tally.branch(r, self.gold.rollouts) for r in plan.rollouts))
        )
