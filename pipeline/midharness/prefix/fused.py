"""A tree on a GPU's fused kernels: FlexAttention, and flash-linear-attention's delta rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from midharness.prefix.deltanet import CHUNK_TOKENS, DeltaInputs
from midharness.prefix.device import on_device
from midharness.prefix.tree import Segment, Tree

TILE = 128


def block_mask(tree: Tree, device: torch.device) -> BlockMask:
    """Built tile by tile, since a mask of every pair of tokens would not fit in memory."""
    size = len(tree.tokens)
    ends = on_device(np.pad(tree.subtree_ends, (0, -size % TILE)), device)
    by_tile = ends.view(-1, TILE)
    keys = torch.arange(len(by_tile), device=device)
    queries = keys[:, None]
    full = (keys < queries) & (by_tile.amin(1) >= (queries + 1) * TILE)
    partial = (keys <= queries) & (by_tile.amax(1) > queries * TILE) & ~full

    def listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
        order = tiles.int().argsort(dim=1, descending=True, stable=True)
        return tiles.sum(1).int()[None, None], order.int()[None, None]

    def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < ends[key])

    return BlockMask.from_kv_blocks(
        *listed(partial), *listed(full), BLOCK_SIZE=TILE, mask_mod=sees, seq_lengths=(size, size)
    )


def attend(mask: BlockMask, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    # Copies, since other strides or a view would compile another kernel than the checked one.
    heads_first = (
        tensor.transpose(0, 1)[None].clone(memory_format=torch.contiguous_format)
        for tensor in (query, key, value)
    )
    output: Tensor = flex_kernel()(*heads_first, block_mask=mask, scale=scale, enable_gqa=True)
    return output[0].transpose(0, 1)


@dataclass(frozen=True)
class Level:
    """The segments at one depth of the tree. They run in one call, however many there are."""

    size: int
    boundaries: Tensor
    chunks: Tensor
    """Each chunk's segment, and its place in that. Else the kernel waits for the GPU to say."""
    parents: Tensor
    """Each segment's parent, by its place in the level above."""


@dataclass(frozen=True)
class Levels:
    levels: list[Level]
    spread: Tensor
    """The tokens, level by level."""
    collect: Tensor
    """Each token's place in `spread`."""


def levels(tree: Tree, device: torch.device) -> Levels:
    found: list[list[tuple[Segment, int]]] = []
    places = {-1: (-1, 0)}
    for segment in tree.segments():
        above, parent = places[int(tree.parents[segment.start])]
        if above + 1 == len(found):
            found.append([])
        places[segment.stop - 1] = above + 1, len(found[above + 1])
        found[above + 1].append((segment, parent))

    def level(members: list[tuple[Segment, int]]) -> Level:
        sizes = [stop - start for (start, stop), _ in members]
        chunks = [
            (n, at // CHUNK_TOKENS)
            for n, size in enumerate(sizes)
            for at in range(0, size, CHUNK_TOKENS)
        ]
        indices = np.cumsum([0, *sizes]), chunks, [parent for _, parent in members]
        return Level(sum(sizes), *(on_device(each, device) for each in indices))

    spread = np.concatenate([np.arange(*segment) for members in found for segment, _ in members])
    return Levels(
        list(map(level, found)), on_device(spread, device), on_device(spread.argsort(), device)
    )


def recur(layout: Levels, inputs: DeltaInputs, initial: Tensor) -> Tensor:
    """The kernel normalises and groups the heads itself, so nothing is copied to float32."""
    sizes = [level.size for level in layout.levels]
    # Gathering level by level would give each level a gradient as large as the whole tree.
    by_level = (tensor.index_select(0, layout.spread)[None].split(sizes, 1) for tensor in inputs)
    states, outputs = initial[None], []
    for level, query, key, value, log_decay, strength in zip(layout.levels, *by_level, strict=True):
        output, states = delta_kernel()(
            query,
            key,
            value,
            g=log_decay,
            beta=strength,
            initial_state=states.index_select(0, level.parents),
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
            cu_seqlens=level.boundaries,
            chunk_indices=level.chunks,
            chunk_size=CHUNK_TOKENS,
        )
        outputs.append(output)
    return torch.cat(outputs, 1).squeeze(0).index_select(0, layout.collect)


@cache
def flex_kernel() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True)


@cache
def delta_kernel() -> Callable[..., Any]:
    kernel: Callable[..., Any] = import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    return kernel
