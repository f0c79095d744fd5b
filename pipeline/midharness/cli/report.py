"""The `report` command."""

from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import show


def report(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Write one HTML file with the results so far, and its tables as JSON."""
    from midharness_eval.report import write_report

    show(write_report(load(recipe, overrides)))
