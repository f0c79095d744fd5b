"""Everything about a training run that is settled before any weights are loaded."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from trl.trainer.sft_config import SFTConfig

from midharness.judging.variants.table import VARIANTS
from midharness.llm.chat import Chat
from midharness.llm.weights import context_length, load_config
from midharness.prefix.model import can_share_prefixes
from midharness.train.batching import Schedule
from midharness.train.examples import Examples, ScoredPairs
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
        share = settings.share_prefixes and can_share_prefixes(config)
        if settings.share_prefixes and not share:
            log.warning("Prefix sharing is not proved for %s: training plainly.", config.model_type)
        dtype = torch.bfloat16 if arguments.bf16 else torch.float32
        needs = footprint(config, settings.lora, dtype, can_share_prefixes(config))
        plugin: Any = arguments.deepspeed_plugin
        if plugin and plugin.zero_stage == 3:
            needs = replace(needs, fixed_bytes=needs.fixed_bytes // arguments.world_size)

        limit = min(filter(None, [arguments.max_length, context_length(config), 2**31]))
        form = VARIANTS[spec.variant]
        read = ScoredPairs if form.scores_alone else Examples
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

        chosen = spec.trainer
        recompute = chosen.get("activation_checkpointing", chosen.get("gradient_checkpointing"))
        capacity = device_capacity()
        memory = plan_memory(needs, examples.longest(), capacity, recompute, settings.pass_tokens)
        if memory.peak_bytes > capacity:
            log.warning(
                "The longest rows may need %.0f GiB, and this device has %.0f. Use zero3.yaml on "
                "more GPUs, or leave them out with a lower train.trainer.max_length.",
                *(memory.peak_bytes / 2**30, capacity / 2**30),
            )
        scored = chat.label_ids(form.labels) if form.scores_alone else []
        collator = Collator(share, memory.pass_tokens, chat.end_of_turn, scored_tokens=scored)
        return cls(chat, examples, schedule, collator, dtype, needs, memory)
