"""Offline and online evaluation, and the failure review, against scripted servers."""

import json
import subprocess
import sys

import pytest
from fastapi import Response

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import Judgment, Pair, Run, Step
from midharness.environments.embedded.drawing import draw_tasks
from midharness.environments.harbor.tasks import HarborTask
from midharness.environments.interface import Player
from midharness.judging.calls import Call, Usage
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance
from midharness.stages.collect import collect
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.manifests import MANIFEST
from midharness.teacher.buying import NotApproved
from midharness.verifier.evidence import serving_line, what_to_serve
from midharness_eval import results
from midharness_eval.offline.review import review_failures
from midharness_eval.offline.stage import evaluate_offline
from midharness_eval.online import cost
from midharness_eval.online.scoreboard import scoreboard
from midharness_eval.online.stage import evaluate_online
from tests.support.corpora import judgment
from tests.support.evaluations import (
    export,
    models,
    models_server,
    threaded,
)
from tests.support.model_server import completion, is_verification, judge, say
from tests.support.teacher_server import TeacherServer

server = pytest.fixture(models_server)

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def online(make_recipe, server):
    def make(*settings, sections=(), **evaluation):
        defaults = {
            "generator": {"base_url": server.url, "n": 4, "concurrency": 1},
            "teacher": {"base_url": server.url, "api": "chat", "budget_usd": 100},
            "verifier": {"check": False},
            "collect": {"families": ["make-folder"]},
            "eval": {"settings": settings or None, "tasks": 2, "runs": 1, **evaluation},
        }
        return make_recipe(**defaults | dict(sections))

    return make


def outcomes(recipe):
    evaluate_online(recipe)
    return {result.setting: result for result in results.load_online(recipe)}


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("base", ("base", 1, None, 0)),
        ("best-of-12", ("base", 1, 12, 0)),
        ("refine", ("base", 1, None, 1)),
        ("majority-n16", ("majority", 16, None, 0)),
        ("distilled-decision-n4+refine-2", ("distilled-decision", 4, None, 2)),
    ],
)
def test_a_settings_name_says_what_it_does(name, meaning):
    assert OnlineSetting.named(name) == OnlineSetting(name, *meaning)


@pytest.mark.parametrize("name", ["", "base-n4", "best-of-1", "majority+", "../base", "distilled"])
def test_other_names_are_refused(name):
    with pytest.raises(ValueError, match="is not a setting"):
        OnlineSetting.named(name)


def test_each_way_of_choosing_executes_its_own_candidate(online):
    chosen = {"base": 0, "first-runnable": 0, "majority": 1, "listwise-n2": 1}
    chosen |= dict.fromkeys(["listwise", "pointwise", "frontier"], 3)
    variants = "reasoning", "decision", "score"
    for variant in variants:
        chosen |= {f"zero-shot-{variant}": 3, f"distilled-{variant}": 3}
    recipe = export(online(*chosen, sections={"train": {"variants": variants}}))

    found = outcomes(recipe)

    for name, place in chosen.items():
        assert [step.chosen for step in results.load_tournaments(recipe, name)] == [place] * 2
        assert found[name].scores.pass_at_1.mean == (place == 3)
    assert found["base"].difference is None
    assert found["distilled-decision"].difference == results.Estimate(mean=1)
    assert found["distilled-decision"].counts["verifier_calls"] == 2 * 3


def test_only_the_named_model_is_asked(online, server):
    paid = {"verifier": {"kind": "frontier", "model": "paid", "check": False}}

    evaluate_online(export(online("distilled-reasoning", sections=paid)))

    assert {body["model"] for body in server.verifications} == {"verifier"}


def test_best_of_t_picks_one_run_a_task_and_pays_for_all(online, server):
    samples = iter([0, 3, 3, 1, 0, 1])

    def one_good_run(body):
        if body["messages"][0]["content"].startswith("You do"):
            return completion([models(body | {"n": 4})["choices"][next(samples)]["message"]])
        return models(body)

    server.script = one_good_run
    found = outcomes(online("base", "best-of-3", price={"input": 1, "output": 10}))

    best = found["best-of-3"]
    assert (best.scores.runs, best.scores.pass_at_k, best.counts["verifier_calls"]) == (2, None, 12)
    # Base made one run of each task, and Best-of-3 adds two to those.
    assert sum(body["messages"][0]["content"].startswith("You do") for body in server.bodies) == 6
    assert (found["base"].scores.pass_at_1.mean, best.scores.pass_at_1.mean) == (0.5, 1)
    assert best.cost.reference_usd == pytest.approx((3 + 6) * (100 + 7 * 10) / 1e6)
    assert (best.cost.parallel_output_tokens, best.cost.verifier_output_tokens) == (14, 42)


def test_sequential_refine_starts_again_with_a_summary(online, server):
    found = outcomes(export(online("base", "refine", "distilled-decision+refine-2")))

    assert found["refine"].difference.mean == 1
    assert found["refine"].cost.generator_output_tokens == 3 * 7
    assert found["distilled-decision+refine-2"].counts["attempts"] == 2 * 3
    retries = [text for body in server.bodies if "Notes on" in (text := str(body["messages"]))]
    assert retries and not any("<|im_end|>" in text for text in retries)


def test_an_outage_is_not_scored_and_the_next_start_resumes(online, server):
    recipe = export(online("distilled-reasoning"))
    down = Response(status_code=404)
    server.script = lambda body: down if len(server.verifications) > 3 else models(body)

    with pytest.raises(ModelError, match="not scored"):
        evaluate_online(recipe)
    assert results.load_online(recipe) == []

    server.script, server.bodies = models, []
    assert outcomes(recipe)["distilled-reasoning"].scores.pass_at_1.mean == 1
    assert len(server.verifications) == len(server.bodies) == 3


@pytest.mark.parametrize(
    "reply",
    [
        completion([say("no idea")]),
        Response("over the maximum context length", status_code=400),
        completion([say("The")], {"The": -0.1, "I": -3.0}),
    ],
)
def test_a_verifiers_own_failures_are_counted_and_scored(online, server, reply):
    server.script = lambda body: reply if is_verification(body) else models(body)
    decides = isinstance(reply, dict) and reply["choices"][0]["logprobs"]

    (found,) = outcomes(online(f"zero-shot-{'decision' if decides else 'reasoning'}")).values()

    assert (found.counts["invalid_replies"], found.counts["fallbacks"]) == (6, 2)
    assert found.scores.pass_at_1.mean == 0


def test_a_new_adapter_is_measured_anew_and_base_is_not(online, server):
    recipe = export(online("base", "distilled-decision"))
    evaluate_online(recipe)
    server.bodies = []

    base, distilled = evaluate_online(export(recipe, weights="2"))

    assert base.seconds is None and distilled.seconds
    assert len(server.verifications) == 6
    # The generator's samples were reused, so no wall time is claimed.
    assert [r.cost.seconds is None for r in results.load_online(recipe)] == [False, True]


def test_the_table_gives_each_settings_share_of_the_oracles_gain(online):
    recipe = export(online("base", "oracle", "majority", "adaptive-decision", "distilled-decision"))
    evaluate_online(recipe)

    lines = scoreboard([recipe]).splitlines()

    assert lines[0] == "On 2 unseen tasks:"
    rows = {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in lines[4:])}
    assert [rows[f"`{name}`"][0] for name in ("base", "oracle")] == ["0.0%", "100.0%"]
    assert rows["`majority`"][2] == "0%" and rows["`distilled-decision`"][2:] == ["100%", "3.0"]
    assert rows["`adaptive-decision`"][2:] == ["100%", "2.0"]


def test_an_earlier_adapters_results_are_not_shown(online):
    evaluate_online(export(online("base", "adaptive-decision")))

    found = outcomes(export(online("base", "distilled-decision"), weights="2"))

    assert list(found) == ["base", "distilled-decision"]


def test_a_trained_on_family_is_refused_as_unseen(online):
    recipe = export(online("base", unseen_families=["copy"]), ["copy-123456789"])

    with pytest.raises(RecipeError, match="trained on copy"):
        evaluate_online(recipe)


def test_unseen_families_are_evaluated_apart(online):
    families = {"collect": {"families": ["make-folder", "make-file"]}}
    recipe = online("base", sections=families, unseen_families=["make-file"], unseen_tasks=3)

    evaluate_online(recipe)

    seen, unseen = (
        [run.task_id.rpartition("-")[0] for run in read_jsonl(of.data.online("base").runs, Run)]
        for of in recipe.tasks_to_evaluate()
    )
    assert (seen, unseen) == (["make-folder"] * 2, ["make-file"] * 3)
    assert "On 3 tasks of unseen families:" in scoreboard([recipe])


def test_a_second_round_collects_new_tasks_with_the_verifier_choosing(online):
    size = {"collect": {"families": ["make-folder"], "tasks": 30, "runs": 1}}
    first = online(sections=size)
    collect(first)
    with pytest.raises(DataError, match="midharness export"):
        collect(first.in_folders_of(2))

    second = export(first).in_folders_of(2)
    collect(second)

    old, new = (list(read_jsonl(recipe.data.runs, Run)) for recipe in (first, second))
    assert ({run.reward for run in old}, {run.reward for run in new}) == ({0}, {1})
    assert len({run.task for run in old + new}) == 60
    assert collect(second).seconds is None


def test_results_on_other_tasks_are_never_compared(online):
    evaluate_online(online("base"))

    found = outcomes(online("majority", tasks=3))

    assert list(found) == ["majority"] and found["majority"].difference is None


def test_trained_on_tasks_are_never_drawn(online):
    first, second = draw_tasks(2, 42, ["make-folder"], "evaluate")
    recipe = export(online("base"), [first.task_id, "renamed"])
    write_jsonl(
        recipe.data.runs, [Run(run_id="r", task_id="renamed", task=second.instruction, steps=())]
    )

    evaluate_online(recipe)

    drawn = {run.task for run in results.load_online_runs(recipe, "base")}
    assert len(drawn - {first.instruction, second.instruction}) == 2


def test_a_setting_that_cannot_run_stops_all_before_any_call(online, server):
    with pytest.raises(DataError, match="midharness export"):
        evaluate_online(online(sections={"verifier": {}}))
    with pytest.raises(RecipeError, match="bundled tasks only"):
        evaluate_online(online("base", "majority", benchmark="terminalbench-lite"))
    assert server.bodies == []


def test_a_benchmark_keeps_the_agent_of_collection_but_not_its_tasks(make_recipe):
    collect = {"harbor": {"agent": "terminus-2", "where": {"domain": ["web"]}}}
    evaluation = {"benchmark": "terminalbench-lite", "harbor": {"exclude": ["slow"]}}

    (chosen,) = make_recipe(collect=collect, eval=evaluation).tasks_to_evaluate()
    harbor, tasks = chosen.harbor, chosen.count

    assert (harbor.agent, harbor.dataset, harbor.where) == (
        "terminus-2",
        "openthoughts-tblite@2.0",
        {},
    )
    assert (len(harbor.exclude), tasks) == (3, 97)


def test_cost_follows_the_papers_rules_and_missing_usage_is_not_zero(make_recipe):
    def step(*calls):
        return results.Tournament(
            run_id="r",
            step=0,
            candidates=(),
            chosen=0,
            calls=[Call(stage=s, shown=(), usage=Usage(input=1000, output=n)) for s, n in calls],
            generator_usage=Usage(input=500, output=300),
            longest_candidate=90,
        )

    def mean(*steps):
        recipe = make_recipe(model="allenai/tmax-9b")
        player = Player(recipe.generator_spec(), verifier=recipe.verifier_spec())
        return cost.mean_cost([cost.of_steps(steps, cost.Prices.of(player, None))])

    known = step(("warm-up", 1), ("ring", 10), ("ring", 30), ("pivots", 20))
    found, lacking = mean(known, known), mean(known, step(("ring", 5), ("ring", None)))

    assert (found.parallel_output_tokens, found.verifier_output_tokens) == (2 * 140, 2 * 60)
    assert found.reference_usd == pytest.approx(2 * (3500 * 0.08 + 360 * 0.13) / 1e6)
    assert lacking.parallel_output_tokens is lacking.reference_usd is None
    assert (lacking.generator_output_tokens, lacking.calls_without_usage) == (600, 1)


@pytest.fixture
def offline(online, server):
    """The teacher and the adapter prefer the higher quality. The base model always says A."""
    sections = {"balance": {"analysis_share": 0.5}, "pairs": {"both_orders": True}}
    recipe = online(sections=sections | {"train": {"variants": ["reasoning"]}})
    steps = [Step(command="ls", observation="", candidates=["echo q3", "echo q8"])]
    runs = [
        Run(run_id=f"r{n}", task_id=f"t{n}", task=f"{n} {SECRET}", steps=steps) for n in range(12)
    ]
    write_jsonl(recipe.data.runs, runs)
    pairs(recipe)
    labels = [judgment(p.pair_id, "AB"[p.b]) for p in read_jsonl(recipe.data.pairs, Pair)]
    write_jsonl(recipe.data.judgments, labels)
    balance(recipe)
    first = say(json.dumps({"reasoning": SECRET, "scores": {"A": 8, "B": 3}, "winner": "A"}))
    server.script = lambda body: judge(body) if body["model"] == "verifier" else completion([first])
    return export(recipe)


def changed(recipe, **sections):
    return Recipe.model_validate(recipe.model_dump(exclude_unset=True) | sections)


def test_offline_evaluation_measures_both_verifiers_and_resumes(offline, server):
    evaluate_offline(changed(offline, eval={"states": 1}))
    (stage,) = evaluate_offline(offline)

    (result,) = results.load_offline(offline)
    assert stage.counts["zero_shot_pairwise_agreement"] == 0.5
    assert stage.counts["distilled_pairwise_agreement"] == 1
    assert result.verifiers["zero_shot"].position_bias.mean == 0.5
    assert len(list(results.load_answers(offline, "reasoning"))) == result.pairs
    assert len(server.bodies) == 2 * result.pairs


def test_choice_gain_is_the_teachers_score_over_the_first_valid_candidates(offline):
    (stage,) = evaluate_offline(offline)

    # The teacher and the adapter prefer the second sample. The base model leaves a tie.
    label = next(read_jsonl(offline.data.judgments, Judgment))
    gap = abs(label.score_a - label.score_b)
    assert next(iter(stage.counts)) == "choice_gain"
    assert (stage.counts["choice_gain"], stage.counts["zero_shot_choice_gain"]) == (gap, 0)


def test_offline_evaluation_reads_the_stored_pairs(offline, tmp_path):
    (own,) = evaluate_offline(offline)
    other = {"corpus_from": offline.data_dir, "data_dir": tmp_path / "other", "seed": 7}

    (borrowed,) = evaluate_offline(changed(offline, **other, pairs={"both_orders": False}))

    assert borrowed.counts["pairs"] == own.counts["pairs"] == 12


def test_a_merged_verifier_is_asked_anew_and_never_stands_for_the_zero_shot_model(offline, server):
    evaluate_offline(offline)
    with threaded(judge) as merged:
        recipe = changed(offline, verifier={"check": False, "base_url": merged.url})
        (stage,) = evaluate_offline(recipe)
        assert {body["model"] for body in merged.bodies} == {"verifier"}
        server.script, merged.bodies = models, []
        evaluate_online(changed(recipe, eval={"settings": ["zero-shot-reasoning"], "tasks": 1}))

    assert stage.counts["zero_shot_pairwise_agreement"] == 0.5
    assert not merged.bodies


def test_serve_takes_the_variant_that_helped_and_refuses_when_none_did(online, server):
    def blind_reasoning(body):
        is_blind = is_verification(body) and not body.get("logprobs")
        return completion([say("?")]) if is_blind else models(body)

    recipe = export(online(tasks=5))
    assert "reasoning verifier: it has not been evaluated" in serving_line(recipe.verifier_spec())

    server.script = blind_reasoning
    evaluate_online(recipe)
    served = what_to_serve(recipe.verifier_spec())
    assert served.spec.settings.variant == "decision"
    assert served.why.startswith("it gained +100.0 points of Pass@1 online on 5 tasks. The reas")

    (recipe.checkpoints.export("decision") / MANIFEST).unlink()
    with pytest.raises(ModelError, match=r"reasoning verifier's gain was \+0.0.*variant=reasoning"):
        what_to_serve(recipe.verifier_spec())
    assert (
        "though its gain was"
        in what_to_serve(changed(recipe, verifier={"variant": "reasoning"}).verifier_spec()).why
    )
    assert "not been evaluated" in what_to_serve(export(recipe, weights="2").verifier_spec()).why


def test_online_evidence_outweighs_offline(offline, server):
    evaluate_offline(offline)
    assert "in the teacher's score offline on 6 tasks" in what_to_serve(offline.verifier_spec()).why

    server.script = lambda body: completion([say("?")]) if is_verification(body) else models(body)
    evaluate_online(changed(offline, eval={"tasks": 5, "runs": 1}))
    assert "refuses" in serving_line(offline.verifier_spec())


def test_offline_evaluation_refuses_trained_on_tasks_and_outages(offline, server):
    server.script = lambda body: Response(status_code=404)
    with pytest.raises(ModelError):
        evaluate_offline(offline)
    with pytest.raises(DataError, match="trained on every analysis task"):
        evaluate_offline(export(offline, [f"t{n}" for n in range(12)]))
    assert results.load_offline(offline) == []


def test_current_stages_do_no_work_and_import_no_model_library(offline, server):
    evaluate_offline(offline)
    server.script = models
    evaluate_online(offline)
    check = """
import sys
from midharness.recipe.recipe import Recipe
from midharness_eval.offline.stage import evaluate_offline
from midharness_eval.online.stage import evaluate_online
recipe = Recipe.model_validate_json(sys.argv[1])
assert [r.seconds for r in evaluate_offline(recipe) + evaluate_online(recipe)] == [None] * 3
assert not {"torch", "openai"} & sys.modules.keys()
"""
    recipe = offline.model_dump_json(exclude_unset=True)
    assert subprocess.run([sys.executable, "-c", check, recipe]).returncode == 0


def test_the_review_counts_security_tasks_and_does_not_send_them(offline):
    evaluate_offline(offline)
    domains = {f"t{n}": {"domain": "security"} for n in range(12)}
    tasks = [HarborTask(task_id=name, config={}, metadata=data) for name, data in domains.items()]
    write_jsonl(offline.data.harbor / "tasks-0.jsonl", tasks)
    with TeacherServer() as teacher:
        sections = {"teacher": {"base_url": teacher.url}, "collect": {"harbor": {}}}
        (stage,) = review_failures(changed(offline, **sections), confirm=lambda estimate: True)

    assert teacher.calls == 0 and stage.counts["security_pairs_left_out"] > 2


def test_the_review_needs_consent_and_buys_each_label_once(offline):
    evaluate_offline(offline)
    label = {"explanation": "e", "teacher_is_clearly_right": True, "category": "action_phase"}
    replies = {1: "nonsense", 2: json.dumps(label | {"teacher_is_clearly_right": False})}
    with TeacherServer(lambda call: replies.get(call.number, json.dumps(label))) as teacher:
        recipe = changed(offline, teacher={"base_url": teacher.url})
        with pytest.raises(NotApproved):
            review_failures(recipe)
        recipe.corpus_source.seen_keys.write_text('["A_KEY_THAT_IS_NOT_SET"]')
        with pytest.raises(DataError, match="cannot be masked"):
            review_failures(recipe, confirm=lambda estimate: True)
        recipe.corpus_source.seen_keys.unlink()
        assert teacher.calls == 0

        (stage,) = review_failures(recipe, confirm=lambda estimate: True)
        recipe.data.offline("reasoning").review.unlink()
        review_failures(recipe)

    found = results.load_review(recipe, "reasoning").verifiers
    wrong = found["zero_shot"]
    assert teacher.calls == wrong.disagreements > 2
    assert (wrong.unanswered, wrong.teacher_not_clearly_right) == (1, 1)
    assert wrong.categories["action_phase"] == wrong.disagreements - 2
    assert found["distilled"].disagreements == 0
    assert stage.counts["spent_usd"] == pytest.approx(teacher.bill)
    assert not any(SECRET in request.text for request in teacher.requests)
