"""The swap audit, the dataset card and the command line."""

import subprocess
from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from midharness.cli import judge as cli
from midharness.core.errors import DataError
from midharness.core.records import Run, Step
from midharness.stages.balance import balance
from midharness.stages.judge import estimate_judging, judge
from midharness.stages.judge_audit import audit_swaps, estimate_audit
from tests.support.teacher_server import verdict
from tests.support.teacher_setup import (
    arguments,
    changed,
    command,
    made_up_runs,
    paired,
    recipe_for,
)


@pytest.fixture
def recipe(tmp_path, server):
    """Sixty pairs."""
    return paired(recipe_for(tmp_path, server.url), made_up_runs(tasks=3, steps=4))


def run_command(recipe, *options):
    app = typer.Typer()
    app.command()(cli.judge)
    return CliRunner().invoke(app, [*arguments("judge", recipe)[1:], *options])


def card(recipe):
    balance(recipe)
    return (recipe.data.corpus_dir / "README.md").read_text()


def test_a_fair_teacher_agrees_with_itself_and_the_corpus_is_untouched(recipe, server):
    judge(recipe)
    labels = recipe.data.judgments.read_bytes()
    assert estimate_audit(recipe, 10).calls == 10

    counts = audit_swaps(recipe, 10).counts

    assert (counts["self_agreement"], counts["first_position_share"]) == (1.0, 0.5)
    assert counts["mean_score_change"] == 0 and counts["spent_usd"] == pytest.approx(server.bill)
    assert audit_swaps(recipe, 15).counts["pairs_audited"] == 15 and server.calls == 75
    assert recipe.data.judgments.read_bytes() == labels and judge(recipe).seconds is None


def test_the_audit_exposes_a_teacher_that_always_picks_the_first(recipe, server):
    server.script = lambda received: "garbage" if received.number == 61 else verdict("A", 7, 3)
    judge(recipe)

    counts = audit_swaps(recipe, 10).counts

    assert (counts["self_agreement"], counts["first_position_share"]) == (0.0, 1.0)
    assert (counts["first_won_both_times"], counts["pairs_failed"]) == (9, 1)


def test_one_teacher_is_not_audited_against_another(recipe):
    judge(recipe)

    with pytest.raises(DataError, match=r"teacher\.effort changed"):
        audit_swaps(changed(recipe, effort="low"), 10)


def test_the_card_gives_the_cost_and_the_teacher_that_really_judged(recipe, server):
    judge(recipe)

    text = card(changed(recipe, model="never-asked"))

    assert "model-labelled, by `gpt-5.6-sol` at medium" in text and "never-asked" not in text
    assert f"${server.bill:.2f}" in text and "| pairs judged | 60 |" in text
    assert "terms may limit" in text
    audit_swaps(recipe, 5)
    assert "| self agreement | 1.000 |" in card(recipe)


def test_the_card_credits_no_teacher_with_edited_labels(recipe):
    judge(recipe)
    recipe.data.judgments.write_text(recipe.data.judgments.read_text().replace("so far", "here"))

    assert "source is unknown" in card(recipe)


@pytest.mark.parametrize(("tasks", "splits"), [(3, {"train", "analysis"}), (1, {"train"})])
def test_the_corpus_loads_by_variant(tmp_path, server, tasks, splits):
    from datasets import load_dataset

    recipe = paired(recipe_for(tmp_path / "data", server.url), made_up_runs(tasks, steps=4))
    judge(recipe)
    counts = balance(recipe).counts

    for variant in "decision", "reasoning":
        corpus = load_dataset(str(recipe.data.corpus_dir), variant, cache_dir=tmp_path / "cache")
        assert corpus.num_rows == {split: counts[f"{variant}_{split}_rows"] for split in splits}


def test_a_dry_run_shows_the_cost_and_a_harmless_sample(tmp_path, server):
    step = Step(command="ls", candidates=["ls", "echo \x1b]0;title\x07"])
    runs = [Run(run_id="r", task_id="t", task="List the files.", steps=[step])]

    result = run_command(paired(recipe_for(tmp_path, server.url), runs), "--dry-run")

    assert "List the files." in result.output and r"\x1b]0;title\x07" in result.output
    assert "about $0.01" in result.output and (result.exit_code, server.calls) == (0, 0)


def test_the_options_reach_the_stage(recipe, server):
    assert "pairs pending 54" in " ".join(run_command(recipe, "--limit", "6").output.split())
    assert run_command(recipe, "--swap-audit", "2").exit_code == 0
    assert run_command(recipe, "--retry-failed").exit_code == 0
    assert run_command(recipe, "--swap-audit", "2", "--limit", "1").exit_code == 2
    assert server.calls == 8


@pytest.mark.parametrize(("typed", "approved"), [("y", True), ("", False)])
def test_only_a_typed_yes_approves(recipe, monkeypatch, capsys, typed, approved):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("sys.stdin.readline", lambda: f"{typed}\n")

    assert cli.ask_to_pay(replace(estimate_judging(recipe), usd=12.5)) is approved
    assert "about $12.50" in capsys.readouterr().err


def test_a_piped_yes_buys_nothing_and_the_command_fails(recipe, server):
    unbudgeted = command("judge", changed(recipe, budget_usd=None))

    done = subprocess.run(unbudgeted, input="y\n", capture_output=True, text=True)

    assert done.returncode == 1 and server.calls == 0
    assert "teacher.budget_usd" in done.stderr and "Traceback" not in done.stderr
