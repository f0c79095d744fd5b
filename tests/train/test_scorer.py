import math
from collections import Counter
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import torch
from peft import PeftModel
from torch.nn.functional import softplus

from midharness.core.errors import DataError
from midharness.core.records import Judgment
from midharness.judging.variants.score import LABELS
from midharness.llm.chat import Chat
from midharness.llm.model import verifier_request
from midharness.llm.weights import load_base
from midharness.recipe.train_settings import ScoreLoss
from midharness.stages.balance import balance, balance_stage
from midharness.stages.train import estimate_training, train, training_spec, training_stage
from midharness.store.files import read_json, read_jsonl, write_json
from midharness.store.stage import StageRecord
from midharness.train.arguments import trainer_arguments
from midharness.train.fit import build_trainer
from midharness.train.job import Job
from midharness.train.ranking import pair_losses
from tests.support.models import save_adapter
from tests.support.teacher_setup import made_up_runs
from tests.support.training import gradients, tiny_recipe


def corpus(recipe, side="train"):
    return pq.read_table(recipe.data.corpus("score", side)).to_pylist()


def separate_passes(recipe, adapter):
    """The loss as docs/scorer.md states it, a candidate at a time through the unpatched model."""
    model = PeftModel.from_pretrained(load_base(recipe.model), adapter, is_trainable=True)
    chat, rows, total = Chat(recipe.model), corpus(recipe), 0
    for row in rows:
        scores = {}
        for side in "ab":
            system, user = row["prompt"]
            asked = [system, {**user, "content": user["content"] + row[f"candidate_{side}"]}]
            logits = model(torch.tensor(chat.prompts([verifier_request(asked)]))).logits[0, -1]
            yes, no = logits.log_softmax(-1)[chat.label_ids(LABELS)]
            scores[side], target = yes - no, (row[f"score_{side}"] - 1) / 9
            total += (target * softplus(no - yes) + (1 - target) * softplus(yes - no)) / 2
            total += ScoreLoss().labels * -(yes + no) / 4
        if row["winner"] != "TIE":
            winner = scores.pop(row["winner"].lower())
            total += softplus(next(iter(scores.values())) - winner)
    (total / len(rows)).backward()
    return total.item() / len(rows), gradients(model)


@pytest.mark.parametrize(
    "settings",
    [{}, {"pass_tokens": 1}, {"share_prefixes": False}],
    ids=["one tree", "split into passes", "plain"],
)
def test_loss_and_gradients_equal_those_of_separate_passes(tmp_path, tiny_qwen, settings):
    runs = made_up_runs(tasks=3, steps=2, candidates=4)
    whole = {"per_device_train_batch_size": 100, "gradient_accumulation_steps": 1}
    recipe = tiny_recipe(tmp_path, tiny_qwen, runs, trainer=whole, variants=["score"], **settings)
    adapter = save_adapter(tmp_path / "adapter", load_base(tiny_qwen))
    spec = replace(training_spec(recipe, "score"), earlier_adapter=adapter)
    arguments = trainer_arguments(spec)
    arguments.output_dir = str(tmp_path / "trainer")
    trainer = build_trainer(spec, Job.plan(spec, arguments, tmp_path / "scratch"), arguments)
    trainer.current_gradient_accumulation_steps = 1
    (batch,) = trainer.get_train_dataloader()

    loss = trainer.training_step(
        trainer.model, batch, trainer._get_num_items_in_batch([batch], arguments.device)
    )

    expected_loss, expected = separate_passes(recipe, adapter)
    assert loss.item() == pytest.approx(expected_loss, rel=1e-5)
    assert (gradients(trainer.model) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    "settings, judged, expected",
    [
        ({}, (1, 1, 0), math.log(1 + math.exp(-2))),
        ({}, (0, 0.5, 0.5), math.log(1 + math.exp(2))),
        ({}, (0.5, 0.5, 0.5), 0),
        ({"ties": 2}, (0.5, 0, 0), math.log(1 + math.exp(2)) + math.log(1 + math.exp(-2))),
        ({"gap_power": 2}, (1, 1, 0.5), math.log(1 + math.exp(-2)) / 4),
        ({"margin": 4}, (1, 1, 0.5), math.log(2)),
    ],
)
def test_ties_gaps_and_margins(settings, judged, expected):
    a_leads_by_two = torch.tensor([[[-1.0, -3.0], [-2.0, -2.0]]])
    loss = ScoreLoss(absolute=0, labels=0, **settings)

    assert pair_losses(a_leads_by_two, torch.tensor([judged]).float(), loss) == pytest.approx(
        expected
    )


def test_the_corpus_holds_every_judgment_and_the_prompt_that_scorers_were_trained_on(
    tmp_path, tiny_qwen
):
    recipe = tiny_recipe(tmp_path, tiny_qwen, made_up_runs(tasks=20, candidates=5))

    rows = corpus(recipe) + corpus(recipe, "analysis")

    judgments = read_jsonl(recipe.data.judgments, Judgment)
    assert Counter(
        (r["pair_id"], r["winner"], r["score_a"], r["score_b"]) for r in rows
    ) == Counter((j.pair_id, j.winner, j.score_a, j.score_b) for j in judgments)
    assert rows[0]["prompt"][0]["content"] == (
        "Is the candidate the right next command for this task? Reply Yes or No."
    )
    assert rows[0]["candidate_a"].startswith("# Candidate\n```\n")


def test_a_folder_from_before_the_scorer_is_current_until_a_scorer_is_wanted(tmp_path, tiny_qwen):
    recipe = tiny_recipe(tmp_path, tiny_qwen, variants=["decision"])
    for side in "train", "analysis":
        recipe.data.corpus("score", side).unlink()
    record = read_json(path := recipe.data.stage_record("balance"), StageRecord)
    outputs = {name: value for name, value in record.outputs.items() if "score" not in name}
    write_json(path, record.model_copy(update={"outputs": outputs}))
    section = recipe.train.model_copy(update={"variants": ("score",)})
    wanting = recipe.model_copy(update={"train": section})

    assert balance(recipe).seconds is None
    with pytest.raises(DataError, match=r"balance --set 'train.variants=\[score\]'"):
        train(wanting)
    balance(wanting)

    assert corpus(recipe) and balance(wanting).seconds is None
    assert outputs.items() <= balance_stage(recipe).saved().outputs.items()


def test_the_loss_settings_shape_the_scorer_alone(tmp_path, tiny_qwen):
    recipes = [tiny_recipe(tmp_path, tiny_qwen, score_loss={"ties": ties}) for ties in (0, 1)]

    for variant in "reasoning", "decision", "score":
        first, second = (training_stage(recipe, variant).settings for recipe in recipes)
        assert (first != second) == (variant == "score")


def test_a_pair_with_one_overlong_candidate_is_left_out_and_counted(tmp_path, tiny_qwen):
    runs = made_up_runs(tasks=4, steps=1, candidates=4)
    for place, run in enumerate(runs):
        step = run.steps[0]
        step = step.model_copy(update={"candidates": (*step.candidates[:3], "x" * 2000)})
        runs[place] = run.model_copy(update={"steps": (step,)})
    recipe = tiny_recipe(
        tmp_path, tiny_qwen, runs, variants=["score"], trainer={"max_length": 1500}
    )

    counts, planned = train(recipe)[0].counts, estimate_training(recipe)[0].counts

    assert planned["computed_tokens_an_epoch"] == counts["computed_tokens"]
    assert counts["rows"] == counts["rows_too_long"] == len(corpus(recipe)) / 2
