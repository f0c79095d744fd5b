"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import show


def report(
    recipe: RecipeName,
    overrides: Overrides = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also show what `serve --record DIR` has recorded."),
    ] = None,
) -> None:
    """Write one HTML file with the results so far. RECIPE may be a recording's folder instead."""
    from midharness.recipe.loading import BUNDLED
    from midharness.trajectories.recorded.steps import JOURNAL
    from midharness_eval.report import write_recording_report, write_report

    given = Path(recipe)
    folder = given.parent if given.name == JOURNAL else given
    # A folder may share its name with a bundled recipe.
    is_bundled = (BUNDLED / f"{recipe.lower()}.yaml").is_file() and not (folder / JOURNAL).exists()
    if is_bundled or not folder.is_dir():
        show(write_report(load(recipe, overrides), record))
    elif overrides or record:
        raise typer.BadParameter(f"{recipe} is a folder, and --set and --record need a recipe.")
    else:
        show(write_recording_report(folder))
