"""Choosing one of a step's candidates by pairwise comparisons (paper, B.2 and B.6)."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from midharness.core.records import Verdict
from midharness.judging.calls import Call, TournamentStage
from midharness.judging.inquiry import Inquiry
from midharness.judging.pairing import distinct_valid, ring

ALL_PAIRS_UP_TO = 4
UNJUDGED = "a candidate has no valid comparison"

Match = tuple[int, int]
"""The candidate shown as A, and the one shown as B."""


@dataclass(frozen=True)
class Outcome:
    share_a: float
    """A's share of the win, from 0 to 1."""
    weight: float = 1.0

    @classmethod
    def of(cls, answer: Verdict | float) -> Self:
        """A number is a decision-only verifier's probability of A."""
        if not isinstance(answer, Verdict):
            return cls(answer)
        weight = max(abs(answer.score_a - answer.score_b) / 9, 0.1)
        return cls({"A": 1.0, "TIE": 0.5, "B": 0.0}[answer.winner], weight)

    @classmethod
    def pooled(cls, outcomes: Sequence["Outcome"]) -> "Outcome | None":
        """Several answers to one comparison, which still weighs as one. None without any."""
        if len(outcomes) < 2:
            return next(iter(outcomes), None)
        total = sum(outcome.weight for outcome in outcomes)
        share = sum(outcome.share_a * outcome.weight for outcome in outcomes) / total
        return cls(share, total / len(outcomes))


Outcomes = Mapping[Match, Outcome | None]
"""None is an invalid or missing reply."""
Compare = Callable[[list[Match]], Awaitable[Sequence[Outcome | None]]]
"""Judges one stage's matches, which do not depend on each other."""


@dataclass(frozen=True)
class Selection:
    chosen: int
    outcomes: Outcomes
    fallback: str | None = None
    """Why the verifier could not decide, if so."""
    calls: tuple[Call, ...] = ()


def first_runnable(candidates: Sequence[str | None]) -> Selection:
    kept = distinct_valid(candidates)
    return Selection(kept[0], {}) if kept else Selection(0, {}, "no valid candidate")


def majority(candidates: Sequence[str | None]) -> Selection:
    """The command sampled most often, or the earliest of several such."""
    votes = Counter(command for command in candidates if command is not None)
    if not votes:
        return first_runnable(candidates)
    return Selection(candidates.index(votes.most_common(1)[0][0]), {})


async def choose(inquiry: Inquiry) -> Selection:
    stages = iter(stage_names(inquiry.candidates))
    return await select(
        inquiry.candidates,
        lambda matches: pooled_outcomes(inquiry, next(stages), matches),
        inquiry.rng,
        inquiry.pivots,
    )


async def pooled_outcomes(
    inquiry: Inquiry, stage: TournamentStage, matches: Sequence[Match]
) -> list[Outcome | None]:
    answers = await inquiry.compare(stage, matches)
    return [Outcome.pooled(list(map(Outcome.of, valid))) for valid in answers]


async def select(
    candidates: Sequence[str | None], compare: Compare, rng: random.Random, pivots: int = 4
) -> Selection:
    kept = distinct_valid(candidates)
    if len(kept) < 2:
        return first_runnable(candidates)

    order, priority = rng.sample(kept, len(kept)), rng.sample(kept, len(kept))
    has_ring = "ring" in stage_names(candidates)
    matches = ring(order) if has_ring else [_toss(pair, rng) for pair in combinations(kept, 2)]
    outcomes = dict(zip(matches, await compare(matches), strict=True))
    rates = win_rates(outcomes)
    if len(rates) < len(kept):
        return Selection(kept[0], outcomes, UNJUDGED)

    # Sorting is stable and max takes the first, so ties go to the first stage, then to priority.
    ranked = sorted(priority, key=lambda candidate: -rates[candidate])
    if has_ring:
        matches = [
            _toss((a, b), rng)
            for a, b in combinations(ranked, 2)
            if a in ranked[:pivots] and (a, b) not in outcomes and (b, a) not in outcomes
        ]
        outcomes.update(zip(matches, await compare(matches), strict=True))
        rates = win_rates(outcomes)
    return Selection(max(ranked, key=rates.__getitem__), outcomes)


def stage_names(candidates: Sequence[str | None]) -> list[TournamentStage]:
    """Of the stages that `select` hands to `compare`, in order."""
    has_ring = len(distinct_valid(candidates)) > ALL_PAIRS_UP_TO
    return ["ring", "pivots"] if has_ring else ["all-pairs"]


def win_rates(outcomes: Outcomes) -> dict[int, float]:
    """Of each candidate that has a valid comparison."""
    results: dict[int, list[tuple[float, float]]] = {}
    for (a, b), outcome in outcomes.items():
        if outcome is not None:
            results.setdefault(a, []).append((outcome.share_a, outcome.weight))
            results.setdefault(b, []).append((1 - outcome.share_a, outcome.weight))
    # Rounding lets equal rates tie, whatever the order of their sums.
    return {
        candidate: round(sum(s * w for s, w in shares) / sum(w for _, w in shares), 12)
        for candidate, shares in results.items()
    }


def _toss(pair: Match, rng: random.Random) -> Match:
    return pair if rng.random() < 0.5 else (pair[1], pair[0])
