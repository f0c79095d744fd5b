import json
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
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.stages.export import export, export_stage, export_variant
from midharness.stages.train import train
from midharness.store.files import file_hash
from midharness.store.manifests import MANIFEST, WEIGHTS, exported_manifest
from tests.support.exports import vllm_arguments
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


def with_keys(recipe, **keys):
    return Recipe.model_validate(recipe.model_dump(exclude_unset=True) | keys)


def test_the_script_runs_from_a_moved_folder_with_the_recipes_settings(recipe, tmp_path):
    generator = {"base_url": "http://gpu-box:8123/v1", "model": "it's $MINE"}
    export(with_keys(recipe, generator=generator, collect={"harbor": {"context_tokens": 9_000}}))
    folder = recipe.checkpoints.export("reasoning").rename(tmp_path / "moved $here")
    (link := tmp_path / "start").symlink_to(folder / "serve.sh")

    for script in folder / "serve.sh", link:
        assert vllm_arguments(script, "--api-key", "two words") == {
            "serve": [recipe.model],
            "--lora-modules": [f"verifier={folder}"],
            "--served-model-name": ["it's $MINE"],
            "--enable-lora": [],
            "--max-lora-rank": ["64"],
            "--max-model-len": ["9000"],
            "--enable-auto-tool-choice": [],
            "--tool-call-parser": ["qwen3_xml"],
            "--prefix-match-unit": ["16"],
            "--host": ["127.0.0.1"],
            "--port": ["8123"],
            "--api-key": ["two words"],
        }
    assert not any("language_model" in key for key in load_file(folder / WEIGHTS))


def test_the_script_also_serves_the_other_variants_that_are_beside_it(recipe):
    both = recipe.train.model_copy(update={"variants": ("reasoning", "decision", "score")})
    export_variant(recipe.model_copy(update={"train": both}), "reasoning")
    folder = recipe.checkpoints.export("reasoning")
    shutil.copytree(folder, recipe.checkpoints.export("decision"))

    adapters = vllm_arguments(folder / "serve.sh")["--lora-modules"]

    assert adapters == [f"verifier={folder}", f"verifier-decision={folder}/../decision"]


def test_a_new_port_rewrites_the_script_without_loading_the_model(recipe, monkeypatch):
    export(recipe)
    folder = recipe.checkpoints.export("reasoning")
    manifest = (folder / MANIFEST).read_bytes()
    (folder / "base.gguf").write_text("mine")
    monkeypatch.delattr("midharness.llm.engine.Engine")

    export(with_keys(recipe, generator={"base_url": "http://127.0.0.1:9001/v1"}))

    assert vllm_arguments(folder / "serve.sh")["--port"] == ["9001"]
    assert (folder / MANIFEST).read_bytes() == manifest and (folder / "base.gguf").exists()


def test_an_export_whose_record_names_no_server_stays_current(recipe):
    export(recipe)
    path = export_stage(recipe, "reasoning").record
    record = json.loads(path.read_text())
    del record["settings"]["serving"]
    path.write_text(json.dumps(record))

    assert export(recipe)[0].seconds is None


def test_a_gguf_adapter_follows_its_export_once_it_was_asked_for(recipe):
    path = recipe.checkpoints.export("reasoning") / "adapter.gguf"
    export(recipe), export(recipe, gguf=True)
    first = file_hash(path)
    assert first and export(recipe)[0].seconds is export(recipe, gguf=True)[0].seconds is None

    retrained(recipe), export(recipe)

    assert file_hash(path) not in (None, first)
    assert list(path.parents[1].iterdir()) == [path.parent]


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
    arguments = vllm_arguments(served.parent / "serve.sh")
    assert arguments["--lora-modules"] == [f"verifier={served}"]
    assert "--language-model-only" in arguments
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
