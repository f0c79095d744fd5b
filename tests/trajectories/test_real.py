"""Real trajectories against their known answers."""

import hashlib
import json

from midharness.core.records import Run
from midharness.stages.importing import import_runs
from midharness.store.files import read_jsonl
from midharness.trajectories.action_text import is_labelled
from midharness.trajectories.discovery import read_runs


def sha256(steps):
    return hashlib.sha256(steps[0].command.encode()).hexdigest() if steps else None


def test_every_trajectory_reads_as_expected(shared_data):
    files = json.loads((shared_data / "expected.json").read_bytes())["files"]
    files = {name: entry for name, entry in files.items() if "n_executed" in entry}
    assert sum(name.startswith("tmax/") for name in files) == 103
    for name, expected in files.items():
        [found] = read_runs([shared_data / name])
        run = found.run
        commands = [step for step in run.steps if not is_labelled(step.command)]
        executed = [step for step in commands if step.observation is not None]
        has_trajectory = not found.counts["trials_without_a_trajectory"]
        actual = {
            "format": run.source if has_trajectory else expected["format"],
            "task_id": None if run.task_id.startswith("task-") else run.task_id,
            "reward": run.reward,
            "n_executed": len(executed),
            "n_unanswered": len(commands) - len(executed),
            "n_empty": sum(not step.command for step in executed),
            "first_sha256": sha256(executed[:1]),
            "last_sha256": sha256(executed[-1:]),
            "has_trajectory": has_trajectory,
            "exception": run.error,
        }
        shared = actual.keys() & expected.keys()
        assert {key: actual[key] for key in shared} == {key: expected[key] for key in shared}, name
        assert "</think>" not in run.model_dump_json(), name
        for boilerplate in "Please solve", "Recommended Workflow", "pr_description", "keystrokes":
            assert boilerplate not in run.task, name


def test_trials_agree_with_their_plain_form(shared_data):
    trials = {found.run.run_id: found.run for found in read_runs([shared_data / "tmax"])}
    plain = [found.run for found in read_runs([shared_data / "deep-states.jsonl"])]
    assert len(plain) == 12
    for run in plain:
        state_ids = {state.state_id for state in run.states()}
        assert state_ids <= {state.state_id for state in trials[run.run_id].states()}


def test_everything_imports_once(shared_data, make_recipe, caplog):
    recipe = make_recipe()
    paths = [shared_data / name for name in ("tmax", "atif", "mini-swe-agent")]

    counts = import_runs(recipe, paths).counts

    # The three files of Terminus-2's summarising hold no action.
    assert counts["unreadable"] == caplog.text.count("gives no step") == 3
    assert caplog.text.count("harbor_terminus2_sub_") == 3
    assert counts["runs_added"] == counts["runs_read"] > 103
    assert sum(run.source == "vanillux2" for run in read_jsonl(recipe.data.runs, Run)) == 102
    assert import_runs(recipe, paths).counts["runs_unchanged"] == counts["runs_read"]


def test_every_agents_own_log_gives_its_run(shared_data):
    runs = [found.run for found in read_runs([shared_data / "agent-logs"])]

    assert len({run.source for run in runs}) == len(runs) == 6
    for run in runs:
        assert run.task.strip('"').startswith("Create notes.txt"), run.source
        assert run.steps[0].command.startswith("ls; echo"), run.source
        assert run.steps[-1].command.startswith("[final answer]"), run.source
        assert all(step.observation is not None for step in run.steps[:-1]), run.source
