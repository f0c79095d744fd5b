"""The `branch` command."""

from midharness.cli.options import Overrides, RecipeName, load
from midharness.core.summary import show


def branch(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Make gold labels: run each candidate of the stored states, and roll out."""
    from midharness.cli.pipeline import branch_anywhere

    show(branch_anywhere(load(recipe, overrides)))
