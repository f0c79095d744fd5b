"""The `branch` command."""

from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import show


def branch(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Make gold labels: run each candidate of the stored states, and roll out."""
    from midharness.workflow.order import branch_anywhere

    show(branch_anywhere(load(recipe, overrides)))
