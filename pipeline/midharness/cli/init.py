"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("recipe.yaml"),
    model: Annotated[
        str | None, typer.Option(help="Your agent's model: a Hugging Face name or a folder.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server that serves it.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="RECIPE", help="Copy this recipe, such as quickstart."),
    ] = None,
) -> None:
    """Write a commented recipe for your own agent's runs. It never overwrites a file."""
    from midharness.recipe.loading import load_recipe
    from midharness.recipe.starter import PLACEHOLDER, copied_recipe, starter_recipe, write_new

    if source is not None and (model, base_url) != (None, None):
        raise typer.BadParameter("--from copies a recipe as it is. Edit the copy afterwards.")
    text = starter_recipe(path, model, base_url) if source is None else copied_recipe(source)
    write_new(path, text)
    recipe = load_recipe(path)
    name = shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
    steps = [f"status {name}", f"run {name}", f"serve {name}"]
    if not (recipe.collect or recipe.corpus_from):
        steps.insert(0, f"import {name} path/to/runs")
    then = "Set `model` in it, then" if recipe.model == PLACEHOLDER else "Next"
    typer.echo("\n  midharness ".join([f"Wrote {name}. {then}:", *steps]))
