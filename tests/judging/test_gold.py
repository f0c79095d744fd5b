"""Gold labels: the rule for ties, mixing, and the measures, on cases worked out by hand."""

from itertools import product

import pytest
from scipy import integrate, stats

from midharness.core.records import Run, Step
from midharness.judging.gold import Branch, gold_judgment, gold_winner, mix
from midharness.judging.pairing import Pairing, pair_up
from midharness.judging.verdicts import format_answer, parse_verdict
from midharness_eval.offline.gold_measures import GoldState, coverage, measure_judge
from tests.support.corpora import judgment


def rolled(passed, rollouts=8, command="c"):
    return Branch(command=command, passed=passed, rollouts=rollouts)


def settled(passed):
    return Branch(command="c", passed=passed, rollouts=1, settled=True)


BRANCHES = [settled(0), settled(1), *(rolled(k, n) for n in (1, 2, 8) for k in range(n + 1))]


@pytest.mark.parametrize(
    ("a", "b", "winner"),
    [
        (rolled(5), rolled(4), "TIE"),
        (rolled(2), rolled(0), "TIE"),
        (rolled(3), rolled(0), "A"),
        (rolled(1, 1), rolled(0, 1), "TIE"),
        (rolled(0, 2), rolled(2, 2), "B"),
        (settled(1), settled(0), "A"),
        (settled(0), rolled(1), "B"),
        (settled(0), rolled(0), "TIE"),
        (settled(1), rolled(7), "A"),
    ],
)
def test_a_difference_within_rollout_noise_is_a_tie(a, b, winner):
    assert gold_winner(a, b) == winner


@pytest.mark.parametrize(("a", "b"), [((6, 8), (3, 8)), ((2, 2), (1, 5)), ((1, 3), (0, 7))])
def test_the_confidence_is_that_of_two_beta_posteriors(a, b):
    first, second = (stats.beta(k + 1, n - k + 1) for k, n in (a, b))
    chance = integrate.quad(lambda x: first.pdf(x) * second.cdf(x), 0, 1)[0]
    assert gold_winner(rolled(*a), rolled(*b), chance - 1e-6) == "A"
    assert gold_winner(rolled(*a), rolled(*b), chance + 1e-6) == "TIE"


def test_a_gold_judgment_is_a_valid_answer_and_flips_with_its_order():
    for a, b in product(BRANCHES, repeat=2):
        label, flipped = gold_judgment("p", a, b), gold_judgment("p", b, a)
        assert {label.winner, flipped.winner} in ({"A", "B"}, {"TIE"})
        assert (label.score_a, label.score_b) == (flipped.score_b, flipped.score_a)
        assert parse_verdict(format_answer(label, "reasoning")).winner == gold_winner(a, b)


def test_mixing_takes_each_label_whole():
    teacher = {p: judgment(p, "A", "teacher's") for p in ("agree", "differ", "tie", "unbranched")}
    winners = {"agree": "A", "differ": "B", "tie": "TIE", "unjudged": "TIE"}
    mixed = mix(teacher, {p: judgment(p, winner, "gold's") for p, winner in winners.items()})

    assert {p: (label.winner, label.reasoning, source) for p, (label, source) in mixed.items()} == {
        "agree": ("A", "teacher's", "both"),
        "differ": ("B", "gold's", "gold_against_teacher"),
        "tie": ("A", "teacher's", "teacher"),
        "unbranched": ("A", "teacher's", "teacher"),
        "unjudged": ("TIE", "gold's", "gold"),
    }


def gold_state(task, *passes):
    """A candidate for each count of passes in 8 rollouts, after one that did not parse."""
    branches = {f"c{n}": rolled(passed, command=f"c{n}") for n, passed in enumerate(passes)}
    step = Step(command="", candidates=(None, *branches))
    run = Run(run_id=task, task_id=task, task=task, steps=[step])
    return GoldState.of(next(pair_up(run, Pairing(scheme="all"), 0)), branches)


def test_coverage_counts_states_with_one_candidate_or_none():
    found = coverage(
        [gold_state("a", 0, 8), gold_state("b", 0, 1), gold_state("c", 3), gold_state("d")]
    )
    assert found.states == 4
    assert (found.coverage.mean, found.first_valid_coverage.mean) == (3 / 4, 1 / 4)
    assert found.improvable.mean == 1 / 4


def test_regret_leaves_out_rollout_noise_and_an_invalid_judge_falls_back():
    states = [gold_state("a", 0, 8, 7), gold_state("b", 4, 5), gold_state("c", 6, 0)]
    prefers_last = {p.pair_id: float(p.a > p.b) for state in states for p in state.paired.pairs}

    first = measure_judge("first_valid", None, states, None)
    last = measure_judge("distilled", "decision", states, prefers_last)
    silent = measure_judge("zero_shot", "decision", states, {})

    assert (first.pair_accuracy, first.choice_accuracy.mean) == (None, 1 / 2)
    assert first.regret.mean == pytest.approx(1 / 3)
    assert (last.pair_accuracy.mean, last.choice_accuracy.mean) == (pytest.approx(2 / 3), 1 / 2)
    assert last.regret.mean == pytest.approx(0.75 / 3)
    assert last.regret_saved.mean == pytest.approx(0.25 / 3)
    assert (silent.pair_accuracy.mean, silent.invalid_replies, silent.fallbacks) == (0, 3, 3)
    assert silent.regret == first.regret
