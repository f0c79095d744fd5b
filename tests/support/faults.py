"""A small pipeline, and its commands run so that they are killed or find the disk full.

Each command is the real one, in a process of its own. It is forked from one that has already
imported the model libraries, which else would take far longer than the work.
"""

import asyncio
import hashlib
import json
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

from tests.support.model_server import ModelServer, completion, say
from tests.support.teacher_server import TeacherServer, fair_score, fair_verdict
from tests.support.trajectories import trial, vanillux

STAGES = {
    "collect": ["collect", "recipe.yaml"],
    "import": ["import", "recipe.yaml", "job"],
    **{
        stage: [*stage.split(), "recipe.yaml"]
        for stage in (
            *("resample", "pairs", "judge", "balance", "train", "export"),
            *("eval offline", "eval online", "report"),
        )
    },
}
_PRELOADED = [
    *("tests.support.faults", "midharness.cli.commands", "midharness.pipeline"),
    *("midharness.train.fit", "midharness.llm.engine", "midharness.teacher.live"),
    *("midharness.environments.embedded.attempts", "midharness.verifier.opening"),
    "transformers.models.llama.modeling_llama",
]
# These hold times, or entries in the order of their arrival.
_VARYING = (
    *("*.lock", "stages/*", "ledger.jsonl", "samples.jsonl", "eval-work/*", "eval-work/*/*"),
    *("train_results.json", "trainer_state.json"),
    *("online/*/tournaments.jsonl", "online/*/result.json"),
)


@dataclass(frozen=True)
class Fault:
    kill_at_change: int | None = None
    """Just before the process's nth writing, renaming or removal of a file."""
    kill_after_cpu_seconds: float | None = None
    file_bytes: int | None = None
    """No file may grow beyond this."""


@dataclass(frozen=True)
class Ending:
    code: int
    output: str
    changes: int
    cpu_seconds: float


def command(folder, arguments, fault=None):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    figures = context.RawArray("d", 2)
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(
        target=_child, args=(folder, arguments, fault or Fault(), writer, figures)
    )
    process.start()
    writer.close()
    with reader, open(reader.fileno(), errors="replace", closefd=False) as pipe:
        output = pipe.read()
    process.join()
    return Ending(process.exitcode, output, int(figures[0]), figures[1])


def _child(folder, arguments, fault, pipe, figures):
    from midharness.cli import main

    os.chdir(folder)
    os.dup2(pipe.fileno(), 1)
    os.dup2(pipe.fileno(), 2)
    sys.argv, sys.dont_write_bytecode = ["midharness", *arguments], True

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.truncate"):
            figures[0] += 1
            if figures[0] == fault.kill_at_change:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    if fault.kill_after_cpu_seconds:
        # Unhandled, this signal ends a process as SIGKILL does, and its clock ignores the load.
        signal.setitimer(signal.ITIMER_PROF, fault.kill_after_cpu_seconds)
    if fault.file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault.file_bytes, fault.file_bytes))
    try:
        main()
    finally:
        figures[1] = sum(os.times()[:2])


def _model(body):
    """A generator and a verifier whose answers follow from the request alone."""
    prompt = "".join(message["content"] for message in body["messages"])
    if body.get("continue_final_message"):
        words = [
            _hash(f"{prompt}{body['seed'] + place}".encode())[:4] for place in range(body["n"])
        ]
        return completion([say(f" echo {word}") for word in words])
    if "Yes or No" in prompt:
        return completion([say("No")], {"No": -5.0, "Yes": fair_score(prompt) - 11.0})
    verdict = fair_verdict(prompt)
    scores = json.loads(verdict)["scores"]
    logprobs = {label: score - 11.0 for label, score in scores.items()}
    return completion([say(verdict)], logprobs if body.get("logprobs") else None)


@contextmanager
def servers():
    """A teacher, and one server for the generator and the verifier."""
    models, started, over = ModelServer(_model), threading.Event(), threading.Event()

    async def serve():
        async with models.running():
            started.set()
            await asyncio.to_thread(over.wait)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    started.wait()
    try:
        with TeacherServer() as teacher:
            yield teacher, models
    finally:
        over.set()
        thread.join()


def small_model(folder):
    from tests.support.models import save_model, tiny_config

    return save_model(folder, tiny_config("llama", initializer_range=0.1))


def set_up(folder, model, teacher, models, variants=("decision",), mode="pairwise"):
    """The recipe, and a job to import."""
    for number in range(4):
        trial(folder / "job" / f"task{number}__1", vanillux(task=f"Do task {number}."))
    trainer = {"max_steps": 4, "save_steps": 1, "gradient_accumulation_steps": 1}
    recipe = {
        "model": model,
        "data_dir": "data",
        "checkpoint_dir": "checkpoints",
        "generator": {"base_url": models.url, "n": 3, "action_format": "line"},
        "collect": {"tasks": 4, "runs": 1, "families": ["copy", "show"]},
        "prompt": {"templates": "short", "history_chars": 300},
        "teacher": {"base_url": teacher.url, "budget_usd": 1000, "concurrency": 4, "mode": mode},
        "balance": {"analysis_share": 0.3},
        "train": {
            "variants": list(variants),
            "lora": {"r": 4},
            "trainer": trainer | {"per_device_train_batch_size": 2},
        },
        "verifier": {"check": False},
        "eval": {"tasks": 2, "runs": 1, "states": 2},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def results(folder):
    """Every file's hash, but only the name of those that differ between two unbroken runs."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): not any(map(path.match, _VARYING))
        and _hash(path.read_bytes())
        for path in found
    }


def _hash(content):
    return hashlib.sha256(content).hexdigest()


def restore(copy, folder):
    """To the same place, since an export records its own path."""
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)


@contextmanager
def nearly_full(disk, free_bytes):
    """Fills `disk`, which must be a small file system of its own."""
    with NamedTemporaryFile(dir=disk, buffering=0) as filler:
        with suppress(OSError):
            filler.write(bytes(max(shutil.disk_usage(disk).free - free_bytes, 0)))
        yield


def is_clear(ending):
    """Either the room was enough, or the user is told what to do and nothing else."""
    last = ending.output.strip().rpartition("\n")[2]
    told = ending.code == 1 and last.startswith("Error: Could not write") and "make room" in last
    return "Traceback" not in ending.output and (ending.code == 0 or told)
