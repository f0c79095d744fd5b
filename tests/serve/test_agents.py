"""Real coding agents through the proxy.

For those besides pi, set MIDHARNESS_TEST_ALL_AGENTS=1 and install them in $AGENTS_DIR: with npm
opencode-ai, @qwen-code/qwen-code, @openai/codex and @anthropic-ai/claude-code, and openhands in
a Python environment called py312.
"""

import json
import os
import shutil

import pytest
from pyarrow import parquet

from midharness.core.records import Run
from midharness.stages.balance import balance
from midharness.stages.export import export
from midharness.stages.importing import import_runs
from midharness.stages.judge import judge
from midharness.stages.pairs import pairs
from midharness.stages.train import train
from midharness.store.files import read_jsonl
from midharness.store.manifests import WEIGHTS
from tests.support.agent_session import FOLLOW_UP, SAMPLES, TASK, THOUGHT, run_sessions
from tests.support.agents import AGENTS, OTHERS, PI
from tests.support.teacher_setup import recipe_for


@pytest.fixture(scope="module", autouse=True)
def installed():
    if not (os.environ.get("AGENTS_DIR") and shutil.which("bwrap")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("pi is not installed. Run: export AGENTS_DIR=$(.ci/install-pi)")


@pytest.fixture(scope="module")
def pi_sessions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pi")
    run_sessions(folder, *PI)
    return folder


def imported(source, folder):
    recipe = recipe_for(folder, "http://127.0.0.1:1/v1")
    import_runs(recipe, [source])
    (run,) = read_jsonl(recipe.data.runs, Run)
    return run


def check_session(folder, name):
    seen = json.loads((folder / "seen.json").read_text())
    health, last = seen["health"], seen["prompts"][-1]
    assert (folder / "workspace/notes.txt").read_text() == "goodbye q9\n"
    assert (health["steps"], health["fallbacks"], health["warning"]) == (7, 0, None)
    assert (health["verifier_calls"], health["generator_errors"]) == (21, 0)
    shown = [TASK.format(name), "helo q9", "hello q9", "It says hello.", FOLLOW_UP, "goodbye q9"]
    assert sorted(shown, key=last.index) == shown
    assert THOUGHT not in json.dumps(seen["prompts"])

    recorded = imported(folder / "recording", folder / "from-recording")
    (log,) = (folder / "home").glob(AGENTS[name].log)
    logged = imported(log, folder / "from-log")
    assert [len(step.candidates) for step in recorded.steps] == [SAMPLES] * 7
    assert [step.command for step in logged.steps] == [step.command for step in recorded.steps]
    for run in recorded, logged:
        assert run.task.strip('"') == TASK.format(name)
        assert [text.strip('"') for step in run.steps for text in step.follow_ups] == [FOLLOW_UP]
        assert "It says goodbye." in run.steps[-1].command
    return seen


@pytest.mark.parametrize("name", PI)
def test_the_best_edit_and_the_final_answer_win_under_pi(name, pi_sessions):
    seen = check_session(pi_sessions / name, name)
    assert any(name.removeprefix("pi-") in path for path in seen["paths"])


def test_pis_recordings_go_on_to_an_exported_adapter(pi_sessions, tmp_path, tiny_qwen, server):
    training = {"variants": ["decision"], "lora": {"r": 4}, "decision": {"max_steps": 1}}
    sections = {"prompt": {"templates": "short"}, "train": training}
    recipe = recipe_for(tmp_path, server.url, sections=sections)
    recipe = recipe.model_copy(update={"model": tiny_qwen})
    import_runs(recipe, [pi_sessions / name / "recording" for name in PI])
    for stage in pairs, judge, balance, train, export:
        stage(recipe)

    assert len(list(read_jsonl(recipe.data.runs, Run))) == len(PI)
    corpus = str(parquet.read_table(recipe.data.corpus("decision", "train")).to_pylist())
    assert "hullo q2" in corpus and "It says goodbye." in corpus and THOUGHT not in corpus
    assert (recipe.checkpoints.export("decision") / WEIGHTS).is_file()


@pytest.mark.skipif(not os.environ.get("MIDHARNESS_TEST_ALL_AGENTS"), reason="it is opt-in")
@pytest.mark.parametrize("name", OTHERS)
def test_the_other_agents_finish_a_task_and_a_follow_up(name, tmp_path):
    run_sessions(tmp_path, name)
    check_session(tmp_path / name, name)
