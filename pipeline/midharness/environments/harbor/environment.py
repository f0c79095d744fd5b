"""A Harbor dataset, attempted by a real agent behind the proxy.

Its work imports the proxy's libraries only when it starts, which a current stage is spared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.readiness import Check
from midharness.environments.harbor.tasks import TaskChoice
from midharness.environments.harbor.trial_folder import trial_folder, trial_settings
from midharness.environments.interface import Attempts, Fork, Player, Retry
from midharness.judging.gold import BranchedState
from midharness.recipe.gold_settings import Gold
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import GeneratorSpec, TaskSet
from midharness.store.stage import Counts
from midharness.verifier.identity import adapter_of

if TYPE_CHECKING:
    from midharness.environments.harbor.jobs import Jobs


@dataclass(frozen=True)
class HarborEnvironment:
    tasks: TaskSet
    shows_transcripts = True

    @staticmethod
    def takes(tasks: TaskSet) -> bool:
        return tasks.harbor is not None

    def require_chooser(self, chooser: str) -> None:
        if chooser in ("majority", "oracle"):
            raise RecipeError(
                f"{chooser} runs on the bundled tasks only, since the proxy neither votes "
                "nor tries commands out. Remove it from eval.settings."
            )

    def collection(self, player: Player, runs: int) -> dict[str, object]:
        self._trials(player, None)  # It may refuse a stage that would be current.
        return {
            **trial_settings(player, self._settings),
            "collect": {"tasks": self.tasks.count, "runs": runs, **self._chosen_by()},
            "adapter": self._adapter(player),
        }

    def selection(self) -> dict[str, object]:
        return {**self._chosen_by(), **self._settings.conduct()}

    def branching(self, generator: GeneratorSpec) -> dict[str, object]:
        return {**generator.identity(), "harbor": self._settings.conduct()}

    def attempt(self, player: Player, runs: int, retry: Retry | None = None) -> Attempts:
        from midharness.environments.harbor.attempts import attempts_in
        from midharness.environments.harbor.dataset import run_dataset

        work, notes = self._trials(player, retry), retry.notes if retry else None
        done = run_dataset(self._jobs(player.generator), player, work, runs, notes)
        n = player.generator.settings.n
        return attempts_in(done, player.verifier.settings.first_draw(n) if player.verifier else n)

    def branch(
        self, generator: GeneratorSpec, forks: Sequence[Fork], gold: Gold
    ) -> tuple[list[BranchedState], Counts]:
        from midharness.environments.harbor.branching import roll_out

        name = digest(trial_settings(Player(generator), self._settings))[:8]
        folder = self.tasks.data.gold.trials.resolve() / name
        return roll_out(self._jobs(generator), folder, forks, gold)

    async def checks(self, generator: GeneratorSpec) -> list[Check]:
        from midharness.environments.harbor.prerequisites import readiness

        return await readiness(self._settings, generator, self.tasks.key_variables)

    @property
    def _settings(self) -> Harbor:
        return self.tasks.harbor or Harbor()

    @property
    def _folder(self) -> Path:
        """One for all players, since it pins the version of each task."""
        data = self.tasks.data
        return data.harbor if self.tasks.purpose == "collect" else data.eval_work / "harbor"

    @property
    def _choice(self) -> TaskChoice:
        return TaskChoice(self._settings, self.tasks, self._folder)

    def _chosen_by(self) -> dict[str, object]:
        redrawn = {"security_tasks": True} if self._choice.is_redrawn else {}
        return {**self._settings.choice(), **redrawn}

    def _jobs(self, generator: GeneratorSpec) -> "Jobs":
        from midharness.environments.harbor.installation import find_harbor
        from midharness.environments.harbor.jobs import Jobs

        harbor = find_harbor(self._settings, self.tasks.key_variables)
        return Jobs(harbor, self._settings, generator, self.tasks, self._choice)

    def _adapter(self, player: Player) -> str | None:
        """Keeps apart the trials that different rounds' verifiers collect."""
        return adapter_of(player.verifier) if player.verifier and self.tasks.round > 1 else None

    def _trials(self, player: Player, retry: Retry | None) -> Path:
        if self.tasks.purpose == "collect":
            return trial_folder(player, self._settings, self._folder, self._adapter(player))
        apart = [player.identity(), retry and retry.name], retry.notes if retry else None
        return trial_folder(player, self._settings, self._folder, *apart)
