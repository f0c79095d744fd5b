"""Where a set of trials is kept, and which generator made it."""

from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from midharness.core.ids import digest
from midharness.environments.interface import Player
from midharness.llm.sources import Source
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import GeneratorSpec
from midharness.store.files import read_json, write_json
from midharness.verifier.identity import shaping_settings

_SOURCE = "source.json"


def trial_settings(player: Player, settings: Harbor) -> dict[str, Any]:
    """Trials made under other settings are never mixed in."""
    conduct = {**settings.conduct(), "verify": player.verifier is not None}
    shaping = {**player.generator.identity(), "harbor": conduct}
    if player.verifier:
        shaping |= {**shaping_settings(player.verifier), "prompt": player.verifier.prompt}
    return dict(to_jsonable_python(shaping))


def trial_folder(player: Player, settings: Harbor, parent: Path, *apart: object) -> Path:
    """Refuses one whose trials other weights or another host made under the same names."""
    parts = [part for part in apart if part is not None]
    folder = parent.resolve() / digest(trial_settings(player, settings), *parts)[:8]
    if (folder / _SOURCE).exists() and any(folder.glob("job-*/*/result.json")):
        read_json(folder / _SOURCE, Source).require_kept_by(
            player.generator,
            f"The trials in {folder}",
            f"If that is the same model, delete {folder / _SOURCE} to keep them. "
            "To run them all again, set a new data_dir.",
        )
    return folder


def note_generator(generator: GeneratorSpec, folder: Path) -> None:
    write_json(folder / _SOURCE, Source.of(generator))
