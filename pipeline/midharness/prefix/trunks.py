"""Trunks that were run, kept so that an agent's next step computes only what is new."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from midharness.prefix.layout import Trunk
from midharness.prefix.tree import Row, common_length

MOST_TRUNKS = 256  # Each is compared with every batch.


@dataclass(frozen=True, eq=False)
class _Entry:
    weights: Hashable
    trunk: Trunk
    size: int


class Trunks:
    """For each set of weights the last trunk, and up to `limit` bytes of lasting ones."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._last: dict[Hashable, Trunk] = {}
        self._lasting: list[_Entry] = []
        """The least recently used comes first."""

    @property
    def size(self) -> int:
        """Of the lasting ones, in bytes."""
        return sum(entry.size for entry in self._lasting)

    def clear(self) -> None:
        self._last.clear()
        self._lasting.clear()

    def longest(self, weights: Hashable, rows: Sequence[Row]) -> Trunk:
        """That every row continues. It may be empty."""
        # Each row keeps its last token, whose final state is needed.
        stem = rows[0][: min(common_length(row[:-1], rows[0]) for row in rows)]
        known = [entry.trunk for entry in self._lasting if entry.weights == weights]
        known.append(self._last.pop(weights, Trunk()))
        fitting = (trunk for trunk in known if _leads_to(trunk, stem))
        return max(fitting, key=lambda trunk: len(trunk.tokens), default=Trunk())

    def keep(self, weights: Hashable, trunk: Trunk, *, lasting: bool) -> None:
        """A lasting trunk takes the place of those that it continues."""
        self._last[weights] = trunk
        if not lasting or (size := trunk.memory.size) > self.limit:
            return
        self._lasting = [
            entry
            for entry in self._lasting
            if entry.weights != weights or not _leads_to(entry.trunk, trunk.tokens)
        ]
        self._lasting.append(_Entry(weights, trunk, size))
        while self.size > self.limit or len(self._lasting) > MOST_TRUNKS:
            del self._lasting[0]


def _leads_to(trunk: Trunk, row: Row) -> bool:
    return common_length(trunk.tokens, row) == len(trunk.tokens)
