"""The `status` command."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from midharness.cli.options import Overrides, RecipeName
from midharness.cli.summary import printable
from midharness.core.api_keys import without_keys

if TYPE_CHECKING:
    from midharness.recipe.recipe import Recipe
    from midharness.workflow.plan import Standing

_COLOURS = {"done": "green", "ok": "green", "blocked": "red", "failed": "red", "waiting": None}


def status(
    recipe: RecipeName,
    overrides: Overrides = None,
    check: Annotated[bool, typer.Option(help="Check keys, servers, Harbor and GPUs.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what `run` would do, and whether it can. Exits with 1 if something is in its way."""
    from midharness.recipe.loading import load_rounds
    from midharness.verifier.evidence import serving_line
    from midharness.workflow.checks import run_checks
    from midharness.workflow.order import plan_rounds
    from midharness.workflow.plan import survey

    rounds = load_rounds(recipe, overrides or ())
    standings = list(survey(plan_rounds(rounds, confirm=lambda estimate: False)))
    command = _next_command(
        rounds[0], standings, [recipe, *(f"--set={o}" for o in overrides or ())]
    )
    is_exported = any(s.planned.name.startswith("export") and s.state == "done" for s in standings)
    serving = serving_line(rounds[-1]) if is_exported else None
    if not as_json:
        _table([(each.planned.name, each.state, _detail(each)) for each in standings])
        if serving:
            _say(f"\n{serving}")
        _say(f"\nNext: {command}" if command else "\nNext: see to the blocked stage.")
    checks = run_checks(standings) if check else []
    is_ready = all(each.state != "blocked" for each in standings) and all(
        each.result != "failed" for each in checks
    )
    if as_json:
        stages = [
            {"name": s.planned.name, "state": s.state, "detail": s.detail, "seconds": s.seconds}
            for s in standings
        ]
        found = {
            "stages": stages,
            "next": command,
            "serves": serving,
            "checks": list(map(asdict, checks)),
        }
        _say(json.dumps({"ready": is_ready, **found}, indent=2))
    elif checks:
        typer.echo()
        _table([(each.name, each.result, each.detail) for each in checks])
    raise typer.Exit(0 if is_ready else 1)


def _next_command(
    recipe: "Recipe", standings: Sequence["Standing"], arguments: Sequence[str]
) -> str | None:
    """None if the first stage to do is blocked by anything but a lack of runs."""
    words = shlex.join(arguments)
    first = next((each for each in standings if each.state != "done"), None)
    if first is None:
        last_round = f" --set=round={len(recipe.rounds) + 1}" if recipe.rounds else ""
        return f"midharness serve {words}{last_round}"
    if first.state != "blocked":
        return f"midharness run {words}"
    lacks_runs = first.planned.name == "pairs" and not recipe.data.runs.exists()
    return f"midharness import {words} PATH" if lacks_runs else None


def _detail(standing: "Standing") -> str:
    if (seconds := standing.seconds) is None:
        return standing.detail
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def _table(rows: Sequence[tuple[str, str, str]]) -> None:
    names, states = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
    for name, state, detail in rows:
        text = printable(without_keys(detail)).replace("\n", "\n" + " " * (names + states))
        padded = state.ljust(states) if detail else state
        typer.echo(f"{name:{names}}{typer.style(padded, fg=_COLOURS.get(state, 'yellow'))}{text}")


def _say(text: str) -> None:
    typer.echo(printable(without_keys(text)))
