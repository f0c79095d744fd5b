"""Recipes that train a tiny model in a second, and comparisons of what they train."""

import torch
from safetensors.torch import load_file

from midharness.recipe.recipe import Recipe
from tests.support.corpora import with_corpus
from tests.support.teacher_setup import made_up_runs


def tiny_recipe(folder, model, runs=None, *, trainer=None, **train):
    # Adam would magnify rounding errors in gradients near zero, and hide a wrong scale.
    settings = {
        "learning_rate": 0.01,
        "adam_epsilon": 1e-3,
        "max_grad_norm": 0,
        "num_train_epochs": 1,
    }
    steps = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    recipe = Recipe(
        model=model,
        data_dir=folder / "data",
        checkpoint_dir=folder / "checkpoints",
        prompt={"templates": "short"},
        train={
            "variants": ["reasoning"],
            "lora": {"r": 4, "alpha": 8, "dropout": 0},
            "trainer": settings | steps | (trainer or {}),
            **train,
        },
    )
    return with_corpus(recipe, runs or made_up_runs(tasks=4, steps=2, candidates=4))


def adapter(recipe, variant="reasoning"):
    return load_file(recipe.checkpoints.adapter(variant) / "adapter_model.safetensors")


def adapter_error(found, expected):
    """Relative, over the lora_B matrices: they start at zero, so they are all training's work."""
    assert found.keys() == expected.keys()
    found, expected = (
        torch.cat([tensors[key].flatten() for key in sorted(tensors) if "lora_B" in key])
        for tensors in (found, expected)
    )
    return ((found - expected).norm() / expected.norm()).item()


def gradients(model):
    named = sorted((n, p) for n, p in model.named_parameters() if p.requires_grad)
    return torch.cat([parameter.grad.flatten() for _, parameter in named])
