"""The page's charts. What was not measured gets no mark, and a chart with no marks is left out."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from midharness.core.estimates import Estimate
from midharness.core.figures import counted, number, share, words
from midharness_eval.report.geometry import Axis, Chart, Point, Series, heights
from midharness_eval.report.tables import COLUMNS
from midharness_eval.report.training import Logged
from midharness_eval.results import OfflineResult, OnlineResult, ScoreDistribution

# Series at one turn stand this far apart, so that both intervals show.
NUDGE = 0.12


def training_charts(variant: str, curve: Sequence[Logged]) -> Iterator[Chart]:
    steps = Axis.covering("Optimizer step", (entry.step for entry in curve), number)
    for key, title, spell in (
        ("loss", "Loss", number),
        ("winner_accuracy", "Winner accuracy", share),
    ):
        logged = [Point(e.step, value) for e in curve if (value := getattr(e, key)) is not None]
        series = [Series(title, "distilled", [p for p in logged if math.isfinite(p.y)])]
        broken = len(logged) - len(series[0].points)
        note = f"{broken:,} of the logged values are not numbers." if broken else ""
        if logged:
            y = Axis.covering(title, heights(series), spell)
            yield Chart(f"{words(variant).capitalize()} adapter", "lines", steps, y, series, note)


def turn_charts(result: OfflineResult) -> Iterator[Chart]:
    turns = list(dict.fromkeys(turn for v in result.verifiers.values() for turn in v.by_turn))
    for key, unit in ("pairwise_agreement", "pairs"), ("verification_agreement", "states"):
        series = []
        for place, (name, measures) in enumerate(result.verifiers.items()):
            found = [
                _point(turns.index(turn) + NUDGE * (place - 0.5), estimate)
                for turn, agreement in measures.by_turn.items()
                if (estimate := getattr(agreement, key))
            ]
            series += [Series(words(name), words(name), found)] if found else []
        if series:
            x, y = Axis.of_names("Turn", turns), Axis.covering(COLUMNS[key][0], [1], share)
            title = f"{words(result.variant).capitalize()}, by turn"
            yield Chart(title, "lines", x, y, series, _turn_sizes(result, unit))


def _turn_sizes(result: OfflineResult, unit: str) -> str:
    sizes = {
        words(name): ", ".join(f"{getattr(a, unit):,} in {t}" for t, a in measures.by_turn.items())
        for name, measures in result.verifiers.items()
    }
    if len(same := set(sizes.values())) == 1:
        return f"{unit.capitalize()}: {same.pop()}."
    return " ".join(f"{unit.capitalize()}, {name}: {text}." for name, text in sizes.items() if text)


def distributions(result: OfflineResult) -> dict[str, ScoreDistribution]:
    found = {"teacher": result.teacher_distribution} | {
        words(name): measures.distribution for name, measures in result.verifiers.items()
    }
    return {name: counts for name, counts in found.items() if counts and any(counts.scores)}


def score_charts(result: OfflineResult) -> Iterator[Chart]:
    for key, title, unit, first in (
        ("scores", "Score", "candidates", 1),
        ("gaps", "Score gap", "pairs", 0),
    ):
        series = []
        for name, distribution in distributions(result).items():
            counts = getattr(distribution, key)
            bars = [Point(place, count / sum(counts)) for place, count in enumerate(counts)]
            series.append(Series(f"{name}, {sum(counts):,} {unit}", name, bars))
        if len(series) > 1:
            x = Axis.of_names(title, [str(first + place) for place in range(10)])
            y = Axis.covering(f"Share of {unit}", heights(series), share)
            yield Chart(
                f"{words(result.variant).capitalize()}, {title.lower()}s given",
                "bars",
                x,
                y,
                series,
            )


def cost_charts(results: Sequence[OnlineResult]) -> list[Chart]:
    """Against the first two costs that are known."""
    keys = "reference_usd", "parallel_output_tokens", "seconds"
    return list(islice(filter(None, (_cost_chart(results, key) for key in keys)), 2))


def _cost_chart(results: Sequence[OnlineResult], key: str) -> Chart | None:
    title, spell = COLUMNS[key]
    series = [
        Series(r.setting, _tone(r.setting), [_point(cost, r.scores.pass_at_1)], str(place))
        for place, r in enumerate(results, start=1)
        if (cost := getattr(r.cost, key)) is not None
    ]
    if not series:
        return None
    unknown = ", ".join(r.setting for r in results if getattr(r.cost, key) is None)
    return Chart(
        f"Pass@1 against {title.lower()}",
        "dots",
        Axis.covering(f"{title} a run", (one.points[0].x for one in series), spell),
        Axis.covering("Pass@1", heights(series), share),
        series,
        note=f"On {counted(results[0].scores.tasks, 'task')}."
        + (unknown and f" This cost was not measured for {unknown}."),
    )


def _tone(setting: str) -> str:
    return next((t for t in ("distilled", "zero-shot", "frontier") if t in setting), "plain")


def _point(x: float, estimate: Estimate) -> Point:
    return Point(x, estimate.mean, estimate.low, estimate.high)
