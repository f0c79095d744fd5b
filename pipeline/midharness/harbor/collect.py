"""collect, at scale: run a real agent on a Harbor dataset, recording every candidate."""

from pathlib import Path

from midharness.agents.readers.records import Recording
from midharness.core.errors import RecipeError
from midharness.core.recipe import Recipe
from midharness.core.stage import Counts, StageResult
from midharness.harbor.dataset import run_dataset
from midharness.harbor.shaping import trial_settings
from midharness.stages.collect import collect_runs


def jobs_folder(recipe: Recipe) -> Path:
    return recipe.data_dir / "harbor"


def collect_with_harbor(recipe: Recipe) -> StageResult:
    size = recipe.collect
    if size is None or (settings := size.harbor) is None:
        raise RecipeError("The recipe has no collect.harbor section. See docs/collecting.md.")

    def produce() -> tuple[list[Recording], Counts]:
        folder = jobs_folder(recipe)
        done = run_dataset(recipe, settings, tasks=size.tasks, runs=size.runs, folder=folder)
        return done.recordings, done.counts

    choice = {"tasks": size.tasks, "runs": size.runs, **settings.choice()}
    return collect_runs(recipe, {**trial_settings(recipe, settings), "collect": choice}, produce)
