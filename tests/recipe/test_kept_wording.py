import hashlib
import json

import pytest
from pydantic_core import to_jsonable_python

from midharness.recipe.loading import load_recipe
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format
from midharness.stages.judge import judge
from midharness.store.files import write_json
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import as_first_release, made_up_runs, paired

FIRST, NEW = (load_prompt_format(Prompting(templates=n)) for n in ("diagnosis-first", "paper"))
TRIALS = "data/eval-work/harbor/0ace9eed"


def recipe_in(folder, *overrides, **keys):
    folders = {"data_dir": str(folder / "data"), "checkpoint_dir": str(folder / "checkpoints")}
    (folder / "recipe.yaml").write_text(json.dumps({"model": "m", **folders, **keys}))
    return load_recipe(folder / "recipe.yaml", overrides)


def wording(folder, *overrides, **keys):
    return load_prompt_format(recipe_in(folder, *overrides, **keys).prompt)


def store(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(to_jsonable_python(content), separators=(",", ":")))


@pytest.mark.parametrize(
    "prompt_format, sha256",
    [
        (FIRST, "bb6d1c9dda52dfa4590aded9e84e4915a801d3dc78cd8f0370ec305eb7fad6c6"),
        (NEW, "f87f876b8a27f77912b6d97b4caae3c363505937227970cbce5d35a96f118eff"),
    ],
)
def test_a_wording_that_answers_were_bought_with_never_changes(tmp_path, prompt_format, sha256):
    write_json(tmp_path / "format.json", prompt_format)

    assert hashlib.sha256((tmp_path / "format.json").read_bytes()).hexdigest() == sha256


@pytest.mark.parametrize("made_with", [FIRST, NEW])
@pytest.mark.parametrize(
    "name",
    [
        "data/stages/judge.json",
        "data/stages/online-zero-shot-reasoning.json",
        "data/corpus/prompt_format.json",
        "source/corpus/prompt_format.json",
        "checkpoints/export/decision/manifest.json",
        "checkpoints/round-2/export/decision/manifest.json",
        "checkpoints/reasoning/provenance.json",
    ],
)
def test_any_stored_format_decides_what_paper_means(tmp_path, name, made_with):
    store(tmp_path / name, {"settings": {"prompt": made_with}})

    assert wording(tmp_path, corpus_from=str(tmp_path / "source")) == made_with


def test_a_later_round_keeps_the_first_rounds_wording_and_says_so_once(tmp_path, caplog):
    store(tmp_path / "data/corpus/prompt_format.json", FIRST)

    found = [wording(tmp_path, f"round={n}", collect={}, rounds=[{}]) for n in (1, 2)]

    assert found == [FIRST, FIRST]
    assert caplog.text.count("action-first") == 1


def test_a_named_wording_is_obeyed_and_a_fresh_or_damaged_folder_gets_the_new(tmp_path, caplog):
    assert wording(tmp_path) == NEW
    store(tmp_path / "data/ledger.jsonl", [])
    store(tmp_path / "data/corpus/prompt_format.json", FIRST)
    assert wording(tmp_path, "prompt.templates=action-first") == NEW
    assert wording(tmp_path, "prompt.templates=diagnosis-first") == FIRST
    (tmp_path / "data/corpus/prompt_format.json").write_bytes(b"\xff{")
    assert wording(tmp_path) == NEW
    assert not caplog.text


def test_harbors_trials_keep_their_names_and_the_two_wordings_stay_apart(tmp_path):
    released, record = {"templates": "paper", "history_chars": 24_000}, "data/stages/collect.json"
    store(tmp_path / record, {"settings": {"prompt": recipe_in(tmp_path).prompt}})
    assert to_jsonable_python(recipe_in(tmp_path).prompt) != released

    store(tmp_path / record, {"settings": {"prompt": released}})
    assert wording(tmp_path) == FIRST
    assert to_jsonable_python(recipe_in(tmp_path).prompt) == released


@pytest.mark.parametrize(
    "job, calls, expected",
    [
        ({}, [{"stage": "ring"}], FIRST),
        ({}, [], NEW),
        ({"environment_build_timeout_multiplier": 1}, [{"stage": "ring"}], NEW),
    ],
)
def test_killed_trials_keep_the_wording_that_verified_them(tmp_path, job, calls, expected):
    store(tmp_path / TRIALS / "job-001.json", job)
    store(tmp_path / TRIALS / "proxy/steps.jsonl", {"calls": calls})

    assert wording(tmp_path) == expected


@pytest.mark.parametrize("templates", ["diagnosis-first", "paper"])
def test_a_ledger_with_no_stage_record_buys_nothing_again(tmp_path, templates):
    with TeacherServer() as server:
        teacher = {"base_url": server.url, "budget_usd": 100}
        first = recipe_in(tmp_path, f"prompt.templates={templates}", teacher=teacher)
        judge(paired(first, made_up_runs()), limit=3)
        if templates == "diagnosis-first":
            as_first_release(first)
        for new_calls in 2, 0:
            first.data.stage_record("judge").unlink()

            assert judge(recipe_in(tmp_path, teacher=teacher)).counts["new_calls"] == new_calls
