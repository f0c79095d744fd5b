"""Continuing rows a token at a time, with or without sharing their prefixes."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from transformers import DynamicCache, PreTrainedModel

from midharness.prefix.deltanet import DeltaInputs, recur_once
from midharness.prefix.layout import Memory, TreeLayout, Trunk
from midharness.prefix.tree import Indices, Row, build_tree, common_length

# Room for new tokens grows in steps, since each step copies the rows' keys.
SPARE_TOKENS = 8


class Decoder(Protocol):
    def logits(self, tokens: list[int] | None = None) -> Tensor:
        """[rows, tokens]: for each row's next token, over the whole vocabulary by default."""

    def advance(self, kept: Sequence[int], tokens: Sequence[int]) -> None:
        """Go on with the `kept` rows only, adding one token to each. One named twice forks."""


class SeparateDecoder:
    """Runs each row alone. It suits any architecture."""

    def __init__(self, model: PreTrainedModel, rows: Sequence[Row]) -> None:
        self._model = model
        self._caches = [DynamicCache(config=model.config) for _ in rows]
        self._feed(rows)

    def logits(self, tokens: list[int] | None = None) -> Tensor:
        return self._logits if tokens is None else self._logits[:, tokens]

    def advance(self, kept: Sequence[int], tokens: Sequence[int]) -> None:
        self._caches = [
            deepcopy(self._caches[row]) if row in kept[:place] else self._caches[row]
            for place, row in enumerate(kept)
        ]
        self._feed([[token] for token in tokens])

    def _feed(self, rows: Sequence[Row]) -> None:
        logits = []
        for row, cache in zip(rows, self._caches, strict=True):
            ids = torch.as_tensor(row, device=self._model.device)[None]
            output = self._model(ids, cache=cache, use_cache=True, logits_to_keep=1)
            logits.append(output.logits[0, -1])
        self._logits = torch.stack(logits)


class SharedDecoder:
    """Runs the rows as one tree, and then keeps a single copy of the keys that all of them share.

    `trunk` is what they share. Given to the next decoder, it is not run again.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        rows: Sequence[Row],
        trunk: Trunk | None = None,
        others: Sequence[Row] = (),
        stop: int | None = None,
    ) -> None:
        """The rows must go on beyond `trunk`.

        The new trunk has at most `stop` tokens. It also ends where any of `others` leaves it, if
        they share a good part of it.
        """
        self._model = model
        trunk = trunk or Trunk()
        past = len(trunk.tokens)
        rests = [np.asarray(row[past:]) for row in rows]
        # Each row keeps its last token, whose final state is needed.
        stem = past + min(common_length(rest[:-1], rests[0]) for rest in rests)
        forks = [common_length(other, rows[0]) for other in others]
        shared = max(
            min([stem, stop or stem, *(fork for fork in forks if 3 * fork >= stem)]) - past, 0
        )
        # As a row of its own, the shared part ends a segment, so its state can be kept.
        tree = build_tree([*rests, rests[0][:shared]] if shared else rests)
        ends = np.array([path[-1] for path in tree.paths])
        layout = TreeLayout(tree, picks=ends[: len(rows)], trunk=trunk, ends=ends)
        self._hidden = model.base_model(**layout.inputs(model.device)).last_hidden_state[0]

        self._memory = memory = layout.memory
        self._own_places = [path[shared:] + past for path in tree.paths[: len(rows)]]
        self._continuation: _Continuation | None = None
        self.trunk = trunk
        if shared:
            # Copies, since a view would keep the whole tree's memory alive.
            def part(tensors: dict[int, Tensor], kept: slice) -> dict[int, Tensor]:
                return {layer: tensor[kept].clone() for layer, tensor in tensors.items()}

            tokens, last = slice(past + shared), slice(-1, None)
            self.trunk = Trunk(
                np.asarray(rows[0][tokens]),
                Memory(
                    part(memory.keys, tokens),
                    part(memory.values, tokens),
                    part(memory.recent, last),
                    part(memory.states, last),
                ),
            )

    def logits(self, tokens: list[int] | None = None) -> Tensor:
        weight: Tensor = self._model.get_output_embeddings().weight
        if tokens is None:
            return linear(self._hidden, weight)
        # In bfloat16, logits are too coarse to order two close candidates.
        return linear(self._hidden.float(), weight[tokens].float())

    def advance(self, kept: Sequence[int], tokens: Sequence[int]) -> None:
        if self._continuation is None:
            self._continuation = _Continuation(self.trunk, self._memory, self._own_places, kept)
            kept = range(len(kept))
        positions = self._continuation.prepare(kept)
        self._hidden = self._model.base_model(
            torch.tensor([tokens], device=self._model.device),
            position_ids=positions[None],
            use_cache=False,
            layout=self._continuation,
        ).last_hidden_state[0]


class _Continuation:
    """A layout of one new token for each row."""

    def __init__(
        self, trunk: Trunk, memory: Memory, own_places: list[Indices], kept: Sequence[int]
    ) -> None:
        own_places = [own_places[row] for row in kept]
        self.mixed_layers: set[int] = set()
        self._trunk_length = len(trunk.tokens)
        lengths = np.array([len(places) for places in own_places])
        self._filled = int(lengths.max())
        device = next(iter(memory.keys.values())).device
        self._lengths = torch.from_numpy(lengths).to(device)
        # Rows are aligned at their ends, so each new token lands in the same column.
        places = np.stack([np.pad(row, (self._filled - len(row), 0)) for row in own_places])

        def by_row(tensors: dict[int, Tensor]) -> dict[int, Tensor]:
            return {layer: tensor[places].transpose(1, 2) for layer, tensor in tensors.items()}

        def by_head(tensors: dict[int, Tensor]) -> dict[int, Tensor]:
            return {
                layer: tensor[: self._trunk_length].transpose(0, 1).contiguous()
                for layer, tensor in tensors.items()
            }

        self._shared_keys, self._shared_values = by_head(memory.keys), by_head(memory.values)
        self._own = Memory(
            by_row(memory.keys),
            by_row(memory.values),
            {layer: recent[list(kept)] for layer, recent in memory.recent.items()},
            {layer: states[list(kept)] for layer, states in memory.states.items()},
        )
        self._room = self._filled

    def prepare(self, kept: Sequence[int]) -> Tensor:
        """Makes room for a token on each kept row, and returns their positions."""
        own = self._own
        if list(kept) != list(range(len(self._lengths))):
            rows = torch.tensor(kept, device=self._lengths.device)
            self._lengths = self._lengths[rows]
            for tensors in own.keys, own.values, own.recent, own.states:
                for layer in tensors:
                    tensors[layer] = tensors[layer].index_select(0, rows)
        if self._filled == self._room:
            spare = max(SPARE_TOKENS, self._room // 8)
            self._room += spare
            for tensors in own.keys, own.values:
                for layer in tensors:
                    tensors[layer] = pad(tensors[layer], (0, 0, 0, spare)).contiguous()
        self._filled += 1
        self._lengths = self._lengths + 1
        columns = torch.arange(self._room, device=self._lengths.device)
        unused = (columns < self._filled - self._lengths[:, None]) | (columns >= self._filled)
        self._unused = unused[:, None, None]
        return self._trunk_length + self._lengths - 1

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = self._own.keys[layer], self._own.values[layer]
        keys[:, :, self._filled - 1], values[:, :, self._filled - 1] = key, value
        rows, heads, _ = key.shape
        query = query.unflatten(1, (heads, -1))

        def with_shared(each_row: Tensor, shared: Tensor) -> Tensor:
            # One product for all rows, so that the shared part is read once.
            product = each_row.transpose(0, 1).flatten(1, 2) @ shared
            return torch.unflatten(product, 1, (rows, -1)).transpose(0, 1)

        own_scores = (query @ keys.mT).masked_fill_(self._unused, -torch.inf)
        scores = torch.cat([with_shared(query, self._shared_keys[layer].mT), own_scores], -1)
        weights = (scores.float() * scale).softmax(-1).to(value.dtype)
        on_shared, on_own = weights.split([self._trunk_length, self._room], -1)
        output: Tensor = with_shared(on_shared, self._shared_values[layer]) + on_own @ values
        return output.flatten(1, 2)

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        window = torch.cat([self._own.recent[layer], inputs[:, None]], dim=1)
        self._own.recent[layer] = window[:, 1:]
        return (window * weight[:, 0].T).sum(1)

    def recur(self, layer: int, inputs: DeltaInputs) -> Tensor:
        output, self._own.states[layer] = recur_once(inputs, self._own.states[layer])
        return output

    def pick(self, hidden: Tensor) -> Tensor:
        return hidden
