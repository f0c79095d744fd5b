"""The arguments that every command shares."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from midharness.recipe.recipe import Recipe


def _recipes(incomplete: str) -> list[str]:
    from glob import escape, glob

    from midharness.recipe.loading import BUNDLED

    files = [*glob(f"{escape(incomplete)}*.y*ml"), *glob(f"{escape(incomplete)}*/")]  # noqa: PTH207
    return sorted([*files, *(path.stem for path in BUNDLED.glob("*.yaml"))])


def _keys() -> list[str]:
    from midharness.recipe.loading import recipe_keys

    return list(recipe_keys())


RecipeName = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE", help="A YAML file, or a bundled recipe's name.", autocompletion=_recipes
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a recipe key, such as generator.n=4.",
        autocompletion=_keys,
    ),
]


def load(recipe: str, overrides: list[str] | None) -> "Recipe":
    from midharness.recipe.loading import load_recipe

    return load_recipe(recipe, overrides or ())
