"""An adapter as llama.cpp reads it."""

from pathlib import Path
from typing import Any

import gguf
import torch
from peft import LoraConfig
from safetensors.torch import load_file
from transformers import PreTrainedConfig

from midharness.core.errors import ModelError
from midharness.core.records import Variant
from midharness.store.manifests import GGUF, WEIGHTS

# llama.cpp's converter reorders the weights of some models, and an adapter in the wrong order
# loads without a word. So only those whose order is known are written.
_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
}
_MERGE = "Run `midharness export --merge`, and convert that model with llama.cpp's own script."


def write_gguf(folder: Path, config: PreTrainedConfig, variant: Variant) -> None:
    """From the PEFT adapter in `folder`."""
    text = config.get_text_config()
    if (architecture := _ARCHITECTURES.get(text.model_type)) is None:
        raise ModelError(
            f"--gguf knows the models of type {', '.join(_ARCHITECTURES)}, but "
            f"{config.name_or_path} is of type {text.model_type}. {_MERGE}"
        )
    names = gguf.get_tensor_name_map(architecture, text.num_hidden_layers)
    lora: Any = LoraConfig.from_pretrained(str(folder))
    writer = gguf.GGUFWriter(folder / GGUF, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, lora.lora_alpha)
    writer.add_string(gguf.Keys.Adapter.LORA_TASK_NAME, variant)  # A server lists it.
    for key, tensor in load_file(folder / WEIGHTS).items():
        module, _, factor = key.removeprefix("base_model.model.").partition(".lora_")
        name = names.get_name(module)
        if not (name and name.startswith("blk.") and factor in ("A.weight", "B.weight")):
            raise ModelError(f"--gguf takes only the layers' projections, not {key}. {_MERGE}")
        is_b = factor == "B.weight"
        ordered = _reordered(tensor.float(), module.rpartition(".")[2], is_b, text)
        writer.add_tensor(f"{name}.weight.lora_{'ab'[is_b]}", ordered.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _reordered(factor: torch.Tensor, projection: str, is_b: bool, text: Any) -> torch.Tensor:
    """The rows of B are a projection's outputs, and the columns of A its inputs."""
    if _ARCHITECTURES[text.model_type] == gguf.MODEL_ARCH.LLAMA:
        # Rotary pairs are neighbours there, and half a head apart here.
        heads = {"q_proj": text.num_attention_heads, "k_proj": text.num_key_value_heads}
        if is_b and projection in heads:
            halves = torch.unflatten(factor, 0, (heads[projection], 2, -1))
            return halves.transpose(1, 2).flatten(0, 2)
    elif is_b and projection == "in_proj_qkv":
        values = len(factor) - text.linear_num_value_heads * text.linear_value_head_dim
        return torch.cat([factor[:values], _tiled(factor[values:], text)])
    elif is_b and projection in ("in_proj_z", "in_proj_b", "in_proj_a"):
        return _tiled(factor, text)
    elif not is_b and projection == "out_proj":
        return _tiled(factor.T, text).T
    return factor


def _tiled(rows: torch.Tensor, text: Any) -> torch.Tensor:
    """DeltaNet's value heads are grouped by key head here, and take turns among them there."""
    keys, values = text.linear_num_key_heads, text.linear_num_value_heads
    return torch.unflatten(rows, 0, (keys, values // keys, -1)).transpose(0, 1).flatten(0, 2)
