"""The `status` command."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from midharness.cli.options import Overrides, RecipeName
from midharness.cli.summary import printable
from midharness.core.api_keys import without_keys

_COLOURS = {"done": "green", "ok": "green", "blocked": "red", "failed": "red", "waiting": None}


def status(
    recipe: RecipeName,
    overrides: Overrides = None,
    check: Annotated[bool, typer.Option(help="Check keys, servers, Harbor and GPUs.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what `run` would do, and whether it can. Exits with 1 if something is in its way."""
    from midharness.core.figures import duration
    from midharness.pipeline import status_of
    from midharness.workflow.checks import run_checks

    found = status_of(recipe, overrides or ())
    if not as_json:
        _table(
            [
                (s.planned.name, s.state, s.detail if s.seconds is None else duration(s.seconds))
                for s in found.standings
            ]
        )
        for line in filter(None, (found.teacher, found.serves)):
            _say(f"\n{line}")
        _say(f"\nNext: {found.next_command or 'see to the blocked stage.'}")
    checks = run_checks(found.standings) if check else []
    if as_json:
        stages = [
            {"name": s.planned.name, "state": s.state, "detail": s.detail, "seconds": s.seconds}
            for s in found.standings
        ]
        shown = {"stages": stages, "next": found.next_command}
        shown |= {"teacher": found.teacher, "serves": found.serves}
        listed = list(map(asdict, checks))
        _say(json.dumps({"ready": found.is_ready(checks), **shown, "checks": listed}, indent=2))
    elif checks:
        typer.echo()
        _table([(each.name, each.result, each.detail) for each in checks])
    raise typer.Exit(0 if found.is_ready(checks) else 1)


def _table(rows: Sequence[tuple[str, str, str]]) -> None:
    names, states = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
    for name, state, detail in rows:
        text = printable(without_keys(detail)).replace("\n", "\n" + " " * (names + states))
        padded = state.ljust(states) if detail else state
        typer.echo(f"{name:{names}}{typer.style(padded, fg=_COLOURS.get(state, 'yellow'))}{text}")


def _say(text: str) -> None:
    typer.echo(printable(without_keys(text)))
