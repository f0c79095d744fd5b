"""Trajectories and stored files as editors and scripts leave them."""

import json
import logging
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from midharness.cli import main
from midharness.core.errors import DataError
from midharness.core.records import Judgment, Run, Step
from midharness.stages.splitting import read_split
from midharness.store import files
from midharness.store.files import read_json, read_jsonl
from midharness.store.journal import Journal
from midharness.store.run_table import RunTable
from midharness.trajectories.discovery import read_runs
from tests.support import trajectories as made
from tests.support.teacher_setup import made_up_runs
from tests.support.trajectories import FORMATS

ENUMERATED = re.compile(r'"(?:role|source)": "(?:user|system|assistant|tool|agent|exit)"')


def as_on_windows(text):
    return ("\ufeff\n" + text.replace("\n", "\n \n").rstrip()).replace("\n", "\r\n").encode()


@pytest.fixture
def midharness(monkeypatch, capsys):
    """The command line. Returns what it said if it failed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["midharness", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        said = capsys.readouterr().err
        return said if ending.value.code else None

    for log in map(logging.getLogger, ["midharness", "midharness_eval"]):
        # The command sets these for good, which would hide later tests' logs from pytest.
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "propagate", True)
    return run


def test_edited_files_in_an_odd_folder_give_the_same_corpus(tmp_path, server, midharness):
    def corpus(folder, saved, edited):
        (folder := tmp_path / folder).mkdir()
        runs = [run.model_dump_json() + "\n" for run in made_up_runs(tasks=6, steps=2)]
        # Two files, joined.
        (folder / "a b.JSONL").write_bytes(
            saved("".join(runs[:3])) + b"\n" + saved("".join(runs[3:]))
        )
        recipe, data = folder / "мой рецепт.yml", folder / "data"
        teacher = f"teacher:\n  base_url: {server.url}\n  budget_usd: 1e3\n"
        recipe.write_bytes(saved(f"model: m\ndata_dir: {data}\n{teacher}"))
        assert not midharness("import", recipe, folder / "a b.JSONL")
        for stage in "pairs", "judge", "balance":
            for path in data.glob("*.json*"):
                path.write_bytes(saved(path.read_text("utf-8-sig")))
            assert not midharness(stage, recipe)
        for name in "judgments.jsonl", "split.json", "ledger.jsonl", "stages/balance.json":
            (data / name).write_bytes(saved(edited((data / name).read_text("utf-8-sig"))))
        calls = server.calls
        assert not midharness("balance", recipe)
        written = [path.read_bytes() for path in sorted(data.glob("corpus/*/*.parquet"))]
        assert not midharness("judge", recipe) and server.calls == calls
        return written

    def other_case(text):
        assert '"winner":' not in text or '"TIE"' in text
        return re.sub(r'(?<=:) ?"(A|B|TIE|train|analysis)"', lambda m: m[0].swapcase(), text)

    clean = corpus("clean", str.encode, str)
    assert len(clean) == 6 and corpus("我的 [runs] é", as_on_windows, other_case) == clean


@pytest.mark.parametrize("sample", FORMATS)
def test_a_trial_reads_the_same_in_any_case_and_encoding(tmp_path, sample):
    [clean] = read_runs([made.trial(tmp_path / "a__1", sample())])
    for save in as_on_windows, lambda text: text.encode("utf-16"):
        folder = made.trial(tmp_path / "другая папка" / "a__1", sample())
        for path in folder.rglob("*.json"):
            text = ENUMERATED.sub(lambda m: m[0][:8] + m[0][8:].upper(), path.read_text())
            path.write_bytes(save(text))

        assert list(read_runs([folder])) == [clean]


@pytest.mark.parametrize("sample", FORMATS)
def test_a_mistake_in_a_trajectory_is_named_by_its_line(tmp_path, sample):
    path, lines = tmp_path / "run.json", json.dumps(sample(), indent=1).split("\n")
    places = [n for n, line in enumerate(lines) if re.match(r' *"(role|source|task)": .*,', line)]
    place = random.Random(sample.__name__).choice(places)
    line = lines[place]

    def cause(*replacement, rest=lines[place + 1 :]):
        path.write_bytes("\r\n".join([*lines[:place], *replacement, *rest]).encode("latin-1"))
        [problem] = read_runs([path])
        return str(problem)

    assert f"{path}: line {place + 2}: duplicate key" in cause(line, line)
    assert f"{path}: line {place + 1}: " in cause(line.partition(":")[0] + ": [3],")
    assert f"{path}: line {place + 1}: not valid JSON" in cause(line[:-3], rest=[])
    assert f"{path}: line {place + 1}: not UTF-8" in cause(line.replace('",', 'é",'))


GOOD = '{"pair_id": "p", "winner": "A", "score_a": 9, "score_b": 1, "reasoning": "r"}'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (GOOD[:-1] + ', "winner": "B"}', "duplicate key 'winner'"),
        (GOOD.replace("9", '"high"'), "score_a: Input should be a valid integer"),
        (GOOD.replace('"A"', '"b"'), "contradicts the scores"),
        (GOOD.replace('"A"', '"draw"'), "winner: Input should be 'A', 'B' or 'TIE'"),
        (GOOD[:30], "column"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_mistake_in_stored_lines_is_named_by_its_line(tmp_path, line, cause):
    path = tmp_path / "judgments.jsonl"
    path.write_bytes(as_on_windows(f"{GOOD}\n{line}\n{GOOD}"))

    for records in read_jsonl(path, Judgment), Journal(path, Judgment):
        with pytest.raises(DataError, match=rf"judgments\.jsonl, line 4, .*{cause}"):
            list(records)


@pytest.mark.parametrize(
    ("line", "cause"),
    [('"a": "analysis"}', "duplicate key 'a'"), ('"b": "test"}', "b: Input"), ('"b": ', "column")],
)
def test_a_mistake_in_the_split_is_named_by_its_line(tmp_path, line, cause):
    (tmp_path / "split.json").write_text('{\n"a": "Train",\n' + line)

    with pytest.raises(DataError, match=rf"split\.json, line 3, is not valid \(.*{cause}"):
        read_split(tmp_path / "split.json")


def test_a_stored_run_is_named_by_its_line_and_saved_without_a_bom(tmp_path):
    path, lines = tmp_path / "runs.jsonl", [json.dumps(made.plain(run_id=n)) for n in "cbc"]
    path.write_text("\ufeff" + "\n".join([lines[0], lines[1].replace('"ls"', "3")]), "utf-8")
    with RunTable(path, Run) as runs:
        with pytest.raises(DataError, match=r"line 2, .*steps\.0\.command"):
            runs["b"]
        runs["a"] = Run(**made.plain(run_id="a"))
        runs.save()
    assert "\ufeff" not in path.read_text("utf-8")

    path.write_text("\n".join(lines))
    with pytest.raises(DataError, match="named c, on lines 1 and 3"), RunTable(path, Run):
        pass


def test_a_journal_keeps_a_whole_last_entry_that_lost_its_line_break(tmp_path):
    path = tmp_path / "ledger.jsonl"
    path.write_bytes(as_on_windows('{"command": "paid"}\n'))

    with Journal(path, Step) as journal:
        journal.append(Step(command="next"))

    assert [step.command for step in journal] == ["paid", "next"]


def test_stored_files_past_the_limit_or_in_utf16_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "steps.jsonl"
    path.write_text('{"command": "ls"}\n', "utf-16")
    with pytest.raises(DataError, match=r"steps\.jsonl: .*must be UTF-8"):
        list(read_jsonl(path, Step))
    assert "must be UTF-8" in str(next(read_runs([path])))

    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 1_000_000)
    path.write_text("\n" + Step(command="x" * 1_000_000).model_dump_json())
    with pytest.raises(DataError, match="line 2 is over 1 MB"):
        list(read_jsonl(path, Step))
    with pytest.raises(DataError, match="is over 1 MB"):
        read_json(path, Step)


@pytest.mark.parametrize("encoding", ["", "cp1252"], ids=["ascii", "cp1252"])
def test_output_is_utf8_in_any_locale(tmp_path, encoding):
    run = {"task": "Zähle 日本語.", "steps": [{"command": "ls", "candidates": ["ls", "echo →"]}]}
    (tmp_path / "runs.jsonl").write_text(json.dumps(run))
    (tmp_path / "mine.yaml").write_text("model: m")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": encoding}

    def output(command, *arguments):
        program = Path(sys.executable).with_name("midharness")
        line = [program, command, "mine.yaml", *arguments]
        return subprocess.check_output(
            line, cwd=tmp_path, env=os.environ | locale, encoding="utf-8"
        )

    assert "→" in output("import", "runs.jsonl") and "→" in output("pairs")
    assert run["task"] in output("judge", "--dry-run")
