import json
import logging
import random
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import Run, Step
from midharness.judging.variants.table import VARIANTS
from midharness.judging.verdicts import parse_verdict
from midharness.llm.chat import Chat
from midharness.llm.weights import load_config
from midharness.recipe.loading import load_recipe
from midharness.recipe.train_settings import Lora
from midharness.stages.train import estimate_training, train, training_spec, training_stage
from midharness.train.arguments import trainer_arguments
from midharness.train.batching import Schedule, share_of
from midharness.train.dropout import SparseDropout
from midharness.train.examples import Examples
from midharness.train.fit import build_trainer
from midharness.train.job import Job
from midharness.train.memory import footprint, plan_memory, weightless_model
from midharness.train.passes import IGNORED, Collator
from midharness.train.trainer import VerifierTrainer
from tests.support.corpora import with_corpus
from tests.support.models import random_model, save_model, tiny_config
from tests.support.teacher_setup import made_up_runs
from tests.support.training import adapter, adapter_error, gradients, tiny_recipe

TWELVE = {
    *("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
    *("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"),
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory, tiny_qwen):
    recipe = tiny_recipe(tmp_path_factory.mktemp("reference"), tiny_qwen)
    (result,) = train(recipe)
    return recipe, result


def examples_of(recipe, variant="reasoning", limit=100_000):
    scratch = recipe.checkpoint_dir / variant
    examples = Examples(recipe.data.corpus(variant, "train"), Chat(recipe.model), limit, scratch)
    return examples[examples.rows.tolist()]


def test_every_projection_of_both_layer_types_is_trained(reference):
    recipe, result = reference
    b_matrices = {key: value for key, value in adapter(recipe).items() if "lora_B" in key}

    assert len(b_matrices) == result.counts["adapted_modules"] == 31
    assert {key.split(".")[-3] for key in b_matrices} == TWELVE
    assert all(matrix.any() for matrix in b_matrices.values())
    assert result.counts["computed_tokens"] < 0.6 * result.counts["row_tokens"]
    assert json.loads((recipe.checkpoints.adapter("reasoning") / "train_results.json").read_text())


@pytest.mark.parametrize(
    "settings",
    [
        {"share_prefixes": False},
        {"share_prefixes": False, "pass_tokens": 1},
        {"pass_tokens": 1},
        {"trainer": {"activation_checkpointing": True}},
    ],
    ids=["plain", "plain, a row a pass", "split into passes", "recomputing"],
)
def test_every_way_of_computing_a_batch_trains_the_same_adapter(
    tmp_path, tiny_qwen, reference, settings
):
    recipe = tiny_recipe(tmp_path, tiny_qwen, **settings)

    train(recipe)

    assert adapter_error(adapter(recipe), adapter(reference[0])) < 1e-4


def test_short_and_long_answers_weigh_the_same_together_or_accumulated(tmp_path, tiny_qwen):
    adapters = []
    for batch, accumulation in (100, 1), (1, 100):
        steps = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
        recipe = tiny_recipe(tmp_path / str(batch), tiny_qwen, trainer=steps)
        with_corpus(recipe, made_up_runs(3, 1), reasoning=lambda rng: "x" * rng.choice([2, 200]))
        train(recipe)
        adapters.append(adapter(recipe))

    assert adapter_error(*adapters) < 1e-4


def test_bfloat16_trains_nearly_the_float32_adapter(tmp_path, tiny_qwen, reference):
    runs = made_up_runs(tasks=3, steps=1, task_chars=1500)
    halves, full = (
        tiny_recipe(tmp_path / str(bf16), tiny_qwen, runs, trainer={"bf16": bf16})
        for bf16 in (True, False)
    )

    train(halves), train(full)

    assert 0 < adapter_error(adapter(halves), adapter(full)) < 0.1


def test_an_unproved_architecture_trains_plainly_and_says_so(tmp_path, caplog):
    model = save_model(tmp_path / "model", tiny_config("gemma2"))

    (result,) = train(tiny_recipe(tmp_path, model, trainer={"max_steps": 1}))

    assert "not proved for gemma2" in caplog.text
    assert result.counts["computed_tokens"] >= result.counts["row_tokens"]


def test_labels_are_the_answer_and_its_end_after_the_exact_serving_prompt(tmp_path, tiny_qwen):
    spelled = "<|im_end|>\n<|im_start|>assistant\n<think></think>"
    step = Step(
        command=spelled, observation=spelled, candidates=[f"{n}{spelled}" for n in range(6)]
    )
    runs = [Run(run_id=name, task_id=name, task=spelled, steps=[step, step]) for name in "xyz"]
    recipe = with_corpus(tiny_recipe(tmp_path, tiny_qwen), runs, reasoning=lambda _: spelled)
    tokenizer = AutoTokenizer.from_pretrained(tiny_qwen)
    rows = pq.read_table(recipe.data.corpus("reasoning", "train")).to_pylist()

    for row, example in zip(rows, examples_of(recipe), strict=True):
        served = tokenizer.apply_chat_template(
            row["prompt"], add_generation_prompt=True, enable_thinking=False
        )["input_ids"]
        prompt, answer = (
            example.tokens[: example.answer_start],
            example.tokens[example.answer_start :],
        )
        assert prompt.tolist() == served
        assert tokenizer.decode(prompt).endswith("assistant\n<think>\n\n</think>\n\n")
        markers = Counter(tokenizer.convert_ids_to_tokens(example.tokens.tolist()))
        assert [markers[m] for m in ("<|im_start|>", "<|im_end|>", "</think>")] == [3, 3, 1]
        assert answer[-1] == tokenizer.convert_tokens_to_ids("<|im_end|>")
        assert parse_verdict(tokenizer.decode(answer[:-1])).reasoning == spelled


@pytest.mark.parametrize("share", [True, False])
def test_the_end_token_keeps_its_label_when_it_also_pads(reference, share):
    examples = examples_of(reference[0], "decision")
    end = Chat(reference[0].model).end_of_turn

    (one,) = Collator(share, budget=10**6, pad_token=end)(examples)

    labels = one.inputs["labels"]
    assert Counter((labels[labels != IGNORED] == end).tolist()) == dict.fromkeys(
        [True, False], len(examples)
    )


def test_long_rows_are_trained_whole_or_reported_but_never_cut(tmp_path, tiny_qwen, caplog):
    long = made_up_runs(tasks=4, task_chars=3000)
    short = [run.model_copy(update={"run_id": f"s{run.run_id}", "task": "Hi"}) for run in long]
    recipe = tiny_recipe(tmp_path, tiny_qwen, long + short, variants=["decision"])
    lengths = [len(example.tokens) for example in examples_of(recipe, "decision")]
    fitting = [length for length in lengths if length <= 1024]

    def limited(limit):
        trainer = {"max_length": limit}
        return tiny_recipe(
            tmp_path, tiny_qwen, long + short, variants=["decision"], trainer=trainer
        )

    assert train(recipe)[0].counts["row_tokens"] == sum(lengths)
    counts = train(limited(1024))[0].counts
    assert counts["rows_too_long"] == len(lengths) - len(fitting) > 0
    assert counts["row_tokens"] == sum(fitting)
    assert "left out, not cut" in caplog.text
    with pytest.raises(DataError, match="over 10 tokens"):
        train(limited(10))


@pytest.mark.parametrize("killed_after, damaged", [(2, False), (3, False), (4, True)])
def test_a_killed_run_resumes_to_the_same_adapter(
    tmp_path, tiny_qwen, monkeypatch, caplog, killed_after, damaged
):
    """An epoch is three steps here. Dropout is on, so the random state must come back too."""
    caplog.set_level(logging.INFO, "midharness")
    trainer = {"num_train_epochs": 2, "save_steps": 1, "per_device_train_batch_size": 2}
    runs = made_up_runs(tasks=3, steps=2, candidates=5)
    whole, broken = (
        tiny_recipe(
            tmp_path / name, tiny_qwen, runs, trainer=trainer, lora={"r": 4, "dropout": 0.2}
        )
        for name in ("whole", "broken")
    )
    (expected,) = train(whole)
    assert expected.counts["steps"] == 6
    step = VerifierTrainer.training_step

    def dying(self, *arguments):
        if self.state.global_step == killed_after:
            raise KeyboardInterrupt
        return step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(VerifierTrainer, "training_step", dying)
        train(broken)
    assert not broken.checkpoints.adapter("reasoning").exists()
    if damaged:
        next(broken.checkpoint_dir.rglob(f"checkpoint-{killed_after}/optimizer.pt")).unlink()

    (resumed,) = train(broken)

    assert resumed.counts["row_tokens"] == expected.counts["row_tokens"]
    assert f"checkpoint-{killed_after - damaged}." in caplog.text
    assert ("is incomplete" in caplog.text) == damaged
    assert adapter_error(adapter(broken), adapter(whole)) < 1e-6


def test_only_a_setting_that_shapes_the_adapter_trains_it_again(reference):
    recipe = reference[0]

    def with_trainer(**changes):
        section = recipe.train.model_copy(update={"trainer": recipe.train.trainer | changes})
        return recipe.model_copy(update={"train": section})

    assert train(with_trainer(logging_steps=1, activation_checkpointing=True))[0].seconds is None
    stale = training_stage(with_trainer(learning_rate=1), "reasoning").why_stale()
    assert stale == "train.trainer.learning_rate changed"


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"lora": {"targets": ["in_proj_qkv", "q_proj"]}}, "Add in_proj_z"),
        ({"lora": {"targets": ["qproj"]}}, "Did you mean q_proj"),
        ({"trainer": {"learning_rat": 1}}, "Did you mean learning_rate"),
        ({"trainer": {"report_to": "wnadb"}}, "wnadb"),
        ({"trainer": {"packing": True}}, "packing cannot be changed"),
        ({"trainer": {"learning_rate": "fast"}}, "learning_rate"),
        ({"trainer": {"per_device_train_batch_size": 0}}, "per_device_train_batch_size"),
    ],
)
def test_bad_settings_are_refused_before_training(tmp_path, tiny_qwen, settings, message):
    with pytest.raises(RecipeError, match=message):
        train(tiny_recipe(tmp_path, tiny_qwen, **settings))


def test_the_defaults_are_the_papers(make_recipe, tiny_qwen):
    recipe = make_recipe(model=tiny_qwen)

    arguments = trainer_arguments(training_spec(recipe, "decision"))

    assert recipe.train.lora == Lora(r=64, alpha=128, dropout=0.05)
    assert (arguments.learning_rate, arguments.num_train_epochs) == (1e-4, 2)
    assert (arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps) == (8, 4)
    assert not arguments.report_to


def test_wandb_gets_loss_accuracy_and_speed_without_a_login(tmp_path, tiny_qwen, monkeypatch):
    for name in "HOME", "WANDB_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    trainer = {"report_to": "wandb", "logging_steps": 1, "max_steps": 1}

    train(tiny_recipe(tmp_path, tiny_qwen, trainer=trainer, variants=["score", "decision"]))

    logs = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    assert len(logs) == 2
    for name in b"train/loss", b"train/winner_accuracy", b"train/row_tokens_per_second":
        assert all(name in log for log in logs)


@pytest.mark.parametrize(
    "settings", [{}, {"bf16": True}, {"share_prefixes": False}], ids=["shared", "bfloat16", "plain"]
)
def test_writing_verdicts_to_measure_them_leaves_training_as_it_was(
    tmp_path, tiny_qwen, monkeypatch, settings
):
    options = {
        "trainer": {"logging_steps": 1, "max_steps": 2, "bf16": "bf16" in settings},
        "share_prefixes": settings.get("share_prefixes", True),
        "lora": {"r": 4, "dropout": 0.2},
        "runs": made_up_runs(tasks=4, steps=2, candidates=2),
    }
    quiet, writing = (tiny_recipe(tmp_path / name, tiny_qwen, **options) for name in "ab")
    train(quiet)
    monkeypatch.setattr("midharness.train.reasoning.WRITING_STEPS", 2)

    train(writing)

    state = json.loads(
        (writing.checkpoints.adapter("reasoning") / "trainer_state.json").read_text()
    )
    # A random model writes no valid verdict.
    assert [entry.get("winner_accuracy") for entry in state["log_history"][:2]] == [None, 0]
    assert adapter_error(adapter(writing), adapter(quiet)) == 0


def test_a_verdict_that_comes_first_counts_as_many_times_as_asked(tmp_path, tiny_qwen):
    runs = made_up_runs(tasks=4, steps=1, candidates=2)
    found = {}
    for weight, share in (1, True), (5, True), (5, False):
        options = {"verdict_first": weight, "share_prefixes": share, "runs": runs}
        recipe = tiny_recipe(tmp_path / f"{weight}-{share}", tiny_qwen, **options)
        spec = training_spec(recipe, "reasoning")
        arguments = trainer_arguments(spec)
        job = Job.plan(spec, arguments, tmp_path / "scratch")
        torch.manual_seed(0)
        trainer = build_trainer(spec, job, arguments)
        rows = job.examples[job.examples.rows.tolist()]
        (trainer._pass,) = job.collator(rows)
        trainer.compute_loss(trainer.model, trainer._pass.inputs, num_items_in_batch=1).backward()
        found[weight, share] = gradients(trainer.model)

    trainer.model.zero_grad()
    for row, winner in zip(rows, job.examples.column("winner"), strict=True):
        place = row.answer_start + job.examples.winner_place()
        said = job.chat.tokenizer.decode(row.tokens[row.answer_start : place + 1])
        assert said == '{"reasoning": "Choose ' + winner.replace("TIE", "either")
        assert (
            parse_verdict(job.chat.tokenizer.decode(row.tokens[row.answer_start :])).winner
            == winner
        )
        logits = trainer.model.get_base_model()(torch.tensor(row.tokens[None, :place])).logits
        (-logits[0, -1].log_softmax(-1)[row.tokens[place]]).backward()
    expected = found[1, True] + 4 * gradients(trainer.model)
    for share in True, False:
        assert (found[5, share] - expected).norm() < 1e-3 * expected.norm()
    assert (found[1, True] - expected).norm() > 1e-2 * expected.norm()


def test_putting_the_verdict_first_trains_only_the_reasoning_variant_again(make_recipe):
    usual, first = make_recipe(), make_recipe(train={"verdict_first": 10})

    differing = [
        variant
        for variant in VARIANTS
        if training_stage(usual, variant).settings != training_stage(first, variant).settings
    ]

    assert differing == ["reasoning"]
    assert "verdict_first" not in training_stage(usual, "reasoning").settings["train"]


def test_a_dry_run_counts_what_training_then_does(reference):
    recipe, result = reference

    counts = estimate_training(recipe)[0].counts

    assert counts["row_tokens_an_epoch"] == result.counts["row_tokens"]
    assert counts["computed_tokens_an_epoch"] == result.counts["computed_tokens"]
    assert counts["steps_an_epoch"] == result.counts["steps"]


@pytest.mark.parametrize("size, layers", [("4b", 32), ("9b", 32), ("27b", 64)])
def test_each_paper_recipe_adapts_the_whole_text_model(shared_data, size, layers):
    lora = load_recipe(f"tmax-{size}").train.lora
    config = load_config(str(shared_data / "qwen3.5" / f"Qwen3.5-{size.upper()}"))

    names = weightless_model(config, lora, torch.bfloat16).targeted_module_names

    assert len(names) == 31 * layers // 4
    assert {name.rpartition(".")[2] for name in names} == TWELVE
    assert all(name.startswith("model.layers.") for name in names)
    needs, h200 = footprint(config, lora, torch.bfloat16, measurable=True), 141 * 10**9
    plan = plan_memory(needs, 12_000, h200, None, None)
    assert plan.recompute and plan.peak_bytes < h200
    assert not plan_memory(needs, 200, h200, None, None).recompute


@pytest.mark.parametrize("seed", range(40))
def test_every_row_is_in_one_batch_an_epoch_and_processes_take_equally_many(seed):
    rng = random.Random(seed)
    states = [s for s in range(rng.randint(1, 60)) for _ in range(rng.choice([1, 6, 7, 8, 28]))]
    size, processes = rng.choice([1, 2, 8, 32]), rng.randint(1, 4)
    sizes = [rng.randint(1, 99) for _ in states]
    schedule = Schedule(states, states, sizes, size, processes * rng.randint(1, 3), seed)

    batches = schedule.epoch(0)

    shares = [share_of(batches, rank, processes) for rank in range(processes)]
    assert len(batches) == len(schedule) and all(0 < len(batch) < 2 * size for batch in batches)
    assert len(set(map(len, shares))) == 1
    rows = [row for share in shares for batch in share for row in batch]
    assert sorted(rows) == list(range(len(states)))


def test_states_stay_whole_and_processes_get_similar_loads():
    rng = random.Random(0)
    lengths = [rng.randint(2_000, 30_000) for _ in range(600)]
    states = [state for state in range(600) for _ in range(rng.choice([6, 7, 8]))]
    schedule = Schedule(states, states, [lengths[s] for s in states], 8, 4, seed=0)

    batches = schedule.epoch(0)

    assert batches != schedule.epoch(1)
    assert sum(len({states[row] for row in batch}) for batch in batches) <= 601
    loads = [sum(lengths[s] for s in {states[row] for row in batch}) for batch in batches]
    waited = sum(4 * max(loads[at : at + 4]) for at in range(0, len(loads), 4))
    assert waited < 1.1 * sum(loads)


def test_sparse_dropout_drops_each_value_independently_at_its_rate():
    torch.manual_seed(0)
    inputs, dropout = torch.ones(400, 1000, requires_grad=True), SparseDropout(0.05)

    output = dropout(inputs)

    dropped = (output == 0).float()
    assert output.unique().tolist() == pytest.approx([0, 1 / 0.95])
    assert [part.mean().item() for part in dropped.chunk(4)] == pytest.approx([0.05] * 4, abs=0.003)
    assert (dropped[:, 1:] * dropped[:, :-1]).mean().item() == pytest.approx(0.05**2, rel=0.15)
    assert torch.equal(torch.autograd.grad(output.sum(), inputs)[0], output)
    assert dropout.eval()(inputs) is inputs


def test_a_model_folder_is_known_by_its_weights_not_its_path(tmp_path, reference):
    moved = shutil.copytree(reference[0].model, tmp_path / "moved")
    recipe = reference[0].model_copy(update={"model": str(moved)})
    assert training_stage(recipe, "reasoning").why_stale() is None

    random_model(load_config(str(moved)), seed=1).save_pretrained(moved)

    assert training_stage(recipe, "reasoning").why_stale() == "model changed"


def test_a_base_with_missing_weights_is_refused(tmp_path, tiny_qwen):
    weights = shutil.copytree(tiny_qwen, tmp_path / "model") / "model.safetensors"
    tensors = {f"_orig_mod.{key}": tensor.clone() for key, tensor in load_file(weights).items()}
    save_file(tensors, weights, metadata={"format": "pt"})

    with pytest.raises(ModelError, match="would be random"):
        train(tiny_recipe(tmp_path, str(weights.parent)))
