"""Real exports of random adapters, which need no training."""

import torch
from peft import LoraConfig, get_peft_model
from pydantic_core import to_jsonable_python

from midharness.llm.weights import load_base
from midharness.recipe.templates import load_prompt_format
from midharness.stages.export import export
from midharness.stages.train import training_stage
from midharness.store.files import write_json
from midharness.store.manifests import PROVENANCE, Provenance


def with_random_exports(recipe, rank=4):
    for seed, variant in enumerate(recipe.train.variants):
        torch.manual_seed(seed)
        folder = recipe.checkpoints.adapter(variant)
        lora = LoraConfig(r=rank, target_modules="all-linear", init_lora_weights=False)
        get_peft_model(load_base(recipe.model), lora).save_pretrained(folder)
        provenance = Provenance(
            base_model=recipe.model,
            variant=variant,
            prompt_format=load_prompt_format(recipe.prompt),
            corpus_sha256="",
            task_ids=[],
            settings=to_jsonable_python(training_stage(recipe, variant).settings),
        )
        write_json(folder / PROVENANCE, provenance)
    export(recipe)
    return recipe
