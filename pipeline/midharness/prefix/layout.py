"""How a model's token mixers read a sequence that is really a tree."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from midharness.prefix import attention, deltanet, fused
from midharness.prefix.device import on_device
from midharness.prefix.tree import Indices, Tree

Plan = TypeVar("Plan")


class Layout(Protocol):
    """Norms, projections and MLPs treat each token alone. These are the only steps that do not."""

    mixed_layers: set[int]
    """The layers that have come here."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Each tensor is [tokens, heads, width]."""

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        """[tokens, channels], with a depthwise causal kernel."""

    def recur(self, layer: int, inputs: deltanet.DeltaInputs) -> Tensor:
        """[tokens, heads, value width]."""

    def pick(self, hidden: Tensor) -> Tensor:
        """The final states that the caller wants."""


@dataclass
class Memory:
    """What each layer needs to go on after some tokens."""

    keys: dict[int, Tensor] = field(default_factory=dict)
    values: dict[int, Tensor] = field(default_factory=dict)
    recent: dict[int, Tensor] = field(default_factory=dict)
    """[ends, reach, channels]: the convolution's last inputs."""
    states: dict[int, Tensor] = field(default_factory=dict)
    """[ends, heads, key width, value width]."""

    @property
    def size(self) -> int:
        """In bytes. A view counts as the whole tensor that it keeps alive."""
        kinds = self.keys, self.values, self.recent, self.states
        return sum(tensor.untyped_storage().nbytes() for kind in kinds for tensor in kind.values())


@dataclass(frozen=True)
class Trunk:
    """Tokens that were already run, and that every row of a tree continues."""

    tokens: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    memory: Memory = field(default_factory=Memory)


@dataclass(frozen=True)
class Kernels:
    """Which fused kernels replace plain torch. They serve training, which needs no `Memory`."""

    flex: bool = False
    fla: bool = False


class TreeLayout:
    """Keeps nothing from one layer to the next, so activation checkpointing works."""

    def __init__(
        self,
        tree: Tree,
        picks: Indices,
        *,
        trunk: Trunk | None = None,
        ends: Indices | None = None,
        kernels: Kernels | None = None,
    ) -> None:
        """`picks` are the tokens whose final states are returned.

        With `ends`, which must be tokens where a segment stops, `memory` is filled for them.
        """
        self.tree, self.picks, self.ends = tree, picks, ends
        self.trunk = trunk or Trunk()
        self.kernels = kernels or Kernels()
        self.memory = Memory()
        self.mixed_layers: set[int] = set()
        self._plans: dict[object, Any] = {}

    def inputs(self, device: torch.device | None = None) -> dict[str, Any]:
        """The model's keyword arguments."""
        positions = self.tree.depths + len(self.trunk.tokens)
        return {
            "input_ids": on_device(self.tree.tokens[None], device),
            "position_ids": on_device(positions[None], device),
            "use_cache": False,
            "layout": self,
        }

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # For a single tile, FlexAttention would compile another kernel in the middle of a run.
        if self.kernels.flex and len(query) > fused.TILE:
            return fused.attend(self._plan(fused.block_mask, key.device), query, key, value, scale)
        blocks = self._plan(attention.query_blocks, len(self.trunk.tokens), query)
        if past := self.trunk.memory.keys:
            key = torch.cat([past[layer], key])
            value = torch.cat([self.trunk.memory.values[layer], value])
        if self.ends is not None:
            self.memory.keys[layer], self.memory.values[layer] = key, value
        return attention.attend(blocks, query, key, value, scale)

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        reach = weight.shape[-1] - 1
        before = self.trunk.memory.recent.get(layer, inputs.new_zeros(1, reach, inputs.shape[1]))
        inputs = torch.cat([before[0], inputs])
        if self.ends is not None:
            recent = deltanet.lookback(self.tree, self.ends, reach)
            self.memory.recent[layer] = inputs[on_device(recent, inputs.device)]
        return deltanet.convolve(self._plan(deltanet.windows, reach, inputs.device), inputs, weight)

    def recur(self, layer: int, inputs: deltanet.DeltaInputs) -> Tensor:
        initial = self.trunk.memory.states.get(layer, inputs.blank_state())[0]
        if self.kernels.fla:
            return fused.recur(self._plan(fused.levels, initial.device), inputs, initial)
        output, states = deltanet.recur(
            self._plan(deltanet.chunks, initial.device), inputs, initial
        )
        if self.ends is not None:
            self.memory.states[layer] = torch.stack([states[end] for end in self.ends.tolist()])
        return output

    def pick(self, hidden: Tensor) -> Tensor:
        return hidden[:, on_device(self.picks, hidden.device)]

    def _plan(self, build: Callable[..., Plan], *arguments: object) -> Plan:
        """Masks and indices depend on the tree alone, so all layers use the first one's."""
        if build not in self._plans:
            self._plans[build] = build(self.tree, *arguments)
        plan: Plan = self._plans[build]
        return plan
