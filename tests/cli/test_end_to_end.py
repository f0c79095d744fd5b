"""The whole job, through the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from midharness.core.records import Run
from midharness.store.files import read_jsonl
from tests.support.models import SMOL, qwen_config, save_model
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import made_up_runs

PROGRAM = Path(sys.executable).parent / "midharness"


def midharness(folder, *arguments, fails=False, **environment):
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "COLUMNS": "200", **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    lines = done.stderr.splitlines()
    imports = {line.split("|")[-1].strip() for line in lines if line.startswith("import time:")}
    done.stderr = "\n".join(line for line in lines if not line.startswith("import time:"))
    assert bool(done.returncode) == fails and "Traceback" not in done.stderr, done.stderr
    done.used_torch = "torch" in imports
    return done


def write_recipe(folder, model, teacher_url, **sections):
    teacher = {"base_url": teacher_url, "budget_usd": 100}
    train = {"lora": {"r": 4}, "trainer": {"max_steps": 2, "gradient_accumulation_steps": 1}}
    settings = {"model": model, "teacher": teacher, "train": train, **sections}
    (folder / "my recipe.yaml").write_text(json.dumps(settings))
    return "my recipe.yaml"


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in found}


def test_a_small_quickstart_runs_every_stage_and_a_second_run_does_no_work(tmp_path):
    small = {
        "collect": "{tasks: 8, runs: 1, families: [copy, delete-folder, make-executable, show]}",
        "pairs.both_orders": "true",
        "train.score": "{max_steps: 1, warmup_steps: 0}",
        "train.decision": "{max_steps: 1, warmup_steps: 0}",
        "eval": "{tasks: 2, runs: 1, states: 1}",
    }
    command = ["run", "quickstart", *(f"--set={key}={value}" for key, value in small.items())]

    first = midharness(tmp_path, *command)
    written = files(tmp_path)
    second = midharness(tmp_path, *command)

    assert files(tmp_path) == written and not second.used_torch
    assert "current" not in first.stdout and " s)" not in second.stdout
    assert first.stdout.count("Pass@1") >= 4 and "checkpoints/quickstart/export" in first.stdout
    data = tmp_path / "data" / "quickstart"
    collected = list(read_jsonl(data / "runs.jsonl", Run))
    assert {len(step.candidates) for run in collected for step in run.steps} == {8}
    for setting in "base", "distilled-score", "distilled-decision":
        unseen = {run.task for run in read_jsonl(data / "online" / setting / "runs.jsonl", Run)}
        assert len(unseen) == 2 and not unseen & {run.task for run in collected}
    for variant in "score", "decision":
        manifest = tmp_path / "checkpoints" / "quickstart" / "export" / variant / "manifest.json"
        assert json.loads(manifest.read_text())["base_model"] == SMOL


def test_real_runs_become_checked_adapters(tmp_path, shared_data):
    source = shared_data / "deep-states.jsonl"
    texts = [step.command for run in read_jsonl(source, Run) for step in run.steps]
    model = save_model(tmp_path / "model", qwen_config(width=32, vocab=2048), texts)

    with TeacherServer(keep_requests=False) as teacher:
        recipe = write_recipe(tmp_path, model, teacher.url)
        midharness(tmp_path, "import", recipe, source)
        for stage in "pairs", "judge", "balance":
            assert not midharness(tmp_path, stage, recipe).used_torch
        midharness(tmp_path, "train", recipe)
        exported = midharness(tmp_path, "export", recipe)

    assert exported.stdout.count("vllm serve") == 2
    assert (
        pq.read_metadata(tmp_path / "data/my recipe/corpus/decision/train.parquet").num_rows > 1000
    )
    results = json.loads(
        (tmp_path / "checkpoints/my recipe/decision/train_results.json").read_text()
    )
    assert results["rows_too_long"] == 0 and results["row_tokens"] > 2 * results["computed_tokens"]


def test_no_key_or_credential_leaves_the_runs_and_other_sizes_reuse_the_corpus(tmp_path, tiny_qwen):
    key, credential = "sk-planted" + "k3y" * 10, "ghp_" + "s3cr3t" * 6
    runs = [run.model_dump() for run in made_up_runs(tasks=4, steps=2)]
    for run in runs:
        run["steps"][0]["observation"] = f"remote https://{credential}@example.org"
    (tmp_path / "raw.jsonl").write_text("\n".join(map(json.dumps, runs)))

    with TeacherServer() as teacher:
        sections = {"verifier": {"max_tokens": 2}, "eval": {"states": 1}}
        recipe = write_recipe(tmp_path, tiny_qwen, teacher.url, **sections)
        midharness(tmp_path, "import", recipe, "raw.jsonl")
        done = midharness(tmp_path, "run", recipe, OPENAI_API_KEY=key)
        calls = teacher.calls
        other = (
            "data_dir=b",
            "checkpoint_dir=c",
            "corpus_from=data/my recipe",
            "train.variants=[decision]",
        )
        midharness(tmp_path, "run", recipe, *(f"--set={change}" for change in other))

    assert teacher.calls == calls > 0 and (tmp_path / "c/export/decision/manifest.json").exists()
    texts = [done.stdout, done.stderr, *(json.dumps(asked.body) for asked in teacher.requests)]
    for path in files(tmp_path):
        if path.suffix == ".parquet":
            texts.append(str(pq.read_table(path).to_pylist()))
        elif path.name not in ("raw.jsonl", "runs.jsonl"):
            texts.append(path.read_text(errors="replace"))
    assert not any(key in text or credential in text for text in texts)
    assert any("[credential 1]" in text for text in texts)


def test_help_imports_no_model_library(tmp_path):
    done = midharness(tmp_path, "--help")

    assert "collect" in done.stdout and not done.used_torch


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "quikstart"], "one of: local, quickstart"),
        (["pairs", "quickstart"], "Run `midharness import` or `midharness collect` first"),
        (["train", "tmax-4b"], "corpus_from"),
        (["export", "quickstart"], "Run `midharness train` first"),
        (["pairs", "quickstart", "--set", "pair.scheme=all"], "Did you mean pairs"),
        (["import", "quickstart", "absent.json"], "absent.json"),
    ],
)
def test_a_mistake_gets_a_message_with_the_next_step(tmp_path, arguments, message):
    assert message in midharness(tmp_path, *arguments, fails=True).stderr
