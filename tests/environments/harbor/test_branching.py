"""Branching with real Harbor and real agents, in front of a scripted generator."""

import json
import os

import pytest

from midharness.core.errors import ModelError
from midharness.judging.gold import BranchedState
from midharness.recipe.gold_settings import Gold
from midharness.stages.branch import branch
from midharness.stages.collect import collect
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl
from midharness.store.label_file import read_judgments
from tests.support.scripted_generator import REASONING, SUBMIT

PREPARE = "echo apple > /app/draft.txt; date"
RANDOM = "mv draft.txt word.txt; cat /proc/sys/kernel/random/uuid"


def collected(recipe, **gold):
    generator = recipe.generator.model_copy(update={"n": 3})
    recipe = recipe.model_copy(update={"generator": generator, "gold": Gold(rollouts=2, **gold)})
    collect(recipe)
    pairs(recipe)
    return recipe


def outcomes(recipe):
    """By the first candidate of each state that was kept: each candidate's passes and rollouts."""
    states = read_jsonl(recipe.data.gold.branches, BranchedState)
    return {
        state.branches[0].command: [(b.passed, b.rollouts) for b in state.branches]
        for state in states
        if not state.dropped
    }


def test_terminus_branches_survive_an_outage_and_a_diverging_state_is_dropped(
    recipe_with, generator, installed
):
    generator.script = lambda word: [PREPARE, RANDOM, "cat word.txt"]
    recipe = collected(recipe_with(task_names=["apple"], program=installed("harbor")))
    files = recipe.data.gold

    # The generator goes out of order once the first rollout of every candidate is done.
    def break_in_the_second_job(word, turn):
        generator.refusal = 401 if list(files.trials.glob("*/job-002")) else None

    generator.before_step = break_in_the_second_job
    with pytest.raises(ModelError, match="is not working"):
        branch(recipe)
    assert not files.branches.exists()

    generator.refusal, generator.before_step = None, lambda word, turn: None
    generator.requests.clear()
    counts = branch(recipe).counts

    # The second state passes only if its history really ran again, at another time of day.
    assert outcomes(recipe) == {PREPARE: [(2, 2), (0, 2)], RANDOM: [(2, 2), (0, 2)]}
    assert len(list(files.trials.glob("*/job-003/*/"))) == 4
    (dropped,) = [state for state in read_jsonl(files.branches, BranchedState) if state.dropped]
    assert dropped.dropped == "diverged" and "output 2 was" in dropped.detail
    assert (counts["states_dropped_diverged"], counts["rollouts"]) == (1, 8)
    assert (counts["pairs_labelled"], counts["pairs_not_branched"], counts["ties"]) == (2, 1, 0)
    assert all("2/2" in label.reasoning for label in read_judgments(files.labels).values())
    assert {body["n"] for body in generator.requests} == {1}
    assert REASONING not in files.branches.read_text() + files.labels.read_text()
    assert branch(recipe).seconds is None


def test_vanillux2_rolls_out_once_after_a_candidate_that_ends_the_task(
    recipe_with, generator, installed
):
    if not (checkout := os.environ.get("TMAX_CHECKOUT")):
        pytest.skip("Vanillux2 is in no package. Set TMAX_CHECKOUT to a clone of TMAX.")
    generator.script = lambda word: [PREPARE, RANDOM]
    settings = {"agent": "vanillux2", "python_path": [checkout], "program": installed("harbor")}
    recipe = collected(recipe_with(task_names=["apple"], **settings))
    assert branch(recipe).counts["states_dropped_diverged"] == 1

    generator.requests.clear()
    tolerant = Gold(rollouts=2, ignore=["[0-9a-f-]{36}"])
    counts = branch(recipe.model_copy(update={"gold": tolerant})).counts

    assert outcomes(recipe) == {
        PREPARE: [(2, 2), (0, 2)],
        RANDOM: [(2, 2), (0, 2)],
        SUBMIT: [(1, 1), (2, 2)],
    }
    assert counts["settled_branches"] == 1
    assert len(generator.requests) == 2 and "echo other 0" in json.dumps(generator.requests)
