"""The README's `accelerate launch` line, on two CPU processes."""

import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from midharness.recipe.loading import BUNDLED
from midharness.stages.export import export
from midharness.stages.train import train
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


@pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
@pytest.mark.parametrize("config", ["ddp", "zero2", "zero3"])
def test_two_processes_train_the_adapter_of_one(tmp_path, tiny_qwen, alone, config):
    assert find_spec("deepspeed"), "Run `make install`, or install the deepspeed extra."
    if config != "ddp" and not shutil.which("c++") and not os.environ.get("CI"):
        pytest.skip("On a CPU, DeepSpeed needs a C++ compiler")
    recipe = uneven_recipe(tmp_path, tiny_qwen, accumulation=2)
    (tmp_path / "recipe.yaml").write_text(recipe.model_dump_json())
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

    launched = subprocess.run(
        [
            *(programs / "accelerate", "launch"),
            *("--config_file", BUNDLED / "accelerate" / f"{config}.yaml"),
            *("--num_processes", "2", "--main_process_port", str(port)),
            *("-m", "midharness.train", tmp_path / "recipe.yaml"),
        ],
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )

    assert launched.returncode == 0, launched.stdout[-2000:] + launched.stderr[-6000:]
    assert f"2 processes, {config}" in launched.stderr
    results = train(recipe)
    for variant, found, expected in zip(VARIANTS, results, alone[1], strict=True):
        assert found.seconds is None
        assert found.counts["row_tokens"] == expected.counts["row_tokens"]
        assert adapter_error(adapter(recipe, variant), adapter(alone[0], variant)) < 1e-3
    assert all(result.counts["largest_change_in_nats"] > 0 for result in export(recipe))
