"""Attention in which each token sees its ancestors only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from midharness.prefix.device import on_device
from midharness.prefix.tree import Tree

# Larger blocks spend more on keys that most of their queries may not see, smaller ones on calls.
BLOCK_TOKENS = 256


@dataclass(frozen=True)
class QueryBlock:
    queries: slice
    keys: Tensor
    """Every token that some query of the block may see. All of them see the first ones."""
    bias: Tensor | None
    """For the last keys. None for the start of a row, which is plainly causal."""


def query_blocks(tree: Tree, past: int, like: Tensor) -> list[QueryBlock]:
    """`past` keys come before the tree's own, and every token sees them."""
    size = len(tree.tokens)
    ends = np.concatenate([np.full(past, size), tree.subtree_ends])
    places = np.arange(-past, size)
    jumps = np.append(tree.branch_starts(), size)
    blocks, start = [], 0
    while start < size:
        unbranched = int(jumps[jumps > start][0])
        is_long_start = not past and tree.parents[start] < 0 and unbranched - start >= BLOCK_TOKENS
        causal = is_long_start and not _prefers_products(like)
        stop = unbranched if causal else min(start + BLOCK_TOKENS, size)
        keys = np.flatnonzero((places < stop) & (ends > start))
        bias = None
        if not causal:
            seen_by_all = np.count_nonzero((places[keys] < start) & (ends[keys] >= stop))
            last = keys[seen_by_all:]
            first, end = on_device([places[last], ends[last]], like.device)
            queries = torch.arange(start, stop, device=like.device)[:, None]
            hidden = (queries < first) | (queries >= end)
            bias = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        blocks.append(QueryBlock(slice(start, stop), on_device(keys, like.device), bias))
        start = stop
    return blocks


def attend(
    blocks: list[QueryBlock], query: Tensor, key: Tensor, value: Tensor, scale: float
) -> Tensor:
    """Each tensor is [tokens, heads, width]."""
    if _prefers_products(query):
        output: Tensor = ByProducts.apply(blocks, query * scale, key, value)  # type: ignore[no-untyped-call]
        return output
    outputs, group = [], query.shape[1] // key.shape[1]
    sizes = [block.queries.stop - block.queries.start for block in blocks]
    for block, queries in zip(blocks, query.split(sizes), strict=True):
        seen = [tensor.index_select(0, block.keys) for tensor in (key, value)]
        if not query.is_cpu:
            # With a mask, a GPU's efficient kernel needs as many key heads as query heads.
            seen = [tensor.repeat_interleave(group, dim=1) for tensor in seen]
        bias = block.bias
        queries, keys, values = (tensor.transpose(0, 1)[None] for tensor in (queries, *seen))
        output = scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=None if bias is None else pad(bias, (len(block.keys) - bias.shape[1], 0)),
            is_causal=bias is None,
            scale=scale,
            enable_gqa=query.is_cpu,
        )
        outputs.append(output[0].transpose(0, 1))
    return torch.cat(outputs)


def _prefers_products(query: Tensor) -> bool:
    """A CPU's fused kernel gains nothing from bfloat16, and its matrix products gain threefold."""
    return query.is_cpu and query.dtype == torch.bfloat16


class ByProducts(torch.autograd.Function):
    """Keeps no attention weights: the backward pass computes each block's again."""

    @staticmethod
    def forward(ctx: Any, blocks: list[QueryBlock], *inputs: Tensor) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(*inputs)
        output = torch.empty_like(inputs[0])
        for block in blocks:
            _, _, value, weights = _weigh(block, *inputs)
            output[block.queries] = _ungrouped(weights @ value, output.shape[1])
        return output

    @staticmethod
    def backward(ctx: Any, *from_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        for_query = torch.empty_like(inputs[0])
        for_key, for_value = (torch.zeros_like(part, dtype=torch.float32) for part in inputs[1:])
        for block in ctx.blocks:
            query, key, value, weights = _weigh(block, *inputs)
            upstream = _grouped(from_output[0][block.queries], len(key))
            scores = torch._softmax_backward_data(upstream @ value.mT, weights, -1, weights.dtype)
            for_query[block.queries] = _ungrouped(scores @ key, for_query.shape[1])
            # Transposing the small factor, and then the product, is faster than the large factor.
            for_key.index_add_(0, block.keys, (query.mT @ scores).permute(2, 0, 1).float())
            for_value.index_add_(0, block.keys, (upstream.mT @ weights).permute(2, 0, 1).float())
        return None, for_query, for_key.to(for_query), for_value.to(for_query)


def _weigh(block: QueryBlock, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The block's queries, keys and values by key head, and its attention weights."""
    key, value = (part.index_select(0, block.keys).transpose(0, 1) for part in inputs[1:])
    query = _grouped(inputs[0][block.queries], len(key))
    scores = query @ key.mT
    if block.bias is not None:
        scores.unflatten(1, (-1, len(block.bias)))[..., -block.bias.shape[1] :].add_(block.bias)
    return query, key, value, scores.softmax(-1)


def _grouped(tensor: Tensor, key_heads: int) -> Tensor:
    """The query heads that share a key head, as one run of rows."""
    return tensor.transpose(0, 1).reshape(key_heads, -1, tensor.shape[-1])


def _ungrouped(tensor: Tensor, heads: int) -> Tensor:
    return tensor.view(heads, -1, tensor.shape[-1]).transpose(0, 1)
