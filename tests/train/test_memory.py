"""The memory plan, and training in 4 bits."""

import sys
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from midharness.core.errors import RecipeError
from midharness.prefix.layout import Kernels
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import build_tree
from midharness.recipe.loading import load_recipe
from midharness.recipe.train_settings import Lora
from midharness.stages.export import export
from midharness.stages.train import estimate_training, train
from midharness.train import job
from midharness.train.memory import WeightlessLayout, footprint, plan_memory, weightless_model
from tests.support.models import qwen_config
from tests.support.shapes import NINE_B
from tests.support.training import tiny_recipe

GIB, FUSED = 2**30, Kernels(flex=True, fla=True)
H200, RTX_4090 = 139 * GIB, 23 * GIB


def nine_b(layers=32):
    return qwen_config(**NINE_B | {"num_hidden_layers": layers})


class Peak(TorchDispatchMode):
    """The most bytes that tensors made within it hold at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.bytes = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        given, made = (
            {leaf.untyped_storage() for leaf in tree_leaves(tree) if torch.is_tensor(leaf)}
            for tree in (args, result)
        )
        self.alive.update({storage: storage.nbytes() for storage in made - given})
        self.bytes = max(self.bytes, sum(self.alive.values()))
        return result


@pytest.mark.parametrize("kernels, tokens", [(Kernels(flex=True), 512), (FUSED, 8192)])
def test_the_plan_is_near_the_peak_of_a_whole_pass_that_recomputes(kernels, tokens):
    model = weightless_model(nine_b(4), Lora(r=1), torch.bfloat16).train().get_base_model()
    share_prefixes(model)
    model.activation_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
    tree = build_tree([np.arange(tokens)])
    layout = WeightlessLayout(tree, tree.paths[0][-1:], kernels=kernels)

    with Peak() as peak:
        model.model(**layout.inputs(torch.device("meta"))).last_hidden_state.sum().backward()

    needs = footprint(nine_b(4), Lora(r=1), torch.bfloat16, True, kernels)
    assert 1 <= tokens * needs.bytes_per_token_recomputing / peak.bytes < 1.25


def test_the_papers_longest_rows_fit_the_papers_gpus():
    needs = footprint(nine_b(), load_recipe("tmax-9b").train.lora, torch.bfloat16, True, FUSED)

    assert plan_memory(needs, 61_440, H200, None, None).peak_bytes < 0.7 * H200
    too_small = plan_memory(needs, 61_440, 40 * GIB, None, None)
    assert too_small.peak_bytes > 40 * GIB
    fitting = plan_memory(needs, too_small.longest_that_fits, 40 * GIB, None, None)
    assert 39.9 * GIB < fitting.peak_bytes <= 40 * GIB


def test_the_24_gb_recipe_fits_only_because_of_its_4_bits():
    settings = load_recipe("tmax-9b-24gb").train
    trainer = settings.trainer_settings("reasoning")

    def peak(quantization):
        needs = footprint(nine_b(), settings.lora, torch.bfloat16, True, FUSED, quantization)
        return plan_memory(needs, trainer["max_length"], RTX_4090, None, None).peak_bytes

    assert peak(trainer["model_init_kwargs"]["quantization_config"]) < 0.9 * RTX_4090 < peak(None)


def in_4_bits(folder, model):
    return tiny_recipe(folder, model, trainer=load_recipe("tmax-9b-24gb").train.trainer)


def test_the_dry_run_counts_4_bits_without_their_library_and_training_names_it(
    tmp_path, tiny_qwen, monkeypatch
):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    small = in_4_bits(tmp_path / "small", tiny_qwen)
    trainer = {**small.train.trainer, "model_init_kwargs": None}
    whole = tiny_recipe(tmp_path / "whole", tiny_qwen, trainer=trainer)

    found, before = (estimate_training(recipe)[0].counts for recipe in (small, whole))

    assert found["estimated_peak_gib_on_gpu_kernels"] < found["estimated_peak_gib"]
    assert found["estimated_peak_gib"] < before["estimated_peak_gib"]
    with pytest.raises(RecipeError, match="`4bit` extra"):
        train(small)


def test_an_adapter_trained_in_4_bits_exports(tmp_path, tiny_qwen):
    pytest.importorskip("bitsandbytes")
    recipe = in_4_bits(tmp_path, tiny_qwen)

    train(recipe)

    assert export(recipe)[0].counts["largest_change_in_nats"] > 0


def test_a_shortage_is_told_with_the_remedies_that_would_help(
    tmp_path, tiny_qwen, monkeypatch, caplog
):
    monkeypatch.setattr(job, "device_capacity", lambda: 2**20)

    estimate_training(tiny_recipe(tmp_path, tiny_qwen))

    assert "keep train.trainer.max_length" in caplog.text and "ZeRO-3" not in caplog.text
