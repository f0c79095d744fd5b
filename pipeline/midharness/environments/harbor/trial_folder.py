"""Where a set of trials is kept, and which generator made it."""

from pathlib import Path

from midharness.core.ids import digest
from midharness.environments.harbor.shaping import trial_settings
from midharness.llm.sources import Source
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json, write_json

_SOURCE = "source.json"


def trial_folder(recipe: Recipe, settings: Harbor, parent: Path, *apart: object) -> Path:
    """Refuses one whose trials other weights or another host made under the same names."""
    parts = [part for part in apart if part is not None]
    folder = parent.resolve() / digest(trial_settings(recipe, settings), *parts)[:8]
    if (folder / _SOURCE).exists() and any(folder.glob("job-*/*/result.json")):
        read_json(folder / _SOURCE, Source).require_kept_by(
            recipe,
            f"The trials in {folder}",
            f"If that is the same model, delete {folder / _SOURCE} to keep them. "
            "To run them all again, set a new data_dir.",
        )
    return folder


def note_generator(recipe: Recipe, folder: Path) -> None:
    write_json(folder / _SOURCE, Source.of(recipe))
