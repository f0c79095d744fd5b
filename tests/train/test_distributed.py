"""The README's `accelerate launch` line, on two CPU processes, of one machine or of two."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
from typer.testing import CliRunner

from midharness.stages.export import export
from midharness.stages.train import train
from midharness.train.__main__ import app
from tests.support.corpora import with_corpus
from tests.support.teacher_setup import made_up_runs
from tests.support.training import adapter, adapter_error, tiny_recipe

VARIANTS = ["reasoning", "decision", "score"]


def uneven_recipe(folder, model, accumulation):
    """Processes get unequal rows, labels and passes, and one has nothing in the last step."""
    trainer = {
        "gradient_accumulation_steps": accumulation,
        "per_device_train_batch_size": 3,
        "save_steps": 2,
    }
    recipe = tiny_recipe(folder, model, trainer=trainer, variants=VARIANTS, pass_tokens=600)
    runs = made_up_runs(tasks=4, steps=2, candidates=4)
    return with_corpus(recipe, runs, reasoning=lambda rng: "x" * rng.choice([2, 2, 64, 2500]))


@pytest.fixture(scope="module")
def alone(tmp_path_factory, tiny_qwen):
    recipe = uneven_recipe(tmp_path_factory.mktemp("alone"), tiny_qwen, accumulation=4)
    return recipe, train(recipe)


def launch(config, folders):
    """A launcher in each folder, on its recipe.yaml. Each stands for a machine."""
    config_file = CliRunner().invoke(app, ["--config", config]).stdout.strip()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    programs = Path(sys.executable).parent
    environment = {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }

    def launcher(rank, folder):
        return subprocess.run(
            [
                *(programs / "accelerate", "launch", "--config_file", config_file),
                *("--num_machines", str(len(folders)), "--machine_rank", str(rank)),
                *("--num_processes", "2", "--main_process_ip", "127.0.0.1"),
                *("--main_process_port", str(port), "-m", "midharness.train", "recipe.yaml"),
            ],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=400,
        )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(launcher, range(len(folders)), folders))


@pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
@pytest.mark.parametrize("config, machines", [("ddp", 1), ("zero2", 2), ("zero3", 1)])
def test_two_processes_train_the_adapter_of_one(tmp_path, tiny_qwen, alone, config, machines):
    assert find_spec("deepspeed"), "Run `make install`, or install the deepspeed extra."
    if config != "ddp" and not shutil.which("c++") and not os.environ.get("CI"):
        pytest.skip("On a CPU, DeepSpeed needs a C++ compiler")
    recipe = uneven_recipe(tmp_path, tiny_qwen, accumulation=2)
    (tmp_path / "recipe.yaml").write_text(recipe.model_dump_json())

    launched = launch(config, [tmp_path] * machines)

    for one in launched:
        assert one.returncode == 0, one.stdout[-2000:] + one.stderr[-6000:]
    assert f"2 processes, {config}" in launched[0].stderr
    results = train(recipe)
    for variant, found, expected in zip(VARIANTS, results, alone[1], strict=True):
        assert found.seconds is None
        assert found.counts["row_tokens"] == expected.counts["row_tokens"]
        assert adapter_error(adapter(recipe, variant), adapter(alone[0], variant)) < 1e-3
    assert all(result.counts["largest_change_in_nats"] > 0 for result in export(recipe))


@pytest.mark.skipif(sys.platform != "linux", reason="The loopback interface is named for Linux")
@pytest.mark.parametrize(
    "shared, message",
    [(False, "does not see the first machine's checkpoint_dir"), (True, "differ in their corpus.")],
)
def test_machines_that_could_not_work_together_both_refuse(tmp_path, tiny_qwen, shared, message):
    folders = [tmp_path / "first", tmp_path / "second"]
    for tasks, folder in enumerate(folders, 4):
        recipe = tiny_recipe(folder, tiny_qwen, made_up_runs(tasks=tasks, steps=2, candidates=4))
        changes = {"checkpoint_dir": tmp_path / "shared"} if shared else {}
        (folder / "recipe.yaml").write_text(recipe.model_copy(update=changes).model_dump_json())

    for one in launch("ddp", folders):
        assert one.returncode != 0 and message in " ".join(one.stderr.split())
    assert not list(tmp_path.rglob(".launch-*"))
