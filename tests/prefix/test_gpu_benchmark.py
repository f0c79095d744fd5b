"""The GPU benchmark at its tiny size, as a machine with few packages would run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import runpy, sys
sys.modules |= dict.fromkeys(["trl", "datasets", "pydantic", "deepspeed"])
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_it_proves_and_times_with_only_torch_transformers_and_peft():
    finished = subprocess.run(
        [sys.executable, "-c", PROGRAM, "--size", "tiny", "--seconds", "0"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )

    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "A CPU, not a GPU" in finished.stdout and "Gradient error" in finished.stdout
    assert re.findall(r"\dx the speed of .* \(target: (\d+)x\)", finished.stdout) == ["4", "10"]
