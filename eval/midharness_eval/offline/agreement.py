"""How often a verifier agrees with the teacher (paper, section 5). That is not correctness."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from statistics import fmean

from midharness.core.records import Answer, Pair, Variant, Verdict
from midharness.judging.mechanisms.tournament import Outcome, win_rates
from midharness.judging.variants.table import VARIANTS
from midharness_eval import bootstrap
from midharness_eval.results import (
    Agreement,
    OfflineResult,
    PairAnswers,
    ScoreDistribution,
    VerifierMeasures,
    VerifierName,
    winner,
)

Ring = Sequence[PairAnswers]
"""All of a state's pairs."""

VERIFIERS: tuple[VerifierName, ...] = ("zero_shot", "distilled")
TURNS = {"1-4": 4, "5-8": 8, "9-16": 16, "17-32": 32, "33+": float("inf")}
RESAMPLES = 10_000  # Fewer than online, since there are dozens of these intervals.
_mean = partial(bootstrap.mean, resamples=RESAMPLES)


def measure(variant: Variant, rings: Sequence[Ring]) -> OfflineResult:
    asked = _balanced(rings)
    shared = [pair for pair in asked if _is_valid(pair, VERIFIERS)]
    return OfflineResult(
        variant=variant,
        tasks=len({ring[0].pair.task_id for ring in rings}),
        states=len(rings),
        pairs=len(asked),
        teacher_distribution=_distribution(pair.teacher for pair in asked),
        verifiers={name: _measures(variant, rings, name, bool(shared)) for name in VERIFIERS},
        agreement_gain=bootstrap.difference(
            _agreements(shared, "distilled"), _agreements(shared, "zero_shot"), RESAMPLES
        ),
    )


def leaders(answers: Iterable[tuple[Pair, Answer]]) -> list[int]:
    """The candidates with the most plain wins, the earliest first. A tie wins nothing."""
    wins: Counter[int] = Counter()
    for pair, answer in answers:
        wins.update({pair.a: int(winner(answer) == "A"), pair.b: int(winner(answer) == "B")})
    most = max(wins.values())
    return [place for place in sorted(wins) if wins[place] == most]


def chosen_candidate(answers: Sequence[tuple[Pair, Answer]], variant: Variant | None) -> int | None:
    """As the variant chooses, or by win rate as the tournament does; the earliest among equals.

    None if a candidate has no valid comparison, where the proxy takes the first valid one.
    """
    standings = VARIANTS[variant].standings if variant else win_rates
    rates = standings({(p.a, p.b): None if a is None else Outcome.of(a) for p, a in answers})
    shown = sorted({place for pair, _ in answers for place in (pair.a, pair.b)})
    return max(shown, key=rates.__getitem__) if len(rates) == len(shown) else None


def _choice_gains(
    variant: Variant, rings: Sequence[Ring], name: VerifierName
) -> Iterator[tuple[str, float]]:
    """A candidate's score is the mean of those that the teacher gave it in the state's pairs."""
    for ring in rings:
        scores: dict[int, list[int]] = {place: [] for p in ring for place in (p.pair.a, p.pair.b)}
        for asked in ring:
            if asked.teacher:
                scores[asked.pair.a].append(asked.teacher.score_a)
                scores[asked.pair.b].append(asked.teacher.score_b)
        if all(scores.values()):
            first = min(scores)
            chosen = chosen_candidate([(p.pair, p.answers[name]) for p in ring], variant)
            gain = fmean(scores[first if chosen is None else chosen]) - fmean(scores[first])
            yield ring[0].pair.task_id, gain


def _measures(
    variant: Variant, rings: Sequence[Ring], name: VerifierName, any_shared: bool
) -> VerifierMeasures:
    asked = _balanced(rings)
    by_turn = {label: [ring for ring in rings if _turns(ring) == label] for label in TURNS}
    gains = list(_choice_gains(variant, rings, name))
    return VerifierMeasures(
        choice_gain=_mean(gains),
        choice_states=len(gains),
        choice_tasks=len(dict(gains)),
        shared=_agreement(rings, name, VERIFIERS),
        alone=_agreement(rings, name, [name]),
        by_turn={
            label: _agreement(group, name, VERIFIERS if any_shared else [name])
            for label, group in by_turn.items()
            if group
        },
        invalid_rate=_mean((p.pair.task_id, p.answers[name] is None) for p in asked),
        position_bias=_mean(
            (p.pair.task_id, (ours == "A") - (theirs == "A"))
            for p in asked
            if {ours := winner(p.answers[name]), theirs := winner(p.teacher)} <= {"A", "B"}
        ),
        order_consistency=_mean(chain.from_iterable(_swaps(ring, name) for ring in rings)),
        distribution=_distribution(pair.answers[name] for pair in asked),
    )


def _agreement(
    rings: Sequence[Ring], name: VerifierName, valid_for: Sequence[VerifierName]
) -> Agreement:
    pairs = [pair for pair in _balanced(rings) if _is_valid(pair, valid_for)]
    whole = [ring for ring in rings if all(_is_valid(pair, valid_for) for pair in ring)]
    return Agreement(
        pairs=len(pairs),
        states=len(whole),
        states_left_out=len(rings) - len(whole),
        pairwise_agreement=_mean(_agreements(pairs, name)),
        verification_agreement=_mean(
            (
                ring[0].pair.task_id,
                leaders((p.pair, p.teacher) for p in ring)[0]
                == leaders((p.pair, p.answers[name]) for p in ring)[0],
            )
            for ring in whole
        ),
        score_mae=_mean(
            (p.pair.task_id, (abs(a.score_a - t.score_a) + abs(a.score_b - t.score_b)) / 2)
            for p in pairs
            if isinstance(a := p.answers[name], Verdict) and (t := p.teacher)
        ),
    )


def _agreements(pairs: Iterable[PairAnswers], name: VerifierName) -> bootstrap.Observations:
    return ((p.pair.task_id, winner(p.answers[name]) == winner(p.teacher)) for p in pairs)


def _swaps(ring: Ring, name: VerifierName) -> Iterator[tuple[str, bool]]:
    winners = {(p.pair.a, p.pair.b): winner(p.answers[name]) for p in ring}
    for (a, b), first in winners.items():
        if a < b and first and (second := winners.get((b, a))):
            yield ring[0].pair.task_id, {first, second} in ({"A", "B"}, {"TIE"})


def _distribution(answers: Iterable[Answer]) -> ScoreDistribution | None:
    pairs = [(a.score_a, a.score_b) for a in answers if isinstance(a, Verdict)]
    if not pairs:
        return None
    joint, scores = Counter(pairs), Counter(chain.from_iterable(pairs))
    gaps, scale = Counter(abs(a - b) for a, b in pairs), range(1, 11)
    return ScoreDistribution(
        scores=[scores[score] for score in scale],
        gaps=[gaps[gap] for gap in range(10)],
        joint=[[joint[a, b] for b in scale] for a in scale],
    )


def _balanced(rings: Iterable[Ring]) -> list[PairAnswers]:
    return [pair for ring in rings for pair in ring if pair.is_balanced]


def _is_valid(pair: PairAnswers, names: Sequence[VerifierName]) -> bool:
    return pair.teacher is not None and all(pair.answers[name] is not None for name in names)


def _turns(ring: Ring) -> str:
    return next(label for label, last in TURNS.items() if ring[0].pair.step < last)
