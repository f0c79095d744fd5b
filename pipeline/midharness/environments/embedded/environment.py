"""The bundled tasks, in the embedded shell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from midharness.core.ids import digest
from midharness.core.readiness import Check
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import task_of, try_candidates, with_base_agent
from midharness.environments.embedded.drawing import draw_tasks, families_in
from midharness.environments.embedded.families import TASKS_VERSION
from midharness.environments.embedded.tasks import Task
from midharness.environments.interface import Attempts, Fork, Player, Retry
from midharness.environments.trained import TrainedTasks, collected_texts
from midharness.judging.gold import BranchedState
from midharness.llm.sources import sampling_identity, source_number
from midharness.recipe.gold_settings import Gold
from midharness.recipe.specs import GeneratorSpec, TaskSet
from midharness.store.folders import DataFolder
from midharness.store.stage import Counts
from midharness.verifier.identity import verifier_identity


@dataclass(frozen=True)
class EmbeddedEnvironment:
    tasks: TaskSet
    shows_transcripts = False

    @staticmethod
    def takes(tasks: TaskSet) -> bool:
        return True

    def require_chooser(self, chooser: str) -> None:
        """It has them all."""

    def collection(self, player: Player, runs: int) -> dict[str, object]:
        tasks = self.tasks
        return {
            **self._collector(player),
            "collect": {"tasks": tasks.count, "runs": runs, "families": tasks.families},
            "unseen_families": sorted(tasks.unseen_families) or None,
        }

    def selection(self) -> dict[str, object]:
        return {"drawn": digest([task.task_id for task in self._drawn]), "version": TASKS_VERSION}

    def branching(self, generator: GeneratorSpec) -> dict[str, object]:
        return {**sampling_identity(generator), "tasks_version": TASKS_VERSION}

    def attempt(self, player: Player, runs: int, retry: Retry | None = None) -> Attempts:
        from midharness.environments.embedded.attempts import Arena

        tasks, generator = self.tasks, player.generator
        if tasks.purpose == "collect" and player.verifier is None:
            # Nothing but sampling takes time here, and the samples are saved.
            source = f".{number}" if (number := source_number(generator)) else ""
            arena = Arena(player, digest(generator.identity())[:6] + source, folder=None)
        else:
            identity = self._collector(player) if tasks.purpose == "collect" else player.identity()
            tag = digest(identity, TASKS_VERSION, tasks.reuse_samples)[:8]
            folder = tasks.data.eval_work / f"{player.chooser}-{tag}"
            samples = tasks.data if tasks.reuse_samples else DataFolder(folder)
            arena = Arena(replace(player, generator=replace(generator, data=samples)), tag, folder)
        return Attempts(arena.attempt(self._drawn, runs, retry))

    def branch(
        self, generator: GeneratorSpec, forks: Sequence[Fork], gold: Gold
    ) -> tuple[list[BranchedState], Counts]:
        async def roll_out(agent: Agent, fork: Fork) -> BranchedState:
            if (task := task_of(fork.state)) is None:
                fix = "it is not a bundled task. Harbor's need a collect.harbor section."
                return fork.dropped("unknown_task", fix)
            tried = await try_candidates(
                agent, task, fork.state, fork.commands, gold.rollouts, generator.seed
            )
            return fork.branched(tryout.branch for tryout in tried.values())

        return with_base_agent(generator, "branch", roll_out, forks), {}

    async def checks(self, generator: GeneratorSpec) -> list[Check]:
        return []

    def _collector(self, player: Player) -> dict[str, object]:
        sampling, verifier = sampling_identity(player.generator), player.verifier
        later = {**verifier_identity(verifier), "round": self.tasks.round} if verifier else {}
        return {**sampling, **later}

    @cached_property
    def _drawn(self) -> list[Task]:
        """For evaluation, not to be read before the adapters are exported."""
        tasks = self.tasks
        seen = {text for _, text in collected_texts(*tasks.seen_runs)}
        if tasks.purpose == "evaluate":
            seen |= TrainedTasks.of(tasks.checkpoints, *tasks.seen_runs).texts
        is_later = tasks.purpose == "collect" and tasks.round > 1
        seed = (tasks.seed, tasks.round) if is_later else tasks.seed
        return draw_tasks(tasks.count, seed, families_in(tasks), tasks.purpose, seen)
