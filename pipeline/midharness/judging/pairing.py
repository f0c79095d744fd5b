"""Which candidates of a state are compared for the corpus, and the way back from a stored pair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal

from midharness.core.errors import DataError
from midharness.core.ids import digest, seeded
from midharness.core.records import Pair, Record, Run, State


class Pairing(Record):
    scheme: Literal["ring", "all"] = "ring"
    """`ring` sets each candidate against two neighbours. `all` is 28 pairs for 8 candidates."""
    both_orders: bool = False
    """Judge each pair in both orders, which doubles the teacher's bill."""


def distinct_valid(candidates: Sequence[str | None]) -> list[int]:
    """The place of each action's first sample (paper, B.2)."""
    first: dict[str, int] = {}
    for index, command in enumerate(candidates):
        if command is not None:
            first.setdefault(command, index)
    return list(first.values())


def ring(order: Sequence[int]) -> list[tuple[int, int]]:
    """Each with its next neighbour. Two make one pair, not two."""
    if len(order) < 3:
        return list(combinations(order, 2))
    return list(zip(order, [*order[1:], order[0]], strict=True))


@dataclass(frozen=True)
class PairedState:
    """A state, its samples, and the pairs drawn from them."""

    state: State
    candidates: tuple[str | None, ...]
    pairs: tuple[Pair, ...]

    def commands(self, pair: Pair) -> tuple[str, str]:
        return self.candidates[pair.a] or "", self.candidates[pair.b] or ""


def pair_up(run: Run, settings: Pairing, seed: int) -> Iterator[PairedState]:
    """Every state of the run, with no pairs where it has fewer than two distinct candidates."""
    for index, (state, step) in enumerate(zip(run.states(), run.steps, strict=True)):
        ids = {place: digest(step.candidates[place]) for place in distinct_valid(step.candidates)}
        order = sorted(ids, key=lambda place: digest(seed, state.state_id, ids[place]))
        pairs = []
        for places in ring(order) if settings.scheme == "ring" else combinations(order, 2):
            # The coin depends on the two commands alone, so a pair met again is not bought again.
            a, b = sorted(places, key=ids.__getitem__)
            if seeded(seed, state.state_id, ids[a], ids[b]).random() < 0.5:
                a, b = b, a
            for left, right in [(a, b), (b, a)] if settings.both_orders else [(a, b)]:
                pairs.append(
                    Pair(
                        pair_id=digest(state.state_id, ids[left], ids[right]),
                        task_id=run.task_id,
                        run_id=run.run_id,
                        step=index,
                        a=left,
                        b=right,
                    )
                )
        yield PairedState(state, step.candidates, tuple(pairs))


def with_stored_pairs(run: Run, pair_ids: Set[str]) -> Iterator[PairedState]:
    """Every state of the run. A pair that is stored under another run counts here too."""
    for index, (state, step) in enumerate(zip(run.states(), run.steps, strict=True)):
        ids = {place: digest(step.candidates[place]) for place in distinct_valid(step.candidates)}
        pairs = (
            Pair(pair_id=pair_id, task_id=run.task_id, run_id=run.run_id, step=index, a=a, b=b)
            for a, b in permutations(ids, 2)
            if (pair_id := digest(state.state_id, ids[a], ids[b])) in pair_ids
        )
        yield PairedState(state, step.candidates, tuple(pairs))


def resolve(runs: Iterable[Run], pairs: Iterable[Pair]) -> Iterator[list[PairedState]]:
    """For each run that has pairs, its paired states in turn order. One run is held at a time."""
    waiting: dict[str, dict[int, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        waiting[pair.run_id][pair.step].append(pair)
    for run in runs:
        by_step = waiting.pop(run.run_id, None)
        if by_step is None:
            continue
        states = [
            PairedState(state, step.candidates, tuple(sorted(by_step.pop(index), key=_places)))
            for index, (state, step) in enumerate(zip(run.states(), run.steps, strict=True))
            if index in by_step
        ]
        if by_step or not all(map(_is_current, states)):
            raise _stale(run.run_id)
        yield states
    if waiting:
        raise _stale(next(iter(waiting)))


def _places(pair: Pair) -> tuple[int, int]:
    return pair.a, pair.b


def _is_current(paired: PairedState) -> bool:
    ids = dict(enumerate(map(digest, paired.candidates)))
    return all(
        pair.pair_id == digest(paired.state.state_id, ids.get(pair.a), ids.get(pair.b))
        for pair in paired.pairs
    )


def _stale(run_id: str) -> DataError:
    return DataError(
        f"pairs.jsonl no longer matches run {run_id} in runs.jsonl, so labels would land on the "
        "wrong commands. Run `midharness pairs` again."
    )
