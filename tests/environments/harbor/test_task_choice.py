"""Which tasks are drawn, and which of them a hosted teacher sees."""

import asyncio
import json
import shutil

import pytest

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Pair, Run, Step
from midharness.environments.harbor.installation import find_harbor
from midharness.environments.harbor.tasks import HarborTask, TaskChoice
from midharness.stages.judge import judge
from midharness.stages.judge_audit import audit_swaps
from midharness.stages.pairs import pairs, pairs_stage
from midharness.store.files import read_jsonl, write_jsonl
from tests.support.corpora import judgment
from tests.support.scripted_generator import HARBOR_FILES
from tests.support.teacher_server import TeacherServer

OWN = {"base_url": "http://127.0.0.1:8000/v1", "model": "Qwen/Qwen3.6-27B"}


@pytest.mark.parametrize(
    ("settings", "security"),
    [
        ({}, "withheld"),
        ({"teacher": {"base_url": "http://127.0.0.1:4000/v1"}}, "withheld"),
        ({"teacher": {**OWN, "base_url": "https://api.example.com/v1"}}, "withheld"),
        ({"teacher": OWN}, "allowed"),
        ({"teacher": {**OWN, "base_url": "http://10.1.2.3:8000/v1"}}, "allowed"),
        ({"teacher": {**OWN, "base_url": "http://gpu-7:8000/v1"}}, "allowed"),
        ({"security_tasks": True}, "asked"),
        ({"collect": {"harbor": {"where": {"domain": ["security"]}}}}, "asked"),
    ],
)
def test_security_tasks_are_withheld_from_a_hosted_teacher(make_recipe, settings, security):
    assert make_recipe(**settings).tasks_to_collect().security == security


def test_a_draw_passes_over_security_tasks_until_they_are_asked_for(
    make_recipe, installed, tmp_path
):
    dataset = shutil.copytree(HARBOR_FILES / "tasks", tmp_path / "tasks")
    for word in "apple", "pear":
        file = dataset / word / "task.toml"
        file.write_text(file.read_text().replace("[metadata]", '[metadata]\ndomain = "Security"'))
    settings = {"dataset": str(dataset), "exclude": ["unb*"], "program": installed("harbor")}

    def choose(count, **keys):
        # This seed puts plum last.
        recipe = make_recipe(seed=0, collect={"tasks": count, "harbor": settings}, **keys)
        choice = TaskChoice(recipe.collect.harbor, recipe.tasks_to_collect(), tmp_path)
        tasks = asyncio.run(choice.draw(find_harbor(recipe.collect.harbor)))
        return [task.task_id for task in tasks], choice.count_left_out()

    assert choose(1) == choose(1, teacher=OWN) == (["test/plum"], 2)
    [first], left_out = choose(1, security_tasks=True)
    assert first != "test/plum" and left_out == 0
    assert choose(2) == ([first, "test/plum"], 1)


@pytest.fixture
def collected(make_recipe):
    """As it was stored before any task was withheld."""

    def make(**keys):
        return make_recipe(collect={"tasks": 2, "harbor": {}}, **keys)

    recipe = make(teacher=OWN)
    request = {**recipe.collect.harbor.choice(), "count": 2, "seed": recipe.seed}
    tasks = [HarborTask(task_id=d, config={}, metadata={"domain": d}) for d in ("security", "web")]
    write_jsonl(recipe.data.harbor / f"tasks-{digest(request)[:8]}.jsonl", tasks)
    steps = [Step(command="ls", candidates=("ls", "pwd", "id"))]
    runs = [Run(run_id=t.task_id, task_id=t.task_id, task=t.task_id, steps=steps) for t in tasks]
    write_jsonl(recipe.data.runs, runs)
    pairs(recipe)
    record = json.loads((path := recipe.data.stage_record("pairs")).read_text())
    del record["settings"]["withheld_tasks"]
    path.write_text(json.dumps(record))
    return make


def tasks_of_pairs(recipe):
    return [pair.task_id for pair in read_jsonl(recipe.data.pairs, Pair)]


def test_a_saved_choice_stays_but_its_security_runs_are_not_paired(collected):
    recipe = collected()
    choice = TaskChoice(recipe.collect.harbor, recipe.tasks_to_collect(), recipe.data.harbor)
    assert len(asyncio.run(choice.draw(harbor=None))) == 2

    assert pairs(recipe).counts["security_pairs_left_out"] == 3
    assert tasks_of_pairs(recipe) == ["web"] * 3 and pairs(recipe).seconds is None
    assert pairs(collected(security_tasks=True)).counts["pairs"] == 6

    write_jsonl(recipe.data.runs, list(read_jsonl(recipe.data.runs, Run))[:1])
    with pytest.raises(DataError, match=r"All 3 pairs are of security tasks.*security_tasks"):
        pairs(recipe)


def test_security_pairs_that_are_already_judged_stay(collected):
    recipe = collected()
    labels = [judgment(pair.pair_id, "A") for pair in read_jsonl(recipe.data.pairs, Pair)]
    write_jsonl(recipe.data.judgments, labels)
    stage = pairs_stage(recipe)
    assert not (stage.unfinished or stage.why_stale())

    write_jsonl(recipe.data.judgments, labels[1:])
    pairs(recipe)

    assert tasks_of_pairs(recipe) == ["security"] * 2 + ["web"] * 3


def test_security_pairs_that_are_stored_are_sent_only_when_asked_for(collected):
    def about_security():
        return ["security" in request.text for request in server.requests]

    with TeacherServer() as server:
        teacher = {"base_url": server.url, "budget_usd": 10}
        with pytest.raises(DataError, match=r"3 pairs are of security tasks, and were not sent"):
            judge(collected(teacher=teacher))
        assert about_security() == [False] * 3

        judge(collected(teacher=teacher, security_tasks=True))
        assert about_security()[3:] == [True] * 3

        audit_swaps(collected(teacher=teacher), 10)
        assert about_security()[6:] == [False] * 3
