"""`midharness eval`."""

from pathlib import Path
from typing import Annotated

import typer

from midharness.cli.judge import ask_to_pay
from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import show

evaluation = typer.Typer(help="Measure a verifier.", no_args_is_help=True)


@evaluation.command()
def offline(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Agreement with the teacher on the analysis tasks, zero-shot against distilled."""
    from midharness_eval.offline.stage import evaluate_offline

    show(*evaluate_offline(load(recipe, overrides)))


@evaluation.command()
def gold(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Coverage, accuracy and regret against gold labels, on the analysis tasks."""
    from midharness_eval.offline.gold import evaluate_gold

    show(evaluate_gold(load(recipe, overrides)))


@evaluation.command()
def review(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Have a second model sort the disagreements with the teacher. Its calls are paid."""
    from midharness_eval.offline.review import review_failures

    show(*review_failures(load(recipe, overrides), confirm=ask_to_pay))


@evaluation.command()
def online(
    recipe: RecipeName,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SETTING]...",
            help="Such as base, majority or distilled-decision+best-of-3. By default the recipe's.",
        ),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Pass@1 and cost on unseen tasks, with and without the verifier."""
    from midharness_eval.online.stage import evaluate_online

    named = [f"eval.settings={settings!r}"] if settings else []
    show(*evaluate_online(load(recipe, [*(overrides or ()), *named])))


@evaluation.command()
def score(
    path: Annotated[Path, typer.Argument(help="Any runs that `import` reads.")],
    against: Annotated[
        Path | None, typer.Option(help="Other runs of the same tasks, to compare with.")
    ] = None,
    tasks: Annotated[
        Path | None,
        typer.Option(help="The folder of Harbor tasks, for their domains and difficulties."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")] = False,
) -> None:
    """Pass@1 and Pass@k of existing runs, with intervals."""
    from midharness_eval.online.scorecard import score_paths

    card = score_paths(path, against, tasks)
    typer.echo(card.as_json() if as_json else card.as_text())
