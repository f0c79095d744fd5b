"""accelerate launch --config_file recipes/accelerate/zero2.yaml -m midharness.train RECIPE

Outside a clone, `python -m midharness.train --config zero2` prints where that file is.
"""

from typing import Annotated

import typer

from midharness.cli.reporting import user_facing
from midharness.cli.summary import show
from midharness.core.allocator import let_idle_threads_sleep
from midharness.recipe.loading import BUNDLED, find_yaml, load_recipe
from midharness.stages.train import is_main_process, train

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _print_config(name: str | None) -> None:
    if name is not None:
        typer.echo(find_yaml(name, BUNDLED / "accelerate", "Accelerate config").resolve())
        raise typer.Exit


@app.command()
def main(
    recipe: str,
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
    _config: Annotated[
        str | None,
        typer.Option(
            "--config",
            metavar="NAME",
            help="Print the path of an Accelerate config (single, ddp, zero2 or zero3), and exit.",
            callback=_print_config,
            is_eager=True,
        ),
    ] = None,
) -> None:
    results = train(load_recipe(recipe, overrides or ()))
    if is_main_process():
        show(*results)


if __name__ == "__main__":
    let_idle_threads_sleep()
    with user_facing():
        app()
