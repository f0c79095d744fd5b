"""From the `train` section to TRL's and PEFT's settings."""

import logging
import os
from dataclasses import fields
from typing import Any

import torch
from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from transformers import Trainer
from transformers.integrations.integration_utils import get_reporting_integration_callbacks
from trl.trainer.sft_config import SFTConfig

from midharness.core.errors import RecipeError, first_problem
from midharness.core.tracking import avoid_login_prompt
from midharness.llm.weights import inference_options, load_config
from midharness.recipe.loading import suggestion
from midharness.recipe.train_settings import Lora
from midharness.train.spec import TrainingSpec

log = logging.getLogger(__name__)

EXAMPLES_PER_STEP = 32  # Paper, B.3: 8 on each of 4 devices.
DEFAULTS = {
    "learning_rate": 1e-4,
    "num_train_epochs": 2,
    "per_device_train_batch_size": 8,
    "max_length": 61_440,  # The verifier's context (B.2). Longer rows are counted, never cut.
    "save_steps": 100,
    "save_total_limit": 2,
    "disable_tqdm": True,
    # A loss that is not a number must show, not be replaced by the running mean.
    "logging_nan_inf_filter": False,
    "ddp_find_unused_parameters": False,
}
# Rows are tokenized, labelled and batched here, so other values would be ignored or wrong.
FIXED: dict[str, Any] = {
    "packing": False,
    "padding_free": False,
    "completion_only_loss": True,
    "assistant_only_loss": False,
    "chat_template_path": None,
    "eos_token": None,
    "label_smoothing_factor": 0,
    "dataset_kwargs": {"skip_prepare_dataset": True},
    "remove_unused_columns": False,
    "dataloader_drop_last": False,
    "train_sampling_strategy": "random",
    "auto_find_batch_size": False,
    "average_tokens_across_devices": True,
    "eval_strategy": "no",  # Analysis tasks never choose a checkpoint.
    "load_best_model_at_end": False,
    "resume_from_checkpoint": None,
    "output_dir": None,
}
# vLLM runs each of these as one matrix, and some versions crash on half of one.
FUSED_PROJECTIONS = ({"in_proj_qkv", "in_proj_z"}, {"in_proj_b", "in_proj_a"})


def trainer_arguments(spec: TrainingSpec) -> SFTConfig:
    chosen = spec.trainer
    if chosen.get("push_to_hub"):
        raise RecipeError(
            "train.trainer.push_to_hub would upload the trainer's whole working folder. Remove it. "
            "To share the adapter alone, run `midharness export`, and then `midharness publish`."
        )
    known = {field.name: field.type for field in fields(SFTConfig) if field.init}
    for key, value in chosen.items():
        if key not in known:
            raise RecipeError(
                f"train.trainer.{key} is no SFTConfig field. {suggestion(key, known)}"
            )
        if FIXED.get(key, value) != value:
            raise RecipeError(
                f"train.trainer.{key} cannot be changed: midharness labels, batches and saves by "
                "its own rules (docs/training.md). Remove it."
            )
        _check_number(key, value, known[key])
    if not torch.cuda.is_available():
        # Accelerate imports DeepSpeed where it is installed, which else warns of a missing GPU.
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    halves = inference_options(load_config(spec.model))["dtype"] == torch.bfloat16
    settings = {
        **DEFAULTS,
        "seed": spec.seed,
        "use_cpu": not torch.cuda.is_available(),
        "bf16": halves and not chosen.get("fp16"),
        "run_name": f"{spec.checkpoints.root.name}-{spec.variant}",
        **chosen,
        **FIXED,
        # Nothing needs it, and every checkpoint would hold it, in training_args.bin.
        "hub_token": None,
        # Trackio's Spaces are public where this is unset.
        "hub_private_repo": chosen.get("hub_private_repo") is not False,
    }
    try:
        arguments = SFTConfig(**settings)
        if "gradient_accumulation_steps" not in chosen:
            at_once = arguments.per_device_train_batch_size * arguments.world_size
            arguments.gradient_accumulation_steps = max(EXAMPLES_PER_STEP // at_once, 1)
        # These would otherwise fail only after the model has loaded.
        for integration in get_reporting_integration_callbacks(arguments.report_to):
            integration()
        stand_in: Any = torch.nn.Linear(1, 1)
        Trainer.get_optimizer_cls_and_kwargs(arguments, stand_in)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        raise RecipeError(f"TRL refuses train.trainer: {error}") from None
    if arguments.n_gpu > 1:
        log.warning("Training on one GPU of %d. `accelerate launch` uses all.", arguments.n_gpu)
        arguments._n_gpu = 1
    if "wandb" in (arguments.report_to or ()):
        avoid_login_prompt()
    return arguments


def lora_config(settings: Lora, model: Any) -> LoraConfig:
    names = {
        name.rpartition(".")[2]
        for name, module in model.base_model.named_modules()
        if isinstance(module, torch.nn.Linear)
    }
    targets = set(settings.targets or names)
    for name in sorted(targets - names):
        raise RecipeError(f"train.lora.targets: the model has no {name}. {suggestion(name, names)}")
    for group in FUSED_PROJECTIONS:
        if group & targets and (missing := group - targets):
            raise RecipeError(
                f"train.lora.targets has {min(group & targets)} without {min(missing)}, and vLLM "
                f"can crash on such an adapter. Add {min(missing)}."
            )
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.r,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=sorted(targets),
    )


def _check_number(key: str, value: object, kind: Any) -> None:
    """SFTConfig takes any value, and a wrong one would fail only after the model has loaded."""
    if kind in (int, float, bool, int | None, float | None, bool | None):
        try:
            TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError as error:
            raise RecipeError(f"train.trainer.{key}: {first_problem(error)}.") from None
    if key in ("per_device_train_batch_size", "gradient_accumulation_steps") and not (
        isinstance(value, int) and value > 0
    ):
        raise RecipeError(f"train.trainer.{key} must be at least 1.")
