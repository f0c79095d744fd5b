"""Gated DeltaNet over a tree: each branch continues from its parent's convolution and state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from midharness.prefix.device import on_device
from midharness.prefix.tree import Indices, Tree

CHUNK_TOKENS = 64


class DeltaInputs(NamedTuple):
    """Each is [tokens, heads, ...], as the model made it.

    Queries and keys are not yet normalised, and each of their heads serves several value heads.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    strength: Tensor

    def blank_state(self) -> Tensor:
        """[1, value heads, key width, value width]."""
        _, heads, width = self.value.shape
        return self.value.new_zeros(1, heads, self.key.shape[-1], width, dtype=torch.float32)


def _prepared(inputs: DeltaInputs) -> list[Tensor]:
    """In float32, with a normalised query and key for every value head."""
    query, key, *rest = (tensor.float() for tensor in inputs)
    group = inputs.value.shape[1] // key.shape[1]

    def unit_heads(vectors: Tensor, scale: float) -> Tensor:
        vectors = vectors * ((vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt() * scale)
        return vectors[:, :, None].expand(-1, -1, group, -1).flatten(1, 2)

    return [unit_heads(query, query.shape[-1] ** -0.5), unit_heads(key, 1.0), *rest]


@contextmanager
def _without_autocast() -> Iterator[None]:
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        yield


def lookback(tree: Tree, tokens: Indices, reach: int) -> Indices:
    """[tokens, reach]: each token's nearest ancestors and then itself, counted from `reach`.

    The places before `reach` stand for what came before the tree.
    """
    parents = np.concatenate([np.arange(reach) - 1, tree.parents + reach])
    columns = [tokens + reach]
    for _ in range(reach - 1):
        columns.insert(0, parents[columns[0]])
    return np.stack(columns, axis=1)


@dataclass(frozen=True)
class Windows:
    """The layout with each branch's ancestors repeated before it, so one convolution serves all."""

    spread: Tensor
    collect: Tensor


def windows(tree: Tree, reach: int, device: torch.device) -> Windows:
    places, starts = np.arange(len(tree.tokens)), tree.branch_starts()
    ancestors = lookback(tree, tree.parents[starts], reach)
    spread = np.insert(places + reach, np.repeat(starts, reach), ancestors.ravel())
    collect = places + reach * (np.searchsorted(starts, places, side="right") - 1)
    return Windows(on_device(spread, device), on_device(collect, device))


def convolve(layout: Windows, inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs` is [reach + tokens, channels], and `weight` is [channels, 1, reach + 1]."""
    spread = inputs.index_select(0, layout.spread)
    # As an image with its channels last, this needs no transposed copy.
    output = conv2d(spread[None, None].permute(0, 3, 1, 2), weight[:, None], groups=len(weight))
    return output.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, layout.collect)


@dataclass(frozen=True)
class Chunks:
    """The layout cut into chunks of equal size, each within one segment."""

    slots: Tensor
    """Each token's place among the chunks' slots. The other slots are padding."""
    last_tokens: list[int]
    parents: list[int]
    """The token whose state each chunk starts from."""


def chunks(tree: Tree, device: torch.device) -> Chunks:
    spans = [
        np.arange(start, min(start + CHUNK_TOKENS, segment.stop))
        for segment in tree.segments()
        for start in range(segment.start, segment.stop, CHUNK_TOKENS)
    ]
    slots = np.concatenate([span - span[0] + n * CHUNK_TOKENS for n, span in enumerate(spans)])
    return Chunks(
        on_device(slots, device),
        last_tokens=[int(span[-1]) for span in spans],
        parents=[int(tree.parents[span[0]]) for span in spans],
    )


@_without_autocast()
def recur(layout: Chunks, inputs: DeltaInputs, initial: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
    """The chunked gated delta rule (Yang et al., arXiv:2412.06464, section 3), in float32.

    Returns [tokens, heads, value width], and the state after the last token of each chunk.
    """
    count = len(layout.parents)

    def chunked(tensor: Tensor) -> Tensor:
        # Padding has no strength and no decay, so it leaves the state as it is.
        padded = tensor.new_zeros(count * CHUNK_TOKENS, *tensor.shape[1:])
        padded.index_copy_(0, layout.slots, tensor)
        return padded.view(count, CHUNK_TOKENS, *tensor.shape[1:]).transpose(1, 2).contiguous()

    query, key, value, log_decay, strength = map(chunked, _prepared(inputs))
    elapsed = log_decay.cumsum(-1)[..., None]
    since_start, until_end = elapsed.exp(), (elapsed[..., -1:, :] - elapsed).exp()
    future = query.new_full((CHUNK_TOKENS, CHUNK_TOKENS), -torch.inf).triu(1)
    decay = (elapsed - elapsed.mT + future).exp()

    # A token writes its value, less what earlier writes in its chunk and the old state predict.
    strength = strength[..., None]
    overlap = (key * strength) @ key.mT * decay
    identity = torch.eye(CHUNK_TOKENS, device=query.device)
    solved = torch.linalg.solve_triangular(overlap, identity, upper=False, unitriangular=True)
    own = solved @ (value * strength)
    predicted = solved @ (key * (strength * since_start))

    states, writes = {-1: initial}, []
    scanned = zip(own, predicted, (key * until_end).mT, since_start[..., -1:, :], strict=True)
    for parent, last, (own_, predicted_, key_, kept) in zip(
        layout.parents, layout.last_tokens, scanned, strict=True
    ):
        writes.append(torch.baddbmm(own_, predicted_, states[parent], alpha=-1))
        states[last] = torch.baddbmm(states[parent] * kept, key_, writes[-1])

    starts = torch.stack([states[parent] for parent in layout.parents])
    output = (query * since_start) @ starts + (query @ key.mT * decay) @ torch.stack(writes)
    return output.transpose(1, 2).flatten(0, 1).index_select(0, layout.slots), states


@_without_autocast()
def recur_once(inputs: DeltaInputs, states: Tensor) -> tuple[Tensor, Tensor]:
    """One more token for each of `states`."""
    *vectors, log_decay, strength = _prepared(inputs)
    query, key, value = (tensor[..., None, :] for tensor in vectors)
    states = states * log_decay.exp()[..., None, None]
    states += key.mT * ((value - key @ states) * strength[..., None, None])
    return (query @ states).squeeze(-2), states
