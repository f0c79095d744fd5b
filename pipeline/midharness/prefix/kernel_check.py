"""A fused kernel is used only after its gradients have matched plain torch's on the GPU at hand."""

import logging
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import torch
from packaging.version import Version
from torch import Tensor
from transformers import PreTrainedConfig

from midharness.prefix.deltanet import DeltaInputs
from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.tree import Tree, build_tree

log = logging.getLogger(__name__)

# Rounding to bfloat16 gives about 0.005. A lost state or a wrong mask gives 0.1 or more.
TOLERANCE = 0.03

_Mixer = Callable[[TreeLayout, list[Tensor]], Tensor]


def choose_kernels(config: PreTrainedConfig, device: torch.device) -> Kernels:
    """For training in bfloat16. The log says which path is taken, and why."""
    text = config.get_text_config()
    width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = text.num_attention_heads, text.num_key_value_heads, text.num_key_value_heads

    def attend(layout: TreeLayout, inputs: list[Tensor]) -> Tensor:
        query, key, value = inputs
        return layout.attend(0, query, key, value, width**-0.5)

    def recur(layout: TreeLayout, inputs: list[Tensor]) -> Tensor:
        query, key, value, rate, strength = inputs
        # Slow decay, so that a state lost between segments shows.
        gates = -0.01 * rate.float().sigmoid(), strength.sigmoid()
        return layout.recur(0, DeltaInputs(query, key, value, *gates))

    problem = _mismatch(attend, [(count, width) for count in heads], Kernels(flex=True), device)
    flex = _report("FlexAttention", problem)
    if not has_delta_net(config):
        return Kernels(flex=flex)
    count = text.linear_num_value_heads
    key = text.linear_num_key_heads, text.linear_key_head_dim
    value = count, text.linear_value_head_dim
    problem = _delta_kernel_problem(device) or _mismatch(
        recur, [key, key, value, (count,), (count,)], Kernels(fla=True), device
    )
    return Kernels(flex=flex, fla=_report("flash-linear-attention", problem))


def has_delta_net(config: PreTrainedConfig) -> bool:
    return "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or ())


def has_wrong_gradients(capability: tuple[int, int], triton: str, has_tilelang: bool) -> bool:
    """On Hopper, these Tritons miscompile the delta rule's backward pass (FLA issue 640)."""
    is_affected = Version("3.4.0") <= Version(triton) < Version("3.7.1")
    return capability[0] == 9 and is_affected and not has_tilelang


def _delta_kernel_problem(device: torch.device) -> str | None:
    if find_spec("fla") is None:
        return "it is not installed (the `gpu` extra has it)"
    triton = version("triton")
    capability = torch.cuda.get_device_capability(device)
    if has_wrong_gradients(capability, triton, find_spec("tilelang") is not None):
        return f"Triton {triton} gives it wrong gradients on this GPU; 3.7.1 does not"
    return None


def _mismatch(
    mixer: _Mixer, shapes: list[tuple[int, ...]], kernels: Kernels, device: torch.device
) -> str | None:
    try:
        errors = [_errors(mixer, shapes, kernels, tree, device) for tree in _trees()]
        worst = torch.cat(errors).max().item()
    except Exception as error:  # Compilers and kernels fail in many ways, and torch's path works.
        return f"it failed with {type(error).__name__}: {str(error)[:200]}"
    return None if worst < TOLERANCE else f"its results are off by {worst:.2g}"


def _trees() -> list[Tree]:
    """A long one, two on either side of one tile, and an idle pass's single token."""
    stem = np.arange(333)
    long = [np.append(stem[:cut], np.full(n, 1000 + n)) for cut in (70, 333) for n in (1, 3, 200)]
    short = [[stem[:size], np.append(stem[:20], 1000)] for size in (128, 40)]
    return [build_tree(rows) for rows in ([*long, stem[5:]], *short, [stem[:1]])]


def _errors(
    mixer: _Mixer, shapes: list[tuple[int, ...]], kernels: Kernels, tree: Tree, device: torch.device
) -> Tensor:
    """Relative, of the output and of each gradient."""
    rng = torch.Generator().manual_seed(0)
    drawn = (torch.randn(len(tree.tokens), *shape, generator=rng) for shape in shapes)
    inputs = [tensor.to(device, torch.bfloat16).requires_grad_() for tensor in drawn]

    def results(chosen: Kernels) -> list[Tensor]:
        # As in training, since a compiled kernel depends on it.
        with torch.autocast(device.type, torch.bfloat16):
            output = mixer(TreeLayout(tree, tree.paths[0], kernels=chosen), inputs).float()
        gradients = torch.autograd.grad(output.square().sum(), inputs)
        return [tensor.float() for tensor in (output.detach(), *gradients)]

    found, right = results(kernels), results(Kernels())
    sizes = torch.stack([tensor.norm() for tensor in right])
    misses = torch.stack([(a - b).norm() for a, b in zip(found, right, strict=True)])
    # With one token, some gradients are zero but for rounding.
    return misses / (sizes if len(tree.tokens) > 1 else sizes.max())


def _report(name: str, problem: str | None) -> bool:
    if problem:
        log.warning("Using plain torch in place of %s, because %s.", name, problem)
    else:
        log.info("Using %s, whose gradients match plain torch's here.", name)
    return problem is None
