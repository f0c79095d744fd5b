"""Later rounds, and the local recipe that uses them."""

import json
import re
from pathlib import Path

import pytest

from midharness.core.errors import DataError, RecipeError
from midharness.environments.embedded.drawing import draw_tasks, families_in
from midharness.environments.embedded.families import FAMILIES
from midharness.recipe.loading import load_recipe, load_rounds
from midharness.stages.judge import judge
from midharness.stages.splitting import read_split
from midharness.stages.train import train
from tests.support.corpora import with_corpus
from tests.support.teacher_setup import made_up_runs, paired, recipe_for
from tests.support.training import adapter, adapter_error, tiny_recipe


def recipe_file(folder, rounds):
    path = folder / "mine.yaml"
    path.write_text(
        json.dumps(
            {
                "model": "m",
                "collect": {"tasks": 9, "runs": 2},
                "train": {"lora": {"r": 2}},
                "rounds": rounds,
            }
        )
    )
    return path


def test_a_round_has_its_own_folders_and_changes_and_set_has_the_last_word(tmp_path):
    path = recipe_file(
        tmp_path,
        [{"collect": {"tasks": 4}, "seed": 1}, {"collect": {"runs": 1}, "gold": {}, "train": None}],
    )

    rounds = load_rounds(path, ["seed=7"])

    assert [(r.collect.tasks, r.collect.runs, r.seed) for r in rounds] == [
        (9, 2, 7),
        (4, 2, 7),
        (9, 1, 7),
    ]
    third = rounds[2]
    assert third.gold and third.train.lora.r == 2
    assert third.data.runs == Path("data/mine/round-3/runs.jsonl")
    assert third.data.ledger == Path("data/mine/ledger.jsonl")
    assert third.earlier_adapter("decision") == Path("checkpoints/mine/round-2/decision")
    assert rounds[1].earlier_adapter("decision") == rounds[0].checkpoints.adapter("decision")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"train": {"lora": {"r": 8}}}, "cannot change train.lora"),
        ({"model": "other"}, "cannot change model"),
        ({"colect": {"tasks": 1}}, r"line \d+: colect .* Did you mean collect"),
        ({"collect": None}, "no tasks to collect on"),
        ({"corpus_from": "elsewhere"}, "nothing new to train on"),
    ],
)
def test_a_mistake_in_a_later_round_is_named_before_the_first_starts(tmp_path, change, message):
    with pytest.raises(RecipeError, match=message):
        load_rounds(recipe_file(tmp_path, [change]))


def test_a_round_that_the_recipe_lacks_is_refused(tmp_path):
    with pytest.raises(RecipeError, match="has no round 2"):
        load_recipe(recipe_file(tmp_path, []), ["round=2"])


def test_only_the_new_pairs_are_bought(tmp_path, server):
    first, runs = recipe_for(tmp_path, server.url), made_up_runs(tasks=3)
    judge(paired(first, runs[:2]))

    counts = judge(paired(first.in_folders_of(2), runs[1:])).counts

    assert (counts["pairs_judged"], counts["new_calls"], server.calls) == (10, 5, 15)


def test_a_task_keeps_its_side_of_the_split_in_later_rounds(make_recipe):
    runs = made_up_runs(tasks=12, steps=2)
    first = with_corpus(make_recipe(balance={"analysis_share": 0.5}), runs)

    second = with_corpus(make_recipe(seed=1).in_folders_of(2), runs)

    assert read_split(second.data.split) == read_split(first.data.split)


def test_a_later_round_trains_the_last_adapter_further(tmp_path, tiny_qwen):
    runs = made_up_runs(tasks=8, steps=2, candidates=4)
    first = tiny_recipe(tmp_path, tiny_qwen, runs[:4])
    gentle = first.train.model_copy(update={"reasoning": {"learning_rate": 1e-4}})
    second = with_corpus(first.in_folders_of(2).model_copy(update={"train": gentle}), runs[4:])
    with pytest.raises(DataError, match="for round 1"):
        train(second)

    train(first)
    train(second)

    assert 0 < adapter_error(adapter(second), adapter(first)) < 0.05
    provenance = json.loads(
        (second.checkpoints.adapter("reasoning") / "provenance.json").read_text()
    )
    split = read_split(second.data.split)
    assert provenance["task_ids"] == sorted(task for task in split if split[task] == "train")


def test_the_local_recipe_has_enough_tasks_of_each_kind():
    (first,) = load_rounds("local")
    trained = families_in(first.tasks_to_collect())

    assert len(trained) >= 20 and first.eval.tasks >= 150
    assert 3 * sum(len(FAMILIES[name].solution) > 1 for name in trained) >= len(trained)
    assert draw_tasks(first.collect.tasks, 0, trained)


def test_the_local_recipe_trains_on_no_solution_of_an_unseen_family():
    (recipe,) = load_rounds("local")
    trained, unseen = families_in(recipe.tasks_to_collect()), recipe.eval.unseen_families

    def shapes(names):
        solutions = ("; ".join(FAMILIES[name].solution) for name in names)
        return {re.sub("{(other|third)}", "{file}", solution) for solution in solutions}

    assert {*trained, *unseen} == set(FAMILIES) and recipe.eval.unseen_tasks >= 150
    assert not shapes(trained) & shapes(unseen)
