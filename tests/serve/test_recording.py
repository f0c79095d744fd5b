"""The proxy's states and recorded runs, against what importing the same trajectory gives."""

import json
from copy import deepcopy

import pytest

from midharness.core.errors import RecipeError
from midharness.core.records import Run
from midharness.serve.lifetime import serve_until_stopped
from midharness.serve.recording import write_runs
from midharness.stages.importing import import_runs
from midharness.store.files import read_jsonl
from midharness.trajectories.discovery import read_runs
from midharness.trajectories.documents import Document
from midharness.trajectories.formats.table import read_trajectory
from midharness.trajectories.recorded.runs import read_recorded
from midharness.trajectories.recorded.steps import read_steps
from midharness.trajectories.requests import NotAnAction, read_request
from midharness.trajectories.tool_calls import BASH_TOOL
from tests.support.model_server import STEP, call, completion, proxied, synchronous

QUALITIES = tuple(f"echo q{n}" for n in (1, 2, 3))


async def act(proxy, messages, output, root=""):
    """One turn of an agent. Returns its longer history."""
    answer = await proxy.http.post(
        f"{root}/v1/chat/completions", json={**STEP, "messages": messages}
    )
    reply = answer.json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": output}
    return [*messages, reply, result]


def seen(state):
    return state.task, [(step.command, step.observation) for step in state.history]


def test_states_equal_those_imported_from_real_trials(shared_data):
    compared = 0
    for path in sorted(shared_data.glob("tmax/**/agent/trajectory.json")):
        (imported,) = read_runs([path])
        messages, states = json.loads(path.read_text()), list(imported.run.states())
        turns = imported.transcript.turn_starts if imported.transcript else {}
        for step, start in turns.items():
            request = read_request(messages[:start], [BASH_TOOL])
            assert seen(request.state()) == seen(states[step]), (path, step)
            leaks = "\\n</think>" in str(messages[start]["tool_calls"][0]["function"]["arguments"])
            expected = None if leaks else imported.run.steps[step].candidates[0]
            assert request.candidate(messages[start]) == expected
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "name", ["terminus2_step3", "vanillux2_step3", "vanillux2_after_bad_calls"]
)
def test_states_equal_those_imported_from_captured_requests(shared_data, name):
    body = json.loads((shared_data / "agent-requests" / f"{name}.json").read_text())
    run = read_trajectory(Document(body["messages"], 0)).run

    state = read_request(body["messages"], body.get("tools")).state()

    assert state.task.startswith("Write the word hello") and state.history
    assert state.state_id == list(run.states())[-1].after(run.steps[-1]).state_id


def test_terminus_handovers_are_not_actions(shared_data):
    paths = sorted(shared_data.glob("atif/harbor/harbor_terminus2_sub_*.json"))
    assert len(paths) == 3
    for path in paths:
        steps = json.loads(path.read_text())["steps"]
        asked = [{"role": "user", "content": s["message"]} for s in steps if s["source"] == "user"]
        assert isinstance(read_request(asked), NotAnAction)


@synchronous
async def test_a_recorded_run_imports_with_every_candidate(tmp_path, make_recipe):
    async with proxied(n=3, record=tmp_path) as proxy:
        messages = STEP["messages"]
        for output in "one", "two", "never seen":
            await act(proxy, messages, "lost", "/runs/trial-1")  # A reply that never arrived.
            messages = await act(proxy, messages, output, "/runs/trial-1")

    (found,) = read_recorded(tmp_path)
    assert (found.run.run_id, found.counts["replies_not_used"]) == ("trial-1", 3)
    assert [(step.command, step.observation, step.candidates) for step in found.run.steps] == [
        ("echo q3", output, QUALITIES) for output in ("one", "two", None)
    ]
    step = next(read_steps(tmp_path))
    assert (step.chosen, len(step.calls), step.generator_usage[0].output) == (2, 3, 7)

    write_runs(tmp_path)
    recipe = make_recipe()
    import_runs(recipe, [tmp_path / "runs.jsonl"])
    assert list(read_jsonl(recipe.data.runs, Run)) == [found.run]
    assert "SECRET" not in (tmp_path / "runs.jsonl").read_text()


@synchronous
async def test_unnamed_runs_that_begin_alike_keep_their_own_candidates(tmp_path):
    commands = iter(range(100))

    def script(body):
        return completion([call(f"echo {next(commands)}") for _ in range(2)])

    async with proxied(script, n=2, record=tmp_path, mechanism="first-runnable") as proxy:
        histories = [STEP["messages"]] * 2
        for _ in range(2):
            histories = [await act(proxy, messages, "ok") for messages in histories]

    runs = [found.run for found in read_recorded(tmp_path)]
    assert [[step.candidates for step in run.steps] for run in runs] == [
        [("echo 0", "echo 1"), ("echo 4", "echo 5")],
        [("echo 2", "echo 3"), ("echo 6", "echo 7")],
    ]
    assert runs[0].run_id != runs[1].run_id


@synchronous
async def test_a_run_stays_whole_across_a_restart_and_a_rewritten_history(tmp_path):
    async with proxied(n=3, record=tmp_path) as proxy:
        messages = await act(proxy, STEP["messages"], "one", "/runs/r")
    with (tmp_path / "steps.jsonl").open("a") as journal:
        journal.write('{"run": "cut sho')
    async with proxied(n=3, record=tmp_path) as proxy:
        messages = deepcopy(await act(proxy, messages, "two", "/runs/r"))
        messages[2]["content"] = "[elided]"
        messages = await act(proxy, messages, "three", "/runs/r")
        summary = [*STEP["messages"], {"role": "user", "content": "So far: three steps."}]
        await act(proxy, await act(proxy, summary, "four", "/runs/r"), "five", "/runs/r")

    (found,) = read_recorded(tmp_path)
    assert [step.observation for step in found.run.steps] == ["one", "two", None, "four", None]
    assert {step.candidates for step in found.run.steps} == {QUALITIES}
    assert (found.counts["histories_rewritten"], found.transcript) == (2, None)


@synchronous
async def test_the_journal_grows_linearly(tmp_path):
    async with proxied(record=tmp_path, mechanism="first-runnable") as proxy:
        messages = STEP["messages"]
        for _ in range(30):
            messages = await act(proxy, messages, "x" * 5_000)

    assert max(map(len, (tmp_path / "steps.jsonl").read_text().splitlines())) < 7_000


@synchronous
async def test_recording_never_replaces_runs_from_elsewhere(tmp_path, make_recipe):
    (tmp_path / "runs.jsonl").write_text("{}\n")
    with pytest.raises(RecipeError, match="a folder of its own"):
        await serve_until_stopped(make_recipe().verifier_spec(), tmp_path)
