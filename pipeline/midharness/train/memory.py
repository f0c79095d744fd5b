"""What training needs of a device's memory, found on a model without weights."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import psutil
import torch
from peft import get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedConfig
from transformers.modeling_utils import set_zero3_state

from midharness.prefix.deltanet import CHUNK_TOKENS, DeltaInputs
from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import OVERSHOOT, build_tree
from midharness.recipe.train_settings import Lora
from midharness.train.arguments import lora_config

PROBE_TOKENS = 128
LARGEST_PASS = 32_768  # More tokens at once would only take more memory.
# The rest is for the backward pass's own tensors, fragmentation and the libraries.
USABLE_SHARE = 0.7
# A layer's backward pass at its fullest, beside what its forward pass kept.
BACKWARD_GROWTH = 1.25


@dataclass(frozen=True)
class Footprint:
    modules: int
    trained_parameters: int
    fixed_bytes: int
    bytes_per_token: int
    bytes_per_token_recomputing: int

    def per_token(self, recompute: bool) -> int:
        return self.bytes_per_token_recomputing if recompute else self.bytes_per_token

    def peak(self, tokens: int, recompute: bool) -> int:
        return self.fixed_bytes + tokens * self.per_token(recompute)


@dataclass(frozen=True)
class MemoryPlan:
    recompute: bool
    pass_tokens: int
    largest_pass: int
    """In tokens. Long rows can take a pass beyond `pass_tokens`."""
    peak_bytes: int
    longest_that_fits: int
    """A row, in tokens."""


def weightless_model(config: PreTrainedConfig, lora: Lora, dtype: torch.dtype) -> Any:
    # Else ZeRO-3 would build it for real, in shards.
    with torch.device("meta"), set_zero3_state():
        base = AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
        return get_peft_model(base, lora_config(lora, base), autocast_adapter_dtype=False)


def footprint(
    config: PreTrainedConfig,
    lora: Lora,
    dtype: torch.dtype,
    measurable: bool,
    kernels: Kernels | None = None,
    quantization: Mapping[str, Any] | None = None,
) -> Footprint:
    """`quantization` holds the fields of a `BitsAndBytesConfig`."""
    model = weightless_model(config, lora, dtype).train()
    trained, total = model.get_nb_trainable_parameters()
    text = config.get_text_config()
    layers = text.num_hidden_layers
    if measurable:
        kept = _kept_by_layer(model.get_base_model(), kernels)
    else:
        # Not every architecture runs without weights. Proved ones keep about 8 numbers for each
        # column of a projection.
        kept = [8 * dtype.itemsize * (total - trained) // text.hidden_size // layers] * layers

    frozen, trained_size = (total - trained) * dtype.itemsize, 4
    if size := quantized_size(quantization or {}):
        # Embeddings and the head stay as they are. TRL gives the adapter the model's type.
        body = model.get_base_model().base_model.modules()
        weights = (module.weight for module in body if isinstance(module, torch.nn.Linear))
        quantized = sum(weight.numel() for weight in weights if not weight.requires_grad)
        frozen, trained_size = frozen - int(quantized * (dtype.itemsize - size)), dtype.itemsize
    layer_inputs = layers * text.hidden_size * dtype.itemsize
    return Footprint(
        modules=len(model.targeted_module_names),
        trained_parameters=trained,
        # A trained weight has a gradient and two Adam moments.
        fixed_bytes=frozen + 4 * trained * trained_size,
        bytes_per_token=sum(kept),
        bytes_per_token_recomputing=layer_inputs + int(BACKWARD_GROWTH * max(kept)),
    )


def quantized_size(quantization: Mapping[str, Any]) -> float | None:
    """Bytes a weight. Every 64 weights of 4 bits share a scale."""
    if quantization.get("load_in_4bit"):
        return 0.5 + (1 if quantization.get("bnb_4bit_use_double_quant") else 4) / 64
    return 1 if quantization.get("load_in_8bit") else None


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
    per_token = needs.per_token(recompute)
    pass_tokens = pass_tokens or max(min(free // per_token, LARGEST_PASS), longest_row)
    largest = max(pass_tokens, int(OVERSHOOT * longest_row))
    fitting = max(capacity - needs.fixed_bytes, 0) / (OVERSHOOT * per_token)
    return MemoryPlan(recompute, pass_tokens, largest, needs.peak(largest, recompute), int(fitting))


def device_capacity() -> int:
    if torch.cuda.is_available():
        return int(torch.cuda.get_device_properties().total_memory)
    # Unlike a GPU's, this memory is shared with whatever else the machine runs.
    return psutil.virtual_memory().total * 2 // 3 // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


class WeightlessLayout(TreeLayout):
    """Fused kernels need a GPU. These keep tensors of the sizes that they keep, and do no more."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if not self.kernels.flex:
            return super().attend(layer, query, key, value, scale)
        return _keeping(query, query, key, value)  # The second is as large as the output.

    def recur(self, layer: int, inputs: DeltaInputs) -> Tensor:
        if not self.kernels.fla:
            return super().recur(layer, inputs)
        solved_chunks = inputs.strength[..., None].expand(-1, -1, CHUNK_TOKENS)
        return _keeping(inputs.value, *inputs[:2], *inputs[3:], solved_chunks)


def _keeping(like_output: Tensor, *others: Tensor) -> Tensor:
    # A square keeps its input for the backward pass, and a sum keeps nothing.
    return like_output + sum(tensor.clone().square().sum() for tensor in (like_output, *others))


def _kept_by_layer(model: Any, kernels: Kernels | None) -> list[int]:
    """Bytes a token that each layer keeps for the backward pass."""
    share_prefixes(model)
    weights = {id(parameter.untyped_storage()) for parameter in model.parameters()}
    saved: dict[int, Any] = {}
    totals = [0]

    def keep(tensor: Tensor) -> Tensor:
        if id(storage := tensor.untyped_storage()) not in weights:
            saved[id(storage)] = storage
        return tensor

    def note(*_: object) -> None:
        totals.append(sum(storage.nbytes() for storage in saved.values()) // PROBE_TOKENS)

    for layer in model.base_model.layers:
        layer.register_forward_hook(note)
    tree = build_tree([np.arange(PROBE_TOKENS)])
    layout = WeightlessLayout(tree, tree.paths[0][-1:], kernels=kernels)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.base_model(**layout.inputs(torch.device("meta")))
    return [after - before for before, after in pairwise(totals)]
