import shlex
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from midharness.core.errors import ModelError
from midharness.recipe.templates import load_prompt_format
from midharness.stages.export import export, export_variant
from midharness.stages.train import train
from midharness.store.files import file_hash
from midharness.store.manifests import WEIGHTS, exported_manifest
from tests.support.training import adapter, tiny_recipe


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_qwen):
    recipe = tiny_recipe(tmp_path_factory.mktemp("trained"), tiny_qwen, lora={"r": 64})
    train(recipe)
    return recipe


@pytest.fixture
def recipe(trained, tmp_path):
    shutil.copytree(trained.checkpoint_dir, tmp_path / "my checkpoints")
    return trained.model_copy(update={"checkpoint_dir": tmp_path / "my checkpoints"})


def probed(model, tokenizer, probe):
    inputs = tokenizer.apply_chat_template(
        probe.messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
    )
    return model(**inputs).logits[0, -1].log_softmax(-1)[probe.token_ids].tolist()


def test_stock_peft_and_the_merged_model_give_what_the_manifest_records(recipe):
    export(recipe, merge=True)

    folder, manifest = (
        recipe.checkpoints.export("reasoning"),
        exported_manifest(recipe.checkpoints, "reasoning"),
    )
    tokenizer, probe = AutoTokenizer.from_pretrained(recipe.model), manifest.probes[0]
    base = AutoModelForCausalLM.from_pretrained(recipe.model)
    assert probed(base, tokenizer, probe) == pytest.approx(probe.base, abs=1e-4)
    merged = AutoModelForCausalLM.from_pretrained(folder / "merged")
    for model in PeftModel.from_pretrained(base, folder), merged:
        assert probed(model, tokenizer, probe) == pytest.approx(probe.adapted, abs=1e-4)
    assert probe.adapted != pytest.approx(probe.base, abs=0.01)
    assert (manifest.base_model, manifest.variant) == (recipe.model, "reasoning")
    assert manifest.prompt_format == load_prompt_format(recipe.prompt)
    assert manifest.corpus_sha256 == file_hash(recipe.data.corpus("reasoning", "train"))
    assert manifest.corpus_sha256 in (folder / "README.md").read_text()
    assert export(recipe)[0].seconds is None
    (folder / "serve.sh").unlink()
    assert export(recipe)[0].seconds is not None and (folder / "merged").exists()


def test_the_serve_command_carries_the_rank_and_a_text_only_adapter_as_it_is(recipe):
    export(recipe)

    folder = recipe.checkpoints.export("reasoning")
    command = shlex.split((folder / "serve.sh").read_text())
    assert command[-4:] == ["--max-lora-rank", "64", "--lora-modules", f"verifier={folder}"]
    assert not any("language_model" in key for key in load_file(folder / WEIGHTS))


def test_the_serve_command_also_has_the_other_trained_variant(recipe):
    shutil.copytree(recipe.checkpoints.adapter("reasoning"), recipe.checkpoints.adapter("decision"))
    both = recipe.train.model_copy(update={"variants": ("reasoning", "decision")})

    export_variant(recipe.model_copy(update={"train": both}), "reasoning")

    command = shlex.split((recipe.checkpoints.export("reasoning") / "serve.sh").read_text())
    assert command[-1] == f"verifier-decision={recipe.checkpoints.export('decision')}"


def test_a_base_with_a_vision_tower_gets_keys_that_name_its_real_modules(tmp_path, tiny_qwen):
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": 32,
    }
    text = AutoConfig.from_pretrained(tiny_qwen).to_dict()
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    whole = AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tiny_qwen)
    tokenizer.save_pretrained(tmp_path / "model")
    recipe = tiny_recipe(tmp_path, str(tmp_path / "model"))

    train(recipe), export(recipe)

    served = recipe.checkpoints.export("reasoning") / "vllm"
    keys, modules = list(load_file(served / WEIGHTS)), dict(whole.named_modules())
    assert len(keys) == 62 and all(key.count("language_model") == 1 for key in keys)
    assert all(key.removeprefix("base_model.model.").split(".lora_")[0] in modules for key in keys)
    assert str(served) in (served.parent / "serve.sh").read_text()
    probe = exported_manifest(recipe.checkpoints, "reasoning").probes[0]
    found = probed(PeftModel.from_pretrained(whole, served), tokenizer, probe)
    assert found == pytest.approx(probe.adapted, abs=1e-4)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda tensors: {}, "lacks 62 of 62"),
        (lambda tensors: dict(list(tensors.items())[2:]), "lacks 2 of 62"),
        (lambda tensors: {k: torch.empty(0) for k in tensors}, r"shape \[0\]"),
        (lambda tensors: {k: t * ("lora_A" in k) for k, t in tensors.items()}, "lora_B is zero"),
        (lambda tensors: {k: t * ("lora_B" in k) for k, t in tensors.items()}, "as they were"),
        (lambda tensors: {k: t * 1e30 for k, t in tensors.items()}, "answers are not finite"),
        (lambda tensors: {k: t * torch.nan for k, t in tensors.items()}, "not finite"),
        (lambda tensors: {k.replace("layers", "blocks"): t for k, t in tensors.items()}, "lacks"),
        (None, "cannot be used"),
    ],
)
def test_a_damaged_adapter_is_not_exported(recipe, damage, message):
    path = recipe.checkpoints.adapter("reasoning") / WEIGHTS
    if damage:
        save_file(damage({key: tensor.clone() for key, tensor in adapter(recipe).items()}), path)
    else:
        path.write_bytes(path.read_bytes()[:999])

    with pytest.raises(ModelError, match=message):
        export(recipe)
    assert not recipe.checkpoints.export("reasoning").exists()


def test_an_adapter_is_not_exported_for_another_model(recipe):
    with pytest.raises(ModelError, match="was trained on"):
        export(recipe.model_copy(update={"model": "other/model"}))


def retrained(recipe):
    save_file(
        {k: 2 * t for k, t in adapter(recipe).items()},
        recipe.checkpoints.adapter("reasoning") / WEIGHTS,
    )


def test_the_users_files_stay_in_the_export_while_they_fit_it(recipe, caplog):
    export(recipe)
    folder = recipe.checkpoints.export("reasoning")
    for name in "serve.sh", "adapter.gguf":
        (folder / name).write_text("mine")
    assert export(recipe)[0].seconds is None

    export(recipe, merge=True)

    assert (folder / "serve.sh").read_text() == (folder / "adapter.gguf").read_text() == "mine"
    assert list(folder.parent.iterdir()) == [folder]

    retrained(recipe), export(recipe)

    kept = folder.with_name("reasoning.kept-1")
    assert (folder / "serve.sh").read_text() == (kept / "adapter.gguf").read_text() == "mine"
    assert not (folder / "adapter.gguf").exists() and str(kept) in caplog.text

    renamed = recipe.verifier.model_copy(update={"model": "renamed"})
    export(recipe.model_copy(update={"verifier": renamed}))

    assert "renamed=" in (folder / "serve.sh").read_text()
    assert (folder.with_name("reasoning.kept-2") / "serve.sh").read_text() == "mine"


def test_an_untouched_export_is_replaced_without_a_copy(recipe):
    export(recipe), retrained(recipe), export(recipe)

    folder = recipe.checkpoints.export("reasoning")
    assert list(folder.parent.iterdir()) == [folder]
    assert file_hash(folder / WEIGHTS) == file_hash(
        recipe.checkpoints.adapter("reasoning") / WEIGHTS
    )
