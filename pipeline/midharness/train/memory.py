"""What training needs of a device's memory, found on a model without weights."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch
from peft import get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedConfig
from transformers.modeling_utils import set_zero3_state

from midharness.prefix.layout import TreeLayout
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import build_tree
from midharness.recipe.train_settings import Lora
from midharness.train.arguments import lora_config

PROBE_TOKENS = 128
LARGEST_PASS = 32_768  # More tokens at once would only take more memory.
# The rest is for the backward pass's own tensors, fragmentation and the libraries.
USABLE_SHARE = 0.7
# Float32 weights, gradients and two Adam moments.
BYTES_PER_TRAINED_PARAMETER = 16


@dataclass(frozen=True)
class Footprint:
    modules: int
    trained_parameters: int
    fixed_bytes: int
    bytes_per_token: int
    bytes_per_token_recomputing: int


@dataclass(frozen=True)
class MemoryPlan:
    recompute: bool
    pass_tokens: int
    peak_bytes: int


def weightless_model(config: PreTrainedConfig, lora: Lora, dtype: torch.dtype) -> Any:
    # Else ZeRO-3 would build it for real, in shards.
    with torch.device("meta"), set_zero3_state():
        base = AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
        return get_peft_model(base, lora_config(lora, base), autocast_adapter_dtype=False)


def footprint(
    config: PreTrainedConfig, lora: Lora, dtype: torch.dtype, measurable: bool
) -> Footprint:
    model = weightless_model(config, lora, dtype).train()
    trained, total = model.get_nb_trainable_parameters()
    text = config.get_text_config()
    if measurable:
        kept = _saved_bytes(model.get_base_model()) // PROBE_TOKENS
    else:
        # Not every architecture runs without weights. Proved ones keep about 8 numbers for each
        # column of a projection.
        kept = 8 * dtype.itemsize * (total - trained) // text.hidden_size
    layers = text.num_hidden_layers
    return Footprint(
        modules=len(model.targeted_module_names),
        trained_parameters=trained,
        fixed_bytes=(total - trained) * dtype.itemsize + trained * BYTES_PER_TRAINED_PARAMETER,
        bytes_per_token=kept,
        # Each layer's input, and one layer's activations with their gradients.
        bytes_per_token_recomputing=layers * text.hidden_size * dtype.itemsize + 2 * kept // layers,
    )


def plan_memory(
    needs: Footprint,
    longest_row: int,
    capacity: int,
    recompute: bool | None,
    pass_tokens: int | None,
) -> MemoryPlan:
    """Recomputes only if a state's tree, up to 1.5 rows long, would not fit otherwise."""
    free = int(capacity * USABLE_SHARE) - needs.fixed_bytes
    if recompute is None:
        recompute = 1.5 * longest_row * needs.bytes_per_token > free
    per_token = needs.bytes_per_token_recomputing if recompute else needs.bytes_per_token
    pass_tokens = pass_tokens or max(min(free // per_token, LARGEST_PASS), longest_row)
    peak = needs.fixed_bytes + max(pass_tokens, int(1.25 * longest_row)) * per_token
    return MemoryPlan(recompute, pass_tokens, peak)


def device_capacity() -> int:
    if torch.cuda.is_available():
        return int(torch.cuda.get_device_properties().total_memory)
    # Unlike a GPU's, this memory is shared with whatever else the machine runs.
    return psutil.virtual_memory().total * 2 // 3 // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _saved_bytes(model: Any) -> int:
    share_prefixes(model)
    saved: dict[int, Any] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[id(storage)] = storage
        return tensor

    tree = build_tree([np.arange(PROBE_TOKENS)])
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.base_model(**TreeLayout(tree, tree.paths[0][-1:]).inputs(torch.device("meta")))
    weights = {id(parameter.untyped_storage()) for parameter in model.parameters()}
    return sum(storage.nbytes() for key, storage in saved.items() if key not in weights)
