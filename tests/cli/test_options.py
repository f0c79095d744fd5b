"""What every command shares."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

PROGRAM = Path(sys.executable).parent / "midharness"


def test_the_version_is_the_packages():
    said = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, check=True)

    assert said.stdout == f"midharness {version('midharness')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bal", ["balance"]),
        ("run q", ["quickstart", "quiet.yaml"]),
        ("run quickstart --set teacher.bud", ["teacher.budget_usd"]),
    ],
)
def test_bash_completes_commands_recipes_and_keys(tmp_path, typed, offered):
    (tmp_path / "quiet.yaml").touch()
    asking = {"COMP_WORDS": f"midharness {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = {**os.environ, **asking, "_MIDHARNESS_COMPLETE": "complete_bash"}

    said = subprocess.run([PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert said.stdout.split() == offered
