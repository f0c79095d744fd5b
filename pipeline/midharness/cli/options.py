"""The arguments that every command shares."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from midharness.recipe.recipe import Recipe

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a bundled recipe's name.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a recipe key, such as generator.n=4."
    ),
]


def load(recipe: str, overrides: list[str] | None) -> "Recipe":
    from midharness.recipe.loading import load_recipe

    return load_recipe(recipe, overrides or ())
