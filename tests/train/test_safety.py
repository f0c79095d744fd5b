"""Training publishes nothing, stores no diverged adapter, and deletes nothing of the user's."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK
from trl.trainer.sft_trainer import SFTTrainer

from midharness.core.errors import ModelError, RecipeError
from midharness.stages.export import export
from midharness.stages.train import train, training_spec, training_stage
from midharness.store.files import file_hash
from midharness.store.manifests import WEIGHTS
from midharness.train.arguments import trainer_arguments
from tests.support.models import save_model, tiny_config
from tests.support.teacher_setup import made_up_runs
from tests.support.training import tiny_recipe

TASK = "Count the herons on the weir."


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    runs = [run.model_copy(update={"task": f"{TASK} {run.task}"}) for run in made_up_runs(4, 2)]
    model = save_model(folder / "model", tiny_config("llama"))
    recipe = tiny_recipe(folder, model, runs, trainer={"max_steps": 1})
    train(recipe)
    return recipe


@pytest.fixture
def recipe(trained, tmp_path):
    shutil.copytree(trained.checkpoint_dir, tmp_path / "checkpoints")
    return trained.model_copy(update={"checkpoint_dir": tmp_path / "checkpoints"})


def with_trainer(recipe, **changes):
    section = recipe.train.model_copy(update={"trainer": recipe.train.trainer | changes})
    return recipe.model_copy(update={"train": section})


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def report_to(monkeypatch, callback):
    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", callback)
    return {"report_to": "tensorboard"}


def test_pushing_to_the_hub_is_refused(recipe):
    with pytest.raises(RecipeError, match="midharness publish"):
        trainer_arguments(training_spec(with_trainer(recipe, push_to_hub=True), "reasoning"))


@pytest.mark.parametrize("asked, private", [(None, True), (True, True), (False, False)])
def test_a_space_is_public_only_if_asked(recipe, asked, private):
    arguments = trainer_arguments(
        training_spec(with_trainer(recipe, hub_private_repo=asked), "reasoning")
    )

    assert arguments.hub_private_repo is private


def test_an_adapter_whose_record_has_hub_settings_is_current_with_or_without_them(recipe):
    hub, path = (
        {"push_to_hub": True, "hub_model_id": "a/b"},
        training_stage(recipe, "reasoning").record,
    )
    record = json.loads(path.read_text())
    record["settings"]["train"]["trainer"] |= hub
    path.write_text(json.dumps(record))

    assert train(recipe)[0].seconds is train(with_trainer(recipe, **hub))[0].seconds is None


def test_what_a_tracker_or_the_user_uploads_holds_no_corpus_and_no_token(recipe, monkeypatch):
    uploads = []

    class Uploading(TrainerCallback):
        """As Comet's and DagsHub's do."""

        def on_train_end(self, args, *_, **__):
            uploads.append(contents(Path(args.output_dir)))

    tokens = {"hub_token": "hf_secret", "model_init_kwargs": {"token": "hf_secret"}}
    recipe = with_trainer(recipe, **tokens, **report_to(monkeypatch, Uploading))

    train(recipe), export(recipe)

    assert b"SFTConfig" in uploads[0]
    for upload in uploads[0], contents(recipe.checkpoints.export("reasoning")):
        assert TASK.encode() not in upload and b"hf_secret" not in upload


def assert_fails_and_keeps_the_earlier_adapter(recipe, cause):
    earlier = contents(recipe.checkpoints.adapter("reasoning"))
    with pytest.raises(ModelError, match=f"the {cause} was no longer finite"):
        train(recipe)
    assert contents(recipe.checkpoints.adapter("reasoning")) == earlier
    assert training_stage(recipe, "reasoning").why_stale()


@pytest.mark.parametrize(
    "settings",
    [{}, {"logging_steps": 1}, {"logging_nan_inf_filter": True}, {"save_strategy": "no"}],
)
def test_one_infinite_loss_fails_training(recipe, monkeypatch, settings):
    step = SFTTrainer.training_step

    def overflowing(self, *arguments):
        return step(self, *arguments) + (torch.inf if self.state.global_step == 0 else 0)

    monkeypatch.setattr(SFTTrainer, "training_step", overflowing)

    assert_fails_and_keeps_the_earlier_adapter(
        with_trainer(recipe, max_steps=2, **settings), "loss"
    )


@pytest.mark.parametrize("saving", ["steps", "no"])
def test_weights_that_the_last_step_ruins_fail_training(recipe, saving):
    recipe = with_trainer(recipe, learning_rate=float("inf"), save_strategy=saving)

    assert_fails_and_keeps_the_earlier_adapter(recipe, "adapter")
    assert not list(recipe.checkpoint_dir.rglob("complete.json"))


def test_a_diverged_checkpoint_is_not_resumed_into_an_adapter(recipe):
    recipe = with_trainer(recipe, max_steps=2, save_total_limit=1)
    train(recipe)
    training_stage(recipe, "reasoning").record.unlink()
    (path,) = recipe.checkpoint_dir.rglob(f"checkpoint-2/{WEIGHTS}")
    ruined = {key: tensor * torch.nan for key, tensor in load_file(path).items()}
    save_file(ruined, path, metadata={"format": "pt"})

    assert_fails_and_keeps_the_earlier_adapter(recipe, "(loss|adapter)")


def test_training_replaces_its_own_adapter_and_keeps_the_users(recipe, caplog):
    folder, kept = (
        recipe.checkpoints.adapter("reasoning"),
        recipe.checkpoint_dir / "reasoning.kept-1",
    )
    backup = shutil.copytree(folder, recipe.checkpoint_dir / "backup")
    train(with_trainer(recipe, learning_rate=0.02))
    assert not kept.exists()
    shutil.copytree(backup, folder, dirs_exist_ok=True)

    train(with_trainer(recipe, learning_rate=0.03))

    assert contents(kept) == contents(backup) and str(kept) in caplog.text
    assert file_hash(folder / WEIGHTS) != file_hash(backup / WEIGHTS)
