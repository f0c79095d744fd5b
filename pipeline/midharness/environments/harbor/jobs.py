"""An installed Harbor, ready to run one agent on one set of tasks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from midharness.core.progress import progress_bar
from midharness.environments.harbor.installation import Installation
from midharness.environments.harbor.job import run_job
from midharness.environments.harbor.job_config import job_config
from midharness.environments.harbor.prerequisites import (
    check_agent,
    check_environment,
    check_generator,
)
from midharness.environments.harbor.tasks import HarborTask, TaskChoice
from midharness.environments.trained import TrainedTasks
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import GeneratorSpec, TaskSet


@dataclass(frozen=True)
class Jobs:
    harbor: Installation
    settings: Harbor
    generator: GeneratorSpec
    tasks: TaskSet
    choice: TaskChoice

    def with_variable(self, name: str, value: str) -> Self:
        """For the plugin's agents."""
        variables = {**self.harbor.variables, name: value}
        return replace(self, harbor=replace(self.harbor, variables=variables))

    async def check(self) -> None:
        agent = check_agent(self.harbor, self.generator, self.settings)
        await asyncio.gather(self._check_services(), agent)

    async def chosen_tasks(self) -> list[HarborTask]:
        tasks = self.tasks
        chosen = await self.choice.draw(self.harbor)
        if tasks.purpose == "evaluate":
            trained = TrainedTasks.of(tasks.checkpoints, *tasks.seen_runs)
            trained.refuse((task.task_id, task.instruction) for task in chosen)
        return chosen

    async def run(
        self, trials: Sequence[HarborTask], job: Path, proxy_url: str, *, will_retry: bool = False
    ) -> None:
        with progress_bar("trials", len(trials)) as bar:
            await run_job(
                self.harbor,
                job_config(self.generator, self.settings, trials, job, proxy_url),
                share_variables=self.settings.share_variables,
                check_services=self._check_services,
                bar=bar,
                will_retry=will_retry,
            )

    async def _check_services(self) -> None:
        await check_generator(self.generator, self.settings)
        await check_environment(self.harbor, self.settings)
