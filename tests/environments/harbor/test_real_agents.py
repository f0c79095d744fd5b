"""Real Harbor and real agents, through the proxy, in front of a scripted generator."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

from midharness.core.errors import ModelError
from midharness.core.records import Run
from midharness.environments.harbor import dataset
from midharness.environments.harbor.installation import HarborError
from midharness.environments.harbor.trials import ended_trials
from midharness.stages.collect import collect
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl
from midharness.trajectories.recorded.runs import read_recorded
from tests.support.model_server import proxy_of
from tests.support.scripted_generator import MODEL, REASONING, SUBMIT

COLLECT = """
import signal, sys
from midharness.recipe.recipe import Recipe
from midharness.stages.collect import collect
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
collect(Recipe.model_validate_json(sys.argv[1]))
"""
KEY = "sk-test-not-for-job-folders"
OTHERS = ("echo other 0", "echo other 1")


def stored(recipe):
    return list(read_jsonl(recipe.data.runs, Run))


def start_collecting(recipe):
    return subprocess.Popen([sys.executable, "-c", COLLECT, recipe.model_dump_json()])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_terminus_collection_survives_a_kill_and_an_outage(
    recipe_with, generator, installed, monkeypatch, caplog
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("MIDHARNESS_API_KEY", f"{KEY}-of-the-proxy")
    recipe = recipe_with(
        tasks=3,
        runs=2,
        where={"task_complexity": ["complex"]},
        concurrency=6,
        program=installed("harbor"),
    )

    def results(word):
        return list(recipe.data_dir.glob(f"harbor/*/job-*/{word}__*/result.json"))

    # Killed when both apple runs have finished and both pear runs are under way.
    held, release = threading.Semaphore(0), threading.Event()

    def hold_pears(word, turn):
        if (word, turn) == ("pear", 1):
            held.release()
            release.wait(240)

    generator.before_step = hold_pears
    with start_collecting(recipe) as first:
        try:
            wait_until(lambda: len(results("apple")) == 2 or first.poll() is not None)
            assert first.poll() is None and held.acquire(timeout=60) and held.acquire(timeout=60)
            family = psutil.Process(first.pid).children(recursive=True)
            assert not any(KEY in " ".join(child.cmdline()) for child in family if alive(child))
        finally:
            first.kill()
            release.set()
    wait_until(lambda: not any(map(alive, family)))
    apples = {path.parent.name for path in results("apple")}

    # The generator goes out of order at the next step.
    generator.before_step = lambda word, turn: setattr(generator, "refusal", 401)
    with pytest.raises(ModelError, match="is not working"):
        collect(recipe)
    assert not recipe.data.runs.exists()

    generator.refusal, generator.before_step = None, lambda word, turn: None
    generator.requests.clear()
    monkeypatch.setattr(dataset, "TRIES", 2)
    monkeypatch.setenv("FAIL_ONCE", str(recipe.data_dir / "failed-once"))
    result = collect(recipe)

    runs, last_jobs = stored(recipe), sorted(recipe.data_dir.glob("harbor/*/job-*/"))[-2:]
    assert Counter((run.task_id, run.reward, run.error) for run in runs) == {
        ("test/apple", 1, None): 2,
        ("test/pear", 1, None): 2,
        ("test/unbuildable", None, "RuntimeError"): 2,
    }
    assert apples < {run.run_id for run in runs}
    assert "apple" not in json.dumps(generator.requests)
    assert {(body["temperature"], body["n"]) for body in generator.requests} == {(0.8, 4)}
    for run in runs[:4]:
        word = run.task_id.removeprefix("test/")
        assert run.task == f"Write the word {word} to /app/word.txt."
        assert run.steps[1].candidates == (None, "cat /app/word.txt", *OTHERS)
        assert f"\n{word}\n" in run.steps[1].observation
    assert result.counts["pass_at_1"] == pytest.approx(4 / 6)
    assert result.counts["records_without_results"] == 2
    assert result.counts["trials_without_records"] == result.counts["crashed_runs"] == 2
    [slow] = (t for t in ended_trials(last_jobs[0]) if t.task_id == "test/pear" and t.error)
    assert slow.error == "EnvironmentStartTimeoutError" and slow.deserves_retry
    assert result.counts["trials_retried"] >= 3 and result.counts["runs_without_reward"] == 2
    assert all(run.run_id in caplog.text.partition("count as failures")[2] for run in runs[4:])
    assert REASONING not in recipe.data.runs.read_text()
    assert generator.keys == {"Bearer none"}
    files = [path for path in recipe.data_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]

    assert pairs(recipe).counts["pairs"] >= 12
    generator.refusal = 503
    assert collect(recipe).seconds is None


def test_ctrl_c_returns_only_when_harbor_has_stopped(recipe_with, generator, installed):
    recipe = recipe_with(task_names=["apple"], program=installed("harbor"))
    started, release = threading.Event(), threading.Event()
    generator.before_step = lambda word, turn: (started.set(), release.wait(120))

    with start_collecting(recipe) as process:
        try:
            assert started.wait(120)
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            process.wait(90)
        finally:
            process.kill()
            release.set()

    assert family and not any(map(alive, family))
    [trial] = ended_trials(*recipe.data_dir.glob("harbor/*/job-*/"))
    assert trial.error == "CancelledError" and not trial.finished


def test_nothing_is_stored_when_no_trial_reaches_a_first_step(recipe_with, installed, monkeypatch):
    monkeypatch.setattr(dataset, "TRIES", 1)
    recipe = recipe_with(task_names=["unbuildable"], program=installed("harbor"))

    with pytest.raises(HarborError, match="None of the 1 trials got as far as a first step"):
        collect(recipe)

    [trial] = ended_trials(*recipe.data_dir.glob("harbor/*/job-*/"))
    assert not trial.finished and not recipe.data.runs.exists()


def test_vanillux2_outlives_a_slow_command_and_a_small_thread_pool(
    recipe_with, generator, installed
):
    if not (checkout := os.environ.get("TMAX_CHECKOUT")):
        pytest.skip("Vanillux2 is in no package. Set TMAX_CHECKOUT to a clone of TMAX.")
    agents = min(32, os.cpu_count() + 4) + 2
    recipe = recipe_with(
        runs=agents,
        concurrency=agents,
        task_names=["apple"],
        agent="vanillux2",
        agent_options={"command_timeout": 3},
        python_path=[checkout],
        program=installed("harbor"),
    )
    recipe = recipe.model_copy(
        update={"generator": recipe.generator.model_copy(update={"concurrency": agents})}
    )
    together = threading.Barrier(agents, timeout=60)
    generator.before_step = lambda word, turn: turn or together.wait()
    generator.script = lambda word: ["sleep 30", f"echo {word} > /app/word.txt"]

    result = collect(recipe)

    assert result.counts["pass_at_1"] == 1 and not together.broken
    assert result.counts["observations_from_trajectories"] == agents
    assert {body["temperature"] for body in generator.requests} == {0.8}
    for run in stored(recipe):
        slow, _, last = run.steps
        assert slow.observation.endswith("(exit_code=124)")
        assert last.candidates == (None, SUBMIT, *OTHERS)
        assert last.observation.startswith(SUBMIT.removeprefix("echo "))
    assert pairs(recipe).counts["pairs"] == 9


def test_unpatched_vanillux2_ends_at_a_slow_command_and_is_graded_once(
    recipe_with, generator, installed
):
    if not (checkout := os.environ.get("TMAX_CHECKOUT")):
        pytest.skip("Vanillux2 is in no package. Set TMAX_CHECKOUT to a clone of TMAX.")
    recipe = recipe_with(
        task_names=["apple"],
        agent="vanillux2",
        agent_options={"command_timeout": 1},
        patch_timeouts=False,
        python_path=[checkout],
        program=installed("harbor"),
    )
    generator.script = lambda word: [f"echo {word} > /app/word.txt", "sleep 30"]

    counts = collect(recipe).counts

    assert [(run.reward, run.error) for run in stored(recipe)] == [(1, "RuntimeError")]
    assert (counts["pass_at_1"], counts["trials_retried"]) == (1, 0)


def test_mini_swe_agent_runs_through_the_proxy(make_recipe, generator, installed, tmp_path):
    recipe = make_recipe(
        model=MODEL,
        generator={"base_url": generator.url, "n": 4},
        verifier={"mechanism": "first-runnable"},
    )
    # It runs commands on the host, so the script stays in the test's folder.
    generator.script = lambda word: [f"echo {word} > word.txt"]
    command = [installed("mini"), "--yolo", "--exit-immediately", "-m", f"openai/{MODEL}"]
    command += ["-t", "Write the word fig.", "-o", tmp_path / "own.json"]
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "OPENAI_API_KEY": "unused",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }

    async def run():
        async with proxy_of(recipe, record=tmp_path / "record") as url:
            variables["OPENAI_API_BASE"] = f"{url}/runs/mini/v1"
            await asyncio.to_thread(
                subprocess.run, command, cwd=tmp_path, env=variables, timeout=120, check=True
            )

    asyncio.run(run())

    [recording] = read_recorded(tmp_path / "record")
    assert (tmp_path / "word.txt").read_text() == "fig\n"
    assert [step.candidates for step in recording.run.steps] == [
        (None, "echo fig > word.txt", *OTHERS),
        (None, SUBMIT, *OTHERS),
    ]


def test_vanillux2_without_its_code_is_named_before_any_work(recipe_with, installed):
    recipe = recipe_with(agent="vanillux2", program=installed("harbor"))

    with pytest.raises(HarborError, match=r"(?s)No module named 'Vanillux2Agent'.*git clone"):
        collect(recipe)

    assert not list(recipe.data_dir.glob("harbor/*/job-*"))
