"""Online evaluation through real Harbor, in front of a scripted generator and verifier."""

import json

import pytest

from midharness.core.errors import DataError
from midharness.core.records import Run
from midharness.environments.harbor.installation import HarborError
from midharness.recipe.eval_settings import Evaluation
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.files import write_jsonl
from midharness_eval import results
from midharness_eval.online.stage import evaluate_online
from tests.support.evaluations import export
from tests.support.scripted_generator import HARBOR_FILES, ScriptedGenerator


def prefers_the_scripted_command(body):
    is_other = "echo other" in body["messages"][-1]["content"].split("# Candidate")[1]
    scores = {"A": 2, "B": 9} if is_other else {"A": 9, "B": 2}
    return [{"content": json.dumps({"reasoning": "r", "scores": scores, "winner": "AB"[is_other]})}]


def test_a_real_agent_is_verified_refined_and_never_scored_in_an_outage(
    recipe_with, generator, installed
):
    tasks = {"dataset": str(HARBOR_FILES / "tasks"), "task_names": ["apple"]}
    evaluation = Evaluation(
        settings=["distilled-reasoning", "distilled-reasoning+refine"],
        runs=1,
        harbor=tasks,
        price={"input": 1, "output": 1},
    )
    sample = generator.choices
    generator.choices = lambda body: (
        [{"content": "Approach: wrote it."}]
        if body["messages"][0]["content"].startswith("You summarise")
        else sample(body)
    )
    with ScriptedGenerator() as verifier:
        verifier.choices = prefers_the_scripted_command
        served = VerifierSettings(base_url=verifier.url, check=False)
        recipe = recipe_with(program=installed("harbor"))
        recipe = recipe.model_copy(update={"eval": evaluation, "verifier": served})

        text = (HARBOR_FILES / "tasks" / "apple" / "instruction.md").read_text()
        write_jsonl(recipe.data.runs, [Run(run_id="r", task_id="renamed", task=text, steps=())])
        with pytest.raises(DataError, match="trained on 1 of these tasks"):
            evaluate_online(export(recipe, ["renamed"]))

        verifier.refusal = 404
        with pytest.raises(HarborError, match="verifier was out during 1 trials"):
            evaluate_online(export(recipe))
        assert results.load_online(recipe) == []

        verifier.refusal = None
        evaluate_online(recipe)
        verifier.shutdown()

    verified, refined = results.load_online(recipe)
    assert verified.scores.pass_at_1.mean == refined.scores.pass_at_1.mean == 1
    assert verified.counts["fallbacks"] == 0
    assert list(verified.breakdowns["difficulty"]) == ["complex"]
    assert verified.cost.reference_usd and verified.cost.seconds
    assert refined.cost.reference_usd == pytest.approx(2 * verified.cost.reference_usd + 15e-6)
    (run,) = results.load_online_runs(recipe, refined.setting)
    assert "> Approach: wrote it." in run.task
    steps = list(results.load_tournaments(recipe, refined.setting))
    assert steps and all(run.steps[s.step].command == s.candidates[s.chosen] for s in steps)
