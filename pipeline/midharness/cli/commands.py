"""The commands. Each imports its stage only when it runs, so that `--help` is quick."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from midharness.cli import init, judge, report, serve, status
from midharness.cli.evaluation import evaluation
from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import show

app = typer.Typer(
    help="Distil a verifier for terminal agents. Start with: midharness run quickstart",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"midharness {version('midharness')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(init.init)
app.command()(status.status)


@app.command()
def run(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Run every stage that is not yet done."""
    from midharness.pipeline import plan_rounds
    from midharness.recipe.loading import load_rounds
    from midharness.verifier.evidence import serving_line
    from midharness.workflow.plan import run_plan
    from midharness_eval.online.scoreboard import scoreboard

    rounds, results = load_rounds(recipe, overrides or ()), []
    try:
        for result in run_plan(plan_rounds(rounds, confirm=judge.ask_to_pay)):
            results.append(result)
    finally:
        if results:
            show(*results)
    if table := scoreboard(rounds):
        typer.echo(f"\n{table}", nl=False)
    typer.echo(f"\n{serving_line(rounds[-1].verifier_spec())}")


@app.command()
def collect(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Run the agent, recording N candidates a step."""
    from midharness.stages.collect import collect

    show(collect(load(recipe, overrides)))


@app.command("import")
def import_runs(
    recipe: RecipeName,
    paths: Annotated[list[Path], typer.Argument(help="Trajectory files, or folders of them.")],
    overrides: Overrides = None,
) -> None:
    """Add runs that already exist."""
    from midharness.stages.importing import import_runs

    show(import_runs(load(recipe, overrides), paths))


@app.command()
def resample(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Sample more candidates at imported states."""
    from midharness.stages.resample import resample

    show(resample(load(recipe, overrides)))


@app.command()
def pairs(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Choose the pairs of candidates to judge."""
    from midharness.stages.pairs import pairs

    show(pairs(load(recipe, overrides)))


app.command()(judge.judge)


@app.command()
def branch(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Make gold labels: run each candidate of the stored states, and roll out."""
    from midharness.stages.branch import branch

    show(branch(load(recipe, overrides)))


@app.command()
def balance(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Split by task, balance the labels, and write both corpora."""
    from midharness.stages.balance import balance

    show(balance(load(recipe, overrides)))


@app.command()
def train(
    recipe: RecipeName,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Report tokens and memory, loading no weights.")
    ] = False,
) -> None:
    """Train an adapter for each variant."""
    from midharness.stages.train import estimate_training, train

    show(*(estimate_training if dry_run else train)(load(recipe, overrides)))


@app.command()
def export(
    recipe: RecipeName,
    overrides: Overrides = None,
    merge: Annotated[bool, typer.Option("--merge", help="Also write a merged model.")] = False,
    gguf: Annotated[
        bool, typer.Option("--gguf", help="Also write the adapter for llama.cpp.")
    ] = False,
) -> None:
    """Check the adapters, and package them for serving."""
    from midharness.stages.export import export

    results = export(load(recipe, overrides), merge=merge, gguf=gguf)
    show(*results)
    for result in results:
        script = result.outputs[-1]
        typer.echo(f"\nTo serve it with vLLM, run {shlex.quote(str(script))}:")
        typer.echo(script.read_text(encoding="utf-8"), nl=False)


@app.command()
def publish(
    recipe: RecipeName,
    repository: Annotated[str, typer.Argument(metavar="REPO", help="On the Hub, as OWNER/NAME.")],
    overrides: Overrides = None,
    public: Annotated[
        bool, typer.Option("--public", help="Allow a public repository, or create one.")
    ] = False,
) -> None:
    """Send the exports and their cards to a private Hugging Face repository."""
    from midharness.stages.publish import publish

    show(publish(load(recipe, overrides), repository, public=public))


app.command()(serve.serve)
app.command()(report.report)
app.add_typer(evaluation, name="eval")
