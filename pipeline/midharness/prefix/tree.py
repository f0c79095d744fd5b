"""Token rows merged into a radix tree, laid out depth first as one sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Row = Sequence[int] | Indices

# Whatever the budget, a tree may be this much larger than its longest row.
OVERSHOOT = 1.25


class Segment(NamedTuple):
    """A stretch of the layout in which nothing branches off and no row ends."""

    start: int
    stop: int


@dataclass(frozen=True)
class Tree:
    tokens: Indices
    depths: Indices
    """Each token's position in its rows."""
    parents: Indices
    """-1 for a root."""
    subtree_ends: Indices
    """Token k is token q, or an ancestor of it, exactly when k <= q < subtree_ends[k]."""
    paths: list[Indices]
    """Where each row's tokens lie, in the order that the rows were given."""

    def branch_starts(self) -> Indices:
        """The roots, and the tokens that do not come straight after their parents."""
        follows = self.parents == np.arange(len(self.tokens)) - 1
        return np.flatnonzero(~follows | (self.parents < 0))

    def segments(self) -> list[Segment]:
        cuts = self.branch_starts()
        row_ends = [path[-1] + 1 for path in self.paths]
        edges = np.unique([*cuts, *(self.parents[cuts] + 1), *row_ends])
        return [Segment(*edge) for edge in pairwise(edges.tolist())]


def sorted_by_prefix(rows: Sequence[Row]) -> list[tuple[int, int]]:
    """Each row's index, in depth-first order, and how many tokens it shares with the one before."""
    arrays = [np.asarray(row, dtype=">u4") for row in rows]  # Big-endian bytes sort as numbers.
    order = sorted(range(len(rows)), key=lambda index: arrays[index].tobytes())
    shared = [0, *(common_length(arrays[i], arrays[j]) for i, j in pairwise(order))]
    return list(zip(order, shared, strict=True))


def common_length(first: Row, second: Row) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differences[0]) if len(differences) else length


def build_tree(rows: Sequence[Row]) -> Tree:
    order = sorted_by_prefix(rows)
    size = sum(len(rows[index]) - shared for index, shared in order)
    tokens, depths, parents, subtree_ends = np.empty((4, size), dtype=np.int64)
    path = np.empty(0, dtype=np.int64)
    paths = [path] * len(rows)
    filled = 0
    for index, shared in order:
        new = np.arange(filled, filled + len(rows[index]) - shared)
        filled += len(new)
        paths[index] = path = np.concatenate([path[:shared], new])
        tokens[new] = rows[index][shared:]
        depths[new] = np.arange(shared, len(path))
        parents[new] = np.concatenate([[-1], path])[shared:-1]
        subtree_ends[path] = filled
    return Tree(tokens, depths, parents, subtree_ends, paths)


def split_by_budget(
    rows: Sequence[Row], budget: int, allows: Callable[[int, int], bool] = lambda *_: True
) -> list[list[int]]:
    """Groups of row indices whose trees hold at most `budget` tokens, or else share most of them.

    Groups part where rows share least, and never where that would save too little to matter.
    `allows` may refuse a group by its number of rows, and the most tokens after their common stem.
    """

    def split(order: list[tuple[int, int]]) -> list[list[int]]:
        size = sum(len(rows[index]) - shared for index, shared in order) + order[0][1]
        longest = max(len(rows[index]) for index, _ in order)
        if len(order) == 1 or (
            size <= max(budget, OVERSHOOT * longest)
            and allows(len(order), longest - min(shared for _, shared in order[1:]))
        ):
            return [[index for index, _ in order]]
        # Prefixes of about one length count as equal, so that the halves come out even.
        cut = min(
            range(1, len(order)),
            key=lambda at: (order[at][1] * 4 // longest, abs(2 * at - len(order))),
        )
        return split(order[:cut]) + split(order[cut:])

    return split(sorted_by_prefix(rows))
