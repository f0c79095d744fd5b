"""Scores for a whole state also rank the candidates that no stored pair compares."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from midharness.core.ids import digest
from midharness.core.records import Judgment
from midharness.judging.pairing import PairedState
from midharness.judging.state_scores import scored_verdict

# On each side. That is every pair of up to 17 candidates, and linear growth beyond.
NEIGHBOURS = 8


class ImpliedPairs:
    def __init__(self, labels: Mapping[str, Judgment], stored: Iterable[str], min_gap: int) -> None:
        """A stored pair is never implied, so a label that a person removed stays out."""
        self._labels, self._taken, self._min_gap = labels, set(stored), min_gap

    def of(self, paired: PairedState) -> Iterator[tuple[tuple[str, str], Judgment]]:
        """Each pair is given once, though several runs may meet in its state."""
        scores, state_id = self._scores(paired), paired.state.state_id
        ids = {command: digest(command) for command in scores}
        order = sorted(scores, key=lambda command: digest(state_id, ids[command]))
        for place, a in enumerate(order):
            for step in range(1, min(NEIGHBOURS, len(order) // 2) + 1):
                b = order[(place + step) % len(order)]
                both = digest(state_id, ids[a], ids[b]), digest(state_id, ids[b], ids[a])
                if abs(scores[a] - scores[b]) >= self._min_gap and self._taken.isdisjoint(both):
                    self._taken.add(both[0])
                    verdict = scored_verdict(scores[a], scores[b])
                    yield (a, b), Judgment(pair_id=both[0], **verdict.model_dump())

    def _scores(self, paired: PairedState) -> dict[str, int]:
        """Of the candidates whose labels agree. One with reasoning speaks of its own pair alone."""
        found: dict[str, set[int | None]] = defaultdict(set)
        for pair in paired.pairs:
            if label := self._labels.get(pair.pair_id):
                scores = label.score_a, label.score_b
                for command, score in zip(paired.commands(pair), scores, strict=True):
                    found[command].add(None if label.reasoning else score)
        return {c: only for c, given in found.items() if len(given) == 1 and (only := given.pop())}
