"""The report of a proxy's recording."""

import json
import re
from itertools import count
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from midharness.cli.commands import app
from midharness.core.errors import DataError
from midharness.serve.recording import write_runs
from midharness.stages.importing import import_runs
from midharness.trajectories.recorded.runs import read_recorded
from midharness_eval.report import write_recording_report, write_report
from midharness_eval.report.recording import ProxyRecording
from tests.support.corpora import judged
from tests.support.model_server import STEP, call, completion, proxied, say, synchronous
from tests.support.reports import act, browsable, html, recorded, tables
from tests.support.teacher_setup import made_up_runs

TOKEN, PASSWORD = "ghp_" + "a1B2c3" * 6, "sw0rdfish-42"


def shown(folder):
    write_recording_report(folder)
    return browsable(SimpleNamespace(data_dir=folder))


def command(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


def test_a_folder_needs_no_recipe_and_still_imports(tmp_path, make_recipe):
    folder = recorded(
        tmp_path / "recording", [f"{TOKEN} {PASSWORD}", f"DB_PASSWORD={PASSWORD}", ""]
    )
    write_runs(folder)

    assert "changed steps 2" in command(folder).output

    page = (folder / "report.html").read_text("utf-8")
    assert "than the first in 2 of 3 steps" in page and "Not run" not in page
    assert not re.search(f"{TOKEN}|{PASSWORD}|SECRET-REASONING", page)
    assert not import_runs(recipe := make_recipe(), [folder]).counts.get("unreadable")
    assert recipe.data.runs.read_bytes() == (folder / "runs.jsonl").read_bytes()


def test_a_recipe_shows_a_recording_beside_what_has_run(tmp_path, make_recipe):
    folder, recipe = recorded(tmp_path / "recording"), make_recipe()
    (path := tmp_path / "r.yaml").write_text(
        json.dumps({"model": "m", "data_dir": f"{recipe.data_dir}"})
    )

    command(path, "--record", folder)
    assert "2 of 3 steps" in html(recipe) and "Not run" not in html(recipe)

    write_report(judged(recipe, made_up_runs()), folder)
    assert len({state["source"] for state in browsable(recipe)["states"]}) == 2
    assert tables(recipe)["recorded_fallbacks"] == [
        {"cause": "a candidate has no valid comparison", "steps": 1}
    ]
    assert write_report(recipe, folder).seconds is None
    recorded(folder, ["more"])
    assert write_report(recipe, folder).counts["steps"] == 4


def test_a_folder_without_steps_says_so(tmp_path):
    with pytest.raises(DataError, match=r"holds no steps\.jsonl.*--record"):
        command(tmp_path)

    (tmp_path / "steps.jsonl").touch()
    assert "no step yet" in write_recording_report(tmp_path).outputs[0].read_text("utf-8")


def test_a_missing_step_is_named(tmp_path):
    journal = recorded(tmp_path) / "steps.jsonl"
    journal.write_bytes(journal.read_bytes().partition(b"\n")[2])

    with pytest.raises(DataError, match=r"Step 1 in .*steps\.jsonl follows one that is missing"):
        write_recording_report(tmp_path)


@synchronous
async def test_histories_equal_the_imported_ones_across_twins_retries_and_a_restart(tmp_path):
    numbers = count()

    def script(body):
        return completion([call(f"echo {next(numbers)}") for _ in range(2)])

    histories = [STEP["messages"]] * 2
    for _ in range(2):
        async with proxied(script, n=2, record=tmp_path, mechanism="first-runnable") as proxy:
            histories = [await act(proxy, messages, "ok") for messages in histories][::-1]
            await act(proxy, histories[0], "A reply that never arrived.")
            histories = [await act(proxy, messages, "ok") for messages in histories]

    def outline(run):
        return [(step.command, step.observation) for step in run.steps]

    runs = [thread.read()[0] for thread in ProxyRecording.read(tmp_path).threads]
    imported = [found.run for found in read_recorded(tmp_path)]
    assert sorted(map(outline, runs)) == sorted(map(outline, imported))
    page = shown(tmp_path)
    used = [state for state in page["states"] if not state["unused"]]
    assert (len(page["states"]), len(used)) == (10, 8)
    for state in used:
        assert page["runs"][state["run"]]["steps"][state["step"]][0] == state["candidates"][0]


@synchronous
async def test_a_step_with_no_valid_candidate_is_shown(tmp_path):
    async with proxied(lambda _: completion([say("")] * 2), n=2, record=tmp_path) as proxy:
        await proxy.http.post("/v1/chat/completions", json=STEP)

    (state,) = shown(tmp_path)["states"]

    assert state["candidates"] == [None, None]
    assert state["judges"]["verifier"]["fallback"] == "no valid candidate"


@synchronous
async def test_a_credential_stays_masked_after_the_history_is_rewritten(tmp_path):
    async with proxied(n=2, record=tmp_path) as proxy:
        messages = await act(proxy, STEP["messages"], f"DB_PASSWORD={PASSWORD}", "/runs/r")
        await act(proxy, messages, "", "/runs/r")
        await act(proxy, [{"role": "user", "content": f"Log in with {PASSWORD}"}], "", "/runs/r")

    runs = shown(tmp_path)["runs"].values()

    assert {run["id"]: run["task"] for run in runs}["r#2"] == "Log in with [credential 1]"
