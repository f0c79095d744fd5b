"""Exports of random adapters, and what their scripts start."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, get_peft_model
from pydantic_core import to_jsonable_python

from midharness.llm.weights import load_base
from midharness.recipe.templates import load_prompt_format
from midharness.stages.train import training_stage
from midharness.store.files import write_json
from midharness.store.manifests import PROVENANCE, Provenance


def as_if_trained(recipe, **provenance):
    """A random adapter on every projection, for each of the recipe's variants."""
    for seed, variant in enumerate(recipe.train.variants):
        torch.manual_seed(seed)
        lora = LoraConfig(r=4, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
        folder = recipe.checkpoints.adapter(variant)
        get_peft_model(load_base(recipe.model), lora).save_pretrained(folder)
        known = {
            "base_model": recipe.model,
            "variant": variant,
            "prompt_format": load_prompt_format(recipe.prompt),
            "corpus_sha256": "",
            "task_ids": [],
            "settings": to_jsonable_python(training_stage(recipe, variant).settings),
        }
        write_json(folder / PROVENANCE, Provenance(**known | provenance))
    return recipe


def vllm_arguments(*command, **variables):
    """Runs a serve.sh, and gives the values that vLLM gets for each option."""
    with TemporaryDirectory() as folder:
        (program := Path(folder, "vllm")).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        program.chmod(0o755)
        environment = {"PATH": folder + os.pathsep + os.environ["PATH"], **variables}
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    options = {}
    for word in output.splitlines():
        if word.startswith("--") or not options:
            values = options[word] = []
        else:
            values.append(word)
    return options
