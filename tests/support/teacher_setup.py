"""Small data folders for the teacher's tests, and a judge to kill."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

from midharness.core.records import Failure, Judgment, Run, Step
from midharness.recipe.recipe import Recipe
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl, write_jsonl
from midharness.teacher.requests import Requests


def made_up_runs(tasks=1, steps=1, candidates=5, task_chars=50, output_chars=50):
    """With three or more candidates, a ring has one pair for each."""
    return [
        Run(
            run_id=f"run{task}",
            task_id=f"task{task}",
            task=f"Task {task}: ".ljust(task_chars, "t"),
            steps=[
                Step(
                    command=f"cat part{step}",
                    observation=f"Part {step}: ".ljust(output_chars, "o"),
                    candidates=[f"echo {task} {step} {number}" for number in range(candidates)],
                )
                for step in range(steps)
            ],
        )
        for task in range(tasks)
    ]


def recipe_for(folder, url, *, sections=None, **teacher):
    """A key in the usual variable is never picked up."""
    defaults = {"budget_usd": 1e6, "api_key_env": "TEACHER_KEY", "batch": {"poll_seconds": 0.01}}
    return Recipe(
        model="unused",
        data_dir=folder,
        checkpoint_dir=folder,
        teacher={**defaults, "base_url": url, **teacher},
        **sections or {},
    )


def paired(recipe, runs):
    write_jsonl(recipe.data.runs, runs)
    pairs(recipe)
    return recipe


def changed(recipe, **teacher):
    settings = recipe.model_dump()
    return Recipe.model_validate(settings | {"teacher": settings["teacher"] | teacher})


def tariff_for(settings):
    return Requests(settings, "pairwise", {}).tariff


def judgments(recipe):
    return list(read_jsonl(recipe.data.judgments, Judgment))


def failures(recipe):
    return list(read_jsonl(recipe.data.failures, Failure))


def ledger_lines(recipe, event):
    entries = map(json.loads, recipe.data.ledger.read_bytes().splitlines())
    return [entry for entry in entries if entry["event"] == event]


def as_first_release(recipe):
    """Takes out of a data folder what the first release did not write."""
    lines = [json.loads(line) for line in recipe.data.ledger.read_bytes().splitlines()]
    for line in lines:
        line.pop("address", None)
    recipe.data.ledger.write_text("".join(json.dumps(line) + "\n" for line in lines))
    for path in recipe.data_dir.glob("stages/*.json"):
        record = json.loads(path.read_bytes())
        record["settings"].pop("address", None)
        path.write_text(json.dumps(record))
    for path in recipe.data_dir.rglob("*.originals.json"):
        path.unlink()


def arguments(stage, recipe):
    path = recipe.data_dir / "recipe.yaml"
    path.write_text(recipe.model_dump_json())
    return [stage, str(path)]


def command(stage, recipe):
    main = "from midharness.cli import main; main()"
    return [sys.executable, "-c", main, *arguments(stage, recipe)]


def start_judge(recipe, server, until_calls):
    """A real process, once the server has had that many calls or the process has ended."""
    silent = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    # A shell's background job ignores Ctrl-C, and would hand that on.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(command("judge", recipe), preexec_fn=heeding, **silent)
    while server.calls < until_calls and process.poll() is None:
        time.sleep(0.002)
    assert not process.poll(), "The judge failed by itself."
    return process


def kill_judge(recipe, server, *, after_calls, after_seconds):
    """False if the judge finished first."""
    process = start_judge(recipe, server, server.calls + after_calls)
    time.sleep(after_seconds)
    process.kill()
    assert process.wait() <= 0, "The judge failed by itself."
    return process.returncode < 0
