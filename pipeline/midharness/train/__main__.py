"""accelerate launch --config_file recipes/accelerate/zero2.yaml -m midharness.train RECIPE"""

from typing import Annotated

import typer

from midharness.cli.reporting import user_facing
from midharness.cli.summary import show
from midharness.core.allocator import let_idle_threads_sleep
from midharness.recipe.loading import load_recipe
from midharness.stages.train import is_main_process, train

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(recipe: str, overrides: Annotated[list[str] | None, typer.Option("--set")] = None) -> None:
    results = train(load_recipe(recipe, overrides or ()))
    if is_main_process():
        show(*results)


if __name__ == "__main__":
    let_idle_threads_sleep()
    with user_facing():
        app()
