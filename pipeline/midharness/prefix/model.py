"""Routing a transformers model's token mixers through a layout."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import silu, softplus
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from midharness.prefix.deltanet import DeltaInputs
from midharness.prefix.layout import Layout

# Tests hold each of these to separate passes.
PROVED_MODEL_TYPES = ("llama", "qwen2", "qwen3", "qwen3_5_text")


def can_share_prefixes(config: PreTrainedConfig) -> bool:
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        config.model_type in PROVED_MODEL_TYPES
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
        and not config.attention_dropout
        # These scale positions by the longest sequence in the batch.
        and rope.get("rope_type") not in ("dynamic", "longrope")
    )


def share_prefixes(model: PreTrainedModel) -> None:
    """From now on, `model` takes a layout's `inputs()`, and returns only the states it picks."""
    AttentionInterface.register("prefix_tree", _attention)
    model.set_attn_implementation("prefix_tree")
    for module in model.modules():
        if type(module).__name__ == "Qwen3_5GatedDeltaNet":
            # A patched `forward` would not last: transformers resets it on `train()` and `eval()`.
            vars(module).pop("forward", None)
            module.__class__ = _TreeDeltaNet
    model.base_model.register_forward_hook(_pick, with_kwargs=True)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    layout: Layout,
    **_: object,
) -> tuple[Tensor, None]:
    layout.mixed_layers.add(module.layer_idx)
    # Under autocast, rotating leaves queries and keys in float32.
    query, key, value = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    return layout.attend(module.layer_idx, query, key, value, scaling)[None], None


class _TreeDeltaNet(nn.Module):
    layer_idx: int

    def forward(self, hidden_states: Tensor, *, layout: Layout, **_: object) -> Tensor:
        layout.mixed_layers.add(self.layer_idx)
        return _gated_delta_net(self, hidden_states[0], layout)


def _gated_delta_net(layer: Any, hidden: Tensor, layout: Layout) -> Tensor:
    mixed = silu(layout.convolve(layer.layer_idx, layer.in_proj_qkv(hidden), layer.conv1d.weight))
    query, key, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
    rate = softplus(layer.in_proj_a(hidden).float() + layer.dt_bias)
    inputs = DeltaInputs(
        query=query.unflatten(-1, (layer.num_k_heads, -1)),
        key=key.unflatten(-1, (layer.num_k_heads, -1)),
        value=value.unflatten(-1, (layer.num_v_heads, -1)),
        log_decay=-layer.A_log.float().exp() * rate,
        strength=layer.in_proj_b(hidden).sigmoid(),
    )
    output = layout.recur(layer.layer_idx, inputs).to(mixed.dtype)
    gated = layer.norm(output.flatten(0, 1), layer.in_proj_z(hidden).view(-1, layer.head_v_dim))
    result: Tensor = layer.out_proj(gated.view(1, len(hidden), -1))
    return result


def _pick(model: Any, _args: object, kwargs: dict[str, Any], output: Any) -> Any:
    layout: Layout = kwargs["layout"]
    # A layer that read the tree as one row would give wrong results, and nothing else would show.
    if len(layout.mixed_layers) != model.config.num_hidden_layers:
        raise RuntimeError(
            "This version of transformers runs some layers without the prefix tree. Install the "
            "version in constraints.txt, or set train.share_prefixes to false."
        )
    output.last_hidden_state = layout.pick(output.last_hidden_state)
    return output
