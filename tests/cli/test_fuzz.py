"""Whatever text comes in, only our own errors come out, and soon."""

import json
import random
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest

from midharness.core.api_keys import error_without_keys
from midharness.core.errors import RecipeError
from midharness.core.records import Step
from midharness.judging.verdicts import InvalidReply, parse_verdict
from midharness.recipe.loading import BUNDLED, load_recipe
from midharness.trajectories.actions import ActionFormat, parse_action
from midharness.trajectories.discovery import read_runs
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.leaks import without_leak
from tests.support import trajectories as made
from tests.support.teacher_server import verdict
from tests.support.trajectories import FORMATS

PIECES = [
    *'{}[]",:\\\n\r\t\0 é字',
    *("<think>", "</think>", "\n</think>\n", "```bash\n", "\n```", "\\udc80", "\ufeff"),
    *("null", "true", "NaN", "1e999", "-0", "9" * 5000, '{"commands": ', '"winner": '),
]
VALUES = ["null", "true", "NaN", "1e999", "9" * 400, '""', '"\\udc80"', "[]", "{}", "[{}]"]
VALUES += ['{"\\udc80": 1}', "[" * 90 + "]" * 90, "[" * 600 + "]" * 600]
SCALAR = re.compile(r'(?<=: )(?:"(?:[^"\\]|\\.)*"|\d+)')


def mutated(text, rng, pieces=PIECES):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 1, 20])
        new = rng.choice([rng.choice(pieces), "", text[start:end] * 2])
        if rng.random() < 0.7 and (scalars := list(SCALAR.finditer(text))):
            start, end = rng.choice(scalars).span()
            inside = json.dumps("".join(rng.choices(pieces, k=4)))
            new = rng.choice([rng.choice(VALUES), inside, text[start : end - 1] + inside[1:]])
        text = text[:start] + new + text[end:]
    return text


@pytest.mark.parametrize("sample", FORMATS)
def test_a_damaged_file_gives_a_run_that_can_be_stored_or_a_named_failure(tmp_path, sample):
    rng, kinds = random.Random(sample.__name__), set()
    folder = made.trial(tmp_path / "a__1", sample())
    whole = {path: path.read_text() for path in sorted(folder.rglob("*.json"))}
    whole[tmp_path / "lines.jsonl"] = f"{json.dumps(sample())}\n" * 2
    whole[tmp_path / "bare.json"] = json.dumps(sample())
    for path, text in [*whole.items()] * 25:
        path.write_text(mutated(text, rng), "utf-8")
        for found in read_runs([folder if folder in path.parents else path]):
            kinds.add(type(found))
            if isinstance(found, Unreadable):
                assert found.place.startswith(str(tmp_path)) and found.cause
            else:
                assert found.run.model_dump_json()
                assert not found.transcript or found.transcript.model_dump_json()
        path.write_text(text)
    assert len(kinds) == 2


def test_a_damaged_reply_gives_a_verdict_that_can_be_stored_or_is_invalid():
    rng, valid = random.Random(0), 0
    for _ in range(2000):
        with suppress(InvalidReply):
            valid += bool(parse_verdict(mutated(verdict("TIE", 5, 5), rng)).model_dump_json())
    assert 100 < valid < 1900


@pytest.mark.parametrize("form", get_args(ActionFormat))
def test_a_damaged_action_is_a_command_or_none(form):
    rng, actions = random.Random(form), set()
    texts = [made.terminus_reply("ls\n"), "```bash\nls\n```", '{"command": "ls"}']
    texts.append("<mswea_bash_command>ls</mswea_bash_command>")
    for _ in range(400):
        text = mutated(rng.choice(texts), rng)
        call = {"function": {"name": "bash", "arguments": text}}
        action = parse_action({"content": text, "tool_calls": [call]}, form)
        actions.add(action and bool(action.encode()))
    assert actions == {None, True}


def test_a_damaged_recipe_loads_or_is_named(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "mine.yaml", 0
    pieces = [*PIECES, "&a ", "*a", "<<: ", "? ", "- ", "!!set ", "!!int ", "~x/", "%YAML 1.3\n"]
    for _ in range(120):
        path.write_text(mutated((BUNDLED / "tmax-9b.yaml").read_text(), rng, pieces), "utf-8")
        try:
            load_recipe(path)
        except RecipeError as error:
            refused += 1
            assert "mine.yaml" in str(error)
    assert 0 < refused < 120


def test_echoes_of_leaked_reasoning_are_found_as_a_plain_search_finds_them():
    rng = random.Random(0)
    for _ in range(100):
        leaked, lines = (
            ["".join(rng.choices("ab", k=rng.randint(*size))) for _ in range(20)]
            for size in [(6, 11), (0, 30)]
        )
        command = "\n".join(["ls", "</think>", *leaked])

        step = without_leak(Step(command=command, observation="\n".join(lines)))

        kept = [line for line in lines if not any(text in line for text in leaked if len(text) > 7)]
        assert step.observation == "\n".join(kept)


def read_repetitive_text(count):
    """Each of these is read in one pass, or else in `count` passes."""
    for unit in '{"', '{"a":', '{"a": "</think>', '{"a" </think>', '{"a":1}', "x```bash\n", "{ ":
        with suppress(InvalidReply):
            parse_verdict(unit * count)
        for form in get_args(ActionFormat):
            parse_action({"content": unit * count}, form)
    leak, output = (
        "\n".join(f"{word} {n}." for n in range(count // 4)) for word in ("thought", "t")
    )
    without_leak(Step(command=f"ls\n</think>\n{leak}", observation=output))
    error_without_keys("a-" * count)


def test_repetitive_text_is_read_to_its_end():
    """It takes about two seconds of CPU. With any step quadratic, it takes many minutes."""
    code = f"import resource, {__name__} as fuzz; resource.setrlimit(resource.RLIMIT_CPU, (60, 60))"
    code += "; fuzz.read_repetitive_text(300_000)"

    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
    )
