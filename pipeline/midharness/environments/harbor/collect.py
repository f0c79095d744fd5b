"""collect, at scale: run a real agent on a Harbor dataset, recording every candidate."""

from pathlib import Path

from midharness.core.errors import RecipeError
from midharness.environments.harbor.shaping import trial_settings
from midharness.environments.harbor.trial_folder import trial_folder
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Collect, Recipe
from midharness.stages.collect import collect_runs
from midharness.store.stage import Counts, StageResult
from midharness.trajectories.records import Recording


def jobs_folder(recipe: Recipe) -> Path:
    return recipe.data_dir / "harbor"


def collect_with_harbor(recipe: Recipe, adapter: object = None) -> StageResult:
    """`adapter` keeps apart the trials of different verifiers."""
    size, settings = _sections(recipe)
    trial_folder(recipe, settings, jobs_folder(recipe), adapter)  # It may refuse a current stage.

    def produce() -> tuple[list[Recording], Counts]:
        # It imports the proxy's libraries, which a current stage is spared.
        from midharness.environments.harbor.dataset import run_dataset

        done = run_dataset(
            recipe,
            settings,
            tasks=size.tasks,
            runs=size.runs,
            folder=jobs_folder(recipe),
            identity=adapter,
        )
        return done.recordings, done.counts

    return collect_runs(recipe, harbor_settings(recipe, adapter), produce)


def harbor_settings(recipe: Recipe, adapter: object = None) -> dict[str, object]:
    size, settings = _sections(recipe)
    choice = {"tasks": size.tasks, "runs": size.runs, **settings.choice()}
    return {
        **trial_settings(recipe, settings),
        "collect": choice,
        **({"adapter": adapter} if adapter else {}),
    }


def _sections(recipe: Recipe) -> tuple[Collect, Harbor]:
    if recipe.collect is None or recipe.collect.harbor is None:
        raise RecipeError("The recipe has no collect.harbor section. See docs/collecting.md.")
    return recipe.collect, recipe.collect.harbor
