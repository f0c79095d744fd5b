"""The scorer on a server, and one that is trained, exported, served and evaluated for real."""

import asyncio
import json
import random
from itertools import permutations

import pytest
from pydantic import ValidationError

from midharness.core.records import Pair, Run, Step
from midharness.judging.pairing import ring
from midharness.llm.engine import Engine
from midharness.llm.model import verifier_request
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.stages.balance import balance
from midharness.stages.export import export
from midharness.stages.train import train
from midharness.store.files import read_jsonl, write_jsonl
from midharness.verifier.evidence import what_to_serve
from midharness_eval.offline.agreement import chosen_candidate
from midharness_eval.offline.stage import evaluate_offline
from midharness_eval.report.stage import write_report
from tests.support.corpora import judgment
from tests.support.model_server import (
    EIGHT,
    STATE,
    ModelServer,
    choose,
    completion,
    judge,
    say,
    served_recipe,
    shown,
    synchronous,
    verifier_of,
)
from tests.support.training import tiny_recipe


@pytest.mark.parametrize("mechanism", ["pairwise", "adaptive"])
def test_each_distinct_candidate_is_read_once_and_the_highest_runs(mechanism):
    selection, bodies = choose([None, *EIGHT, *EIGHT], variant="score", mechanism=mechanism)

    assert (selection.chosen, selection.fallback) == (1 + EIGHT.index("echo q9"), None)
    assert sorted(map(shown, bodies)) == [[n] for n in (1, 2, 3, 4, 5, 6, 7, 9)]
    assert all(body["logprobs"] and body["max_tokens"] == 1 for body in bodies)


@pytest.mark.parametrize("given", [{"Yes": 0.0, "x": -30.0}, {"No": 0.0}, {"A": -1.0, "B": -1.0}])
def test_a_missing_label_is_a_failure_and_never_a_score(given):
    def script(body):
        return completion([say("x")], given) if shown(body) == [7] else judge(body)

    selection, _ = choose(script=script, variant="score")

    assert (selection.chosen, selection.fallback) == (0, "a candidate has no valid score")
    (failure,) = [call.failure for call in selection.calls if call.preference is None]
    assert "both Yes and No" in failure


@pytest.mark.parametrize("settings", [{"kind": "frontier"}, {"samples": 2}, {"thinking": True}])
def test_settings_that_give_no_log_probabilities_are_refused(settings):
    with pytest.raises(ValidationError, match="the score variant reads"):
        VerifierSettings(variant="score", **settings)


@synchronous
async def test_evaluation_finds_the_scorers_own_choice_from_a_ring_of_pairs():
    orders = random.Random(0).sample(list(permutations(range(8))), 5)
    async with (
        ModelServer(judge).running() as server,
        verifier_of(served_recipe(server.url, variant="score")) as verifier,
    ):
        for places in map(ring, orders):
            answers = await verifier.compare(STATE, [(EIGHT[a], EIGHT[b]) for a, b in places])
            pairs = [Pair(pair_id="", task_id="", run_id="", step=0, a=a, b=b) for a, b in places]

            assert (
                EIGHT[chosen_candidate(list(zip(pairs, answers, strict=True)), "score")]
                == "echo q9"
            )
        assert len(server.bodies) == 8 * len(orders)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_qwen):
    """The teacher prefers a command of letters to one of digits."""
    rng, runs = random.Random(0), []
    for task in range(40):
        commands = ["".join(rng.choices(signs, k=6)) for signs in ("abc", "123", "456")]
        step = Step(command="ls", observation="", candidates=rng.sample(commands, 3))
        runs.append(Run(run_id=str(task), task_id=str(task), task=f"Do {task}.", steps=[step]))
    recipe = tiny_recipe(
        tmp_path_factory.mktemp("scorer"),
        tiny_qwen,
        runs,
        variants=["score"],
        trainer={"num_train_epochs": 8, "per_device_train_batch_size": 6},
        score_loss={"labels": 1},
    )
    recipe.data.split.unlink()
    recipe = recipe.model_copy(
        update={"balance": recipe.balance.model_copy(update={"analysis_share": 0.6})}
    )
    labels = []
    for pair in read_jsonl(recipe.data.pairs, Pair):
        a, b = (runs[int(pair.run_id)].steps[0].candidates[n].isalpha() for n in (pair.a, pair.b))
        labels.append(judgment(pair.pair_id, "A" if a else "B" if b else "TIE"))
    write_jsonl(recipe.data.judgments, labels)
    balance(recipe), train(recipe), export(recipe)
    return recipe


def test_a_trained_scorer_gains_offline_and_is_served_and_reported(trained):
    (result,) = evaluate_offline(trained)
    write_report(trained)

    assert result.counts["distilled_pairwise_agreement"] > 0.9
    assert result.counts["choice_gain"] > 1
    assert "the distilled score verifier: it gained +" in str(
        what_to_serve(trained.verifier_spec())
    )
    assert "distilled score verifier" in (trained.data_dir / "report.html").read_text()
    state = json.loads((trained.checkpoints.adapter("score") / "trainer_state.json").read_text())
    assert state["log_history"][-2]["winner_accuracy"] > 0.9


def test_a_server_passes_the_check_and_scores_as_the_process_does(trained):
    """This tokenizer cuts the labels, so the server spells them `Y` and `N`."""
    engine = Engine(trained.model, {"verifier": trained.checkpoints.export("score")})

    def script(body):
        adapter = "verifier" if body["model"] == "verifier" else None
        (logprobs,) = engine.first_logprobs([verifier_request(body["messages"], adapter=adapter)])
        top = logprobs.topk(body["top_logprobs"])
        tokens = [engine.chat.text([token]) for token in top.indices.tolist()]
        return completion([say(tokens[0])], dict(zip(tokens, top.values.tolist(), strict=True)))

    async def scores(recipe):
        async with verifier_of(recipe, variant="score") as verifier:
            selection = await verifier.choose(STATE, ["123123", "abcabc", "456456"], seed=0)
        return [call.preference for call in selection.calls]

    async def served():
        async with ModelServer(script).running() as server:
            generator = trained.generator.model_copy(update={"base_url": server.url})
            return await scores(trained.model_copy(update={"generator": generator}))

    assert asyncio.run(served()) == pytest.approx(asyncio.run(scores(trained)), abs=1e-4)
