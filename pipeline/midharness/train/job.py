"""Everything about a training run that is settled before any weights are loaded."""

import logging
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from transformers import PreTrainedConfig
from trl.trainer.sft_config import SFTConfig

from midharness.core.errors import RecipeError
from midharness.judging.variants.table import VARIANTS
from midharness.llm.chat import Chat
from midharness.llm.chat_template import require_verifier_template
from midharness.llm.weights import context_length, load_config
from midharness.prefix.kernel_check import choose_kernels, has_delta_net
from midharness.prefix.layout import Kernels
from midharness.prefix.model import can_share_prefixes
from midharness.train.batching import Schedule
from midharness.train.examples import Examples, ScoredPairs, VerdictsFirst
from midharness.train.memory import Footprint, MemoryPlan, device_capacity, footprint, plan_memory
from midharness.train.passes import Collator
from midharness.train.spec import TrainingSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    chat: Chat
    examples: Examples
    schedule: Schedule
    collator: Collator
    dtype: torch.dtype
    needs: Footprint
    memory: MemoryPlan

    @classmethod
    def plan(cls, spec: TrainingSpec, arguments: SFTConfig, scratch: Path) -> Self:
        config, chat, settings = load_config(spec.model), Chat(spec.model), spec.settings
        require_verifier_template(spec.model)
        share = settings.share_prefixes and can_share_prefixes(config)
        if settings.share_prefixes and not share:
            log.warning("Prefix sharing is not proved for %s: training plainly.", config.model_type)

        limit = min(filter(None, [arguments.max_length, context_length(config), 2**31]))
        form = VARIANTS[spec.variant]
        read = (
            ScoredPairs if form.scores_alone else VerdictsFirst if spec.verdict_first else Examples
        )
        with arguments.main_process_first(local=False):
            examples = read(spec.corpus, chat, limit, scratch)
        state, group = {
            "shuffled": ("pair_id", "pair_id"),
            "state": ("state_id", "state_id"),
            "task": ("state_id", "task_id"),
        }[settings.grouping]
        schedule = Schedule(
            states=examples.column(state),
            groups=examples.column(group),
            sizes=examples.sizes[examples.rows].tolist(),
            batch_size=arguments.per_device_train_batch_size,
            batches_per_step=arguments.gradient_accumulation_steps * arguments.world_size,
            seed=arguments.seed if arguments.data_seed is None else arguments.data_seed,
        )

        kernels = _kernels(config, arguments, share)
        needs, chosen = needs_on(kernels, spec, arguments), spec.trainer
        recompute = chosen.get("activation_checkpointing", chosen.get("gradient_checkpointing"))
        capacity = device_capacity()
        memory = plan_memory(needs, examples.longest(), capacity, recompute, settings.pass_tokens)
        if memory.peak_bytes > capacity:
            log.warning(_shortage(memory, capacity, needs, config, kernels))
        scored = chat.label_ids(form.labels) if form.scores_alone else []
        collator = Collator(share, memory.pass_tokens, chat.end_of_turn, kernels, scored)
        return cls(chat, examples, schedule, collator, _dtype(arguments), needs, memory)


def needs_on(kernels: Kernels, spec: TrainingSpec, arguments: SFTConfig) -> Footprint:
    """Of each device, if training runs on these kernels."""
    config = load_config(spec.model)
    needs = footprint(
        config,
        spec.settings.lora,
        _dtype(arguments),
        can_share_prefixes(config),
        kernels,
        quantization(config, arguments),
    )
    plugin: Any = arguments.deepspeed_plugin
    if plugin and plugin.zero_stage == 3:
        return replace(needs, fixed_bytes=needs.fixed_bytes // arguments.world_size)
    return needs


def quantization(config: PreTrainedConfig, arguments: SFTConfig) -> dict[str, Any]:
    """As the model is stored, or else as the recipe loads it."""
    options: Any = arguments.model_init_kwargs or {}
    found = getattr(config, "quantization_config", None) or options.get("quantization_config") or {}
    if not isinstance(found, dict):
        raise RecipeError(
            "train.trainer.model_init_kwargs.quantization_config must hold the fields of a "
            "BitsAndBytesConfig, such as `load_in_4bit: true`."
        )
    return found


def _dtype(arguments: SFTConfig) -> torch.dtype:
    return torch.bfloat16 if arguments.bf16 else torch.float32


def _kernels(config: PreTrainedConfig, arguments: SFTConfig, share: bool) -> Kernels:
    if not arguments.bf16 or arguments.device.type != "cuda":
        return Kernels()
    if share:
        return choose_kernels(config, arguments.device)
    # Plain rows run on what transformers chooses, which needs the same memory as these.
    return Kernels(flex=True, fla=find_spec("fla") is not None)


def _shortage(
    memory: MemoryPlan, capacity: int, needs: Footprint, config: PreTrainedConfig, kernels: Kernels
) -> str:
    remedies = []
    if not memory.recompute:
        remedies.append("turn train.trainer.activation_checkpointing on")
    if kernels.flex and not kernels.fla and has_delta_net(config):
        remedies.append("install the `gpu` extra")
    if memory.peak_bytes - needs.fixed_bytes < capacity:
        remedies.append("shrink the weights with 4 bits or with ZeRO-3 (docs/gpus.md)")
    if memory.longest_that_fits:
        remedies.append(
            f"keep train.trainer.max_length and train.pass_tokens to {memory.longest_that_fits:,}, "
            "which leaves longer rows out"
        )
    return (
        f"The longest rows may need {memory.peak_bytes / 2**30:.0f} GiB, and this device has "
        f"{capacity / 2**30:.0f}. You can {', or '.join(remedies or ['train a smaller model'])}."
    )
