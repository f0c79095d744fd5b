"""No recorded, imported or edited run is lost or mixed with another."""

import asyncio
import json
import os
import random
import signal
from itertools import count

import pytest

from midharness.core.records import Run
from midharness.serve.lifetime import serve_until_stopped
from midharness.serve.recording import recording_to, write_runs
from midharness.stages.importing import import_runs
from midharness.store.files import read_jsonl, write_jsonl
from midharness.trajectories.recorded.folder import WRITTEN, fingerprint
from midharness.trajectories.recorded.runs import read_recorded
from midharness.trajectories.recorded.steps import RecordedStep
from midharness.trajectories.requests import read_request
from tests.support import trajectories as made
from tests.support.model_server import synchronous


def act(folder, name, messages, command="ls", output="ok"):
    """Records one turn. Returns the longer history."""
    reply = {"role": "assistant", "content": f"```bash\n{command}\n```"}
    step = RecordedStep(
        run=name,
        action_format="fenced",
        tools=None,
        messages=messages,
        candidates=(command, "pwd"),
        chosen=0,
        reply=reply,
        fallback=None,
        calls=(),
        generator_usage=(),
        sample_chars=(),
    )
    with recording_to(folder) as recorder:
        recorder.add(step)
    return [*messages, reply, made.user(output)]


def attempt(folder, name, task, commands):
    messages = [made.user(task)]
    for command in commands:
        messages = act(folder, name, messages, command)
    return messages


def shown(runs):
    return {run.run_id: (run.task, "".join(step.command for step in run.steps)) for run in runs}


def recorded(folder, **options):
    return shown(found.run for found in read_recorded(folder, **options))


def imported(recipe, path):
    import_runs(recipe, [path])
    return list(read_jsonl(recipe.data.runs, Run))


@pytest.mark.parametrize(
    "second", [("B", "xy"), ("A", "xy"), ("A", "abc"), ("A", "a"), ("A", "abxd"), ("A", "abcd")]
)
def test_each_attempt_under_one_name_is_a_run(tmp_path, second):
    attempt(tmp_path, "r", "A", "abc")
    attempt(tmp_path, "r", *second)

    assert recorded(tmp_path) == {"r": ("A", "abc"), "r#2": second}
    assert list(recorded(tmp_path, one_run_a_name=True)) == ["r"]


@pytest.mark.parametrize("seed", range(10))
def test_attempts_at_the_same_time_stay_apart(tmp_path, seed):
    rng, numbers = random.Random(seed), count()
    tasks = [rng.choice("AB") for _ in range(4)]
    histories, commands = [[made.user(task)] for task in tasks], [""] * 4
    for agent in rng.sample([0, 1, 2, 3] * 3, 12):
        command = f"c{next(numbers)};"
        histories[agent] = act(tmp_path, "r", histories[agent], command)
        commands[agent] += command

    assert sorted(recorded(tmp_path).values()) == sorted(zip(tasks, commands, strict=True))


def test_a_summary_stays_in_its_attempt(tmp_path):
    for first in "ab", "xy":
        opening = attempt(tmp_path, "r", "A", first)[0]
        handover = [opening, made.user("Summary"), made.says("Questions"), made.user(first)]
        act(tmp_path, "r", act(tmp_path, "r", handover, "c"), "d")

    assert recorded(tmp_path) == {"r": ("A", "abcd"), "r#2": ("A", "xycd")}


@pytest.mark.parametrize("name", ["r", None])
@pytest.mark.parametrize("part", ["", "runs.jsonl", "steps.jsonl"])
def test_import_brings_steps_that_were_never_written_out(tmp_path, make_recipe, name, part):
    folder, recipe = tmp_path / "recording", make_recipe()
    messages = attempt(folder, name, "A", "ab")
    assert list(shown(imported(recipe, folder / part)).values()) == [("A", "ab")]
    write_runs(folder)
    act(folder, name, messages, "c")
    attempt(folder, name and "s", "B", "x")

    for _ in "before it is written", "after":
        runs = imported(recipe, folder / part)
        assert sorted(shown(runs).values()) == [("A", "abc"), ("B", "x")]
        assert write_runs(folder) == len((folder / "runs.jsonl").read_text().splitlines()) == 2
    assert len(recipe.data.transcripts.read_text().splitlines()) == 2


def test_what_others_did_to_runs_jsonl_stays(tmp_path, make_recipe):
    folder, recipe = tmp_path / "recording", make_recipe()
    for name in "graded", "redacted", "removed":
        attempt(folder, name, name, "ab")
    write_runs(folder)
    graded, redacted, _ = read_jsonl(folder / "runs.jsonl", Run)
    edited = [
        Run(**made.plain(run_id="foreign")),
        graded.model_copy(update={"reward": 1.0}),
        redacted.model_copy(update={"task": "[hidden]"}),
    ]
    write_jsonl(folder / "runs.jsonl", edited)
    attempt(folder, "z", "later", "x")

    assert imported(recipe, folder)[:-1] == edited
    write_runs(folder)

    assert list(read_jsonl(folder / "runs.jsonl", Run)) == imported(recipe, folder)
    transcripts = recipe.data.transcripts.read_text().splitlines()
    assert [json.loads(line)["run_id"] for line in transcripts] == ["graded", "z"]


def test_a_damaged_journal_is_named_and_its_start_imported(tmp_path, make_recipe, caplog):
    folder = tmp_path / "recording"
    attempt(folder, "r", "A", "ab")
    with (folder / "steps.jsonl").open("a") as journal:
        journal.write("{oops}\n")

    assert shown(imported(make_recipe(), folder)) == {"r": ("A", "ab")}
    assert "steps.jsonl, line 3" in caplog.text


@synchronous
async def test_a_hang_up_ends_the_proxy_in_good_order(tmp_path, make_recipe, caplog):
    caplog.set_level("INFO")
    folder = tmp_path / "recording"
    attempt(folder, "r", "A", "ab")
    recipe = make_recipe(
        generator={"base_url": "http://127.0.0.1:1/v1"}, verifier={"mechanism": "first-runnable"}
    )
    before = signal.signal(signal.SIGHUP, lambda *_: None)  # The tests may run under nohup.
    try:
        serving = asyncio.create_task(serve_until_stopped(recipe.verifier_spec(), folder))
        while "base URL" not in caplog.text and not serving.done():
            await asyncio.sleep(0.01)
        os.kill(os.getpid(), signal.SIGHUP)
        await asyncio.wait_for(serving, 30)
    finally:
        signal.signal(signal.SIGHUP, before)

    assert shown(read_jsonl(folder / "runs.jsonl", Run)) == {"r": ("A", "ab")}


def record_session(folder, name):
    messages, tools = made.session(), [made.tool("bash", "command"), made.tool("write", "path")]
    with recording_to(folder) as recorder:
        for place, reply in enumerate(messages):
            if reply["role"] == "assistant":
                request = read_request(messages[:place], tools)
                step = RecordedStep(
                    run=name,
                    action_format=request.action_format,
                    tools=tools,
                    messages=[message.model_dump(exclude_none=True) for message in request.chat],
                    candidates=(request.candidate(reply), "pwd"),
                    chosen=0,
                    reply=reply,
                    fallback=None,
                    calls=(),
                    generator_usage=(),
                    sample_chars=(),
                )
                recorder.add(step)
                yield request.state().state_id


@pytest.mark.parametrize("name", [None, "named"])
def test_a_recorded_session_has_the_states_that_the_verifier_saw(tmp_path, name):
    seen = list(record_session(tmp_path, name))

    [found] = read_recorded(tmp_path)

    assert [state.state_id for state in found.run.states()] == seen
    assert all(step.candidates == (step.command, "pwd") for step in found.run.steps)


def test_a_first_reading_that_pairs_rest_on_is_not_rewritten(tmp_path):
    list(record_session(tmp_path, None))
    [found] = read_recorded(tmp_path)
    steps = [s.model_copy(update={"follow_ups": ()}) for s in found.run.steps[1::2]]
    first = found.run.model_copy(update={"task": found.first_message, "steps": tuple(steps)})
    write_jsonl(tmp_path / "runs.jsonl", [first])
    (tmp_path / WRITTEN).write_text(json.dumps({first.run_id: fingerprint(first)}))
    (tmp_path / "pairs.jsonl").touch()

    write_runs(tmp_path)

    assert list(read_jsonl(tmp_path / "runs.jsonl", Run)) == [first]
