"""Requests a second, beside Curator, on the same prompts and the same instant loopback server.

    python -m venv /tmp/curator && /tmp/curator/bin/pip install bespokelabs-curator==0.1.31
    python -m benchmarks.teacher_throughput --curator-python /tmp/curator/bin/python

Each client runs in its own process, and its imports are not timed. `whole` is from the call to its
return. `sending` is from the first request to the last, which leaves out setting up and saving.
"""

import argparse
import json
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import openai  # noqa: F401 (Imported before the clock starts, as Curator is.)

from benchmarks.common import machine, plain_messages, real_runs
from midharness.recipe.recipe import Recipe
from midharness.stages.judge import judge
from tests.support.teacher_server import Received, TeacherServer
from tests.support.teacher_setup import paired, recipe_for


def time_ours(recipe: Recipe) -> tuple[int, float]:
    started = time.perf_counter()
    return int(judge(recipe).counts["pairs_judged"] or 0), time.perf_counter() - started


def time_curator(python: str, recipe: Recipe, concurrency: int) -> tuple[int, float]:
    prompts = recipe.data_dir / "prompts.json"
    prompts.write_text(json.dumps(list(plain_messages(recipe))))
    script = Path(__file__).with_name("teacher_curator.py")
    command = [python, str(script), str(recipe.teacher.base_url), str(prompts), str(concurrency)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Curator failed:\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    return result["answers"], result["seconds"]


def compare(name: str, curator_python: str | None, concurrency: int, **teacher: object) -> None:
    arrivals = []

    def note_arrival(received: Received) -> None:
        if received.text:  # Curator opens with an empty probe.
            arrivals.append(time.perf_counter())

    with TemporaryDirectory() as folder, TeacherServer(note_arrival, keep_requests=False) as server:
        recipe = paired(recipe_for(folder, server.url, **teacher), real_runs())
        if curator_python:
            answers, seconds = time_curator(curator_python, recipe, concurrency)
        else:
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                answers, seconds = child.submit(time_ours, recipe).result()
    sending = len(arrivals) / (arrivals[-1] - arrivals[0])
    print(f"{name:<42}{answers:>8,}{answers / seconds:>8.0f}{sending:>9.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curator-python", help="the interpreter of Curator's environment")
    curator = parser.parse_args().curator_python
    real_runs()
    print(f"{machine()}\n{'Requests a second':<42}{'answers':>8}{'whole':>8}{'sending':>9}")
    compare("midharness, defaults", None, 32)
    compare("midharness, Chat Completions", None, 32, api="chat", model="m", price=0)
    if curator:
        compare("Curator, 32 at a time", curator, 32)
        compare("Curator, no limit", curator, 0)
    else:
        print("Curator was not run: give --curator-python.")


if __name__ == "__main__":
    main()
