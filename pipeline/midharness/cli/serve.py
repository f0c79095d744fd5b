"""The `serve` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from midharness.cli.options import Overrides, RecipeName, load


def serve(
    recipe: RecipeName,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs MIDHARNESS_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8100,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep every step here, and leave a runs.jsonl."),
    ] = None,
    action_format: Annotated[
        Literal["tool_call", "tool_calls", "terminus", "fenced", "xml", "line"] | None,
        typer.Option(help="How replies hold commands, if requests do not show it."),
    ] = None,
    max_request_mb: Annotated[float, typer.Option(min=0, help="Refuse larger requests.")] = 16,
) -> None:
    """Serve the verifier as a proxy between an agent and the generator."""
    import asyncio

    from midharness.serve.lifetime import serve_until_stopped

    loaded = load(recipe, overrides)
    if loaded.round <= (later := len(loaded.rounds)):
        typer.echo(
            f"Serving round {loaded.round}. For the last, add --set round={later + 1}.", err=True
        )
    options = {"action_format": action_format, "max_request_mb": max_request_mb}
    asyncio.run(
        serve_until_stopped(loaded.verifier_spec(), record, host=host, port=port, **options)
    )
