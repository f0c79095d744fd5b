"""Top choices, and the tasks that were won and lost."""

import pytest

from midharness.core.records import Pair
from midharness.environments.interface import Tournament
from midharness.judging.calls import Call
from midharness_eval.report import sampling, write_report
from midharness_eval.report.choices import describe_choice
from midharness_eval.report.states import CorpusState
from tests.support.reports import (
    attempt,
    browsable,
    tables,
    verdict,
    with_a_win_and_a_loss,
    with_online,
)


def pair(a, b, preference):
    return Call(stage="all-pairs", shown=(a, b), preference=preference)


def alone(*scores):
    return [Call(stage="score", shown=[n], preference=score) for n, score in enumerate(scores)]


def votes(*bests):
    return [Call(stage="listwise", shown=(2, 1, 0), reply=f'{{"best": {n}}}') for n in bests]


@pytest.mark.parametrize(
    ("calls", "fallback", "top", "tied"),
    [
        ([pair(0, 1, 0.2)], None, 1, []),
        ([pair(0, 1, 0.5)], None, None, [0, 1]),
        ([pair(0, 1, 0.9), pair(1, 2, 0.9), pair(2, 0, 0.9)], None, None, [0, 1, 2]),
        ([pair(0, 1, 0.2)], "a candidate has no valid comparison", None, []),
        (alone(0.1, 0.8, 0.3), None, 1, []),
        (alone(0.1, 0.8, 0.8), None, None, [1, 2]),
        (votes(2), None, 1, []),
        (votes(2, 1), None, None, [1, 2]),
        ([], None, None, []),
    ],
)
def test_only_a_clear_winner_is_top(calls, fallback, top, tied):
    choice = Tournament(
        run_id="", step=0, candidates=list("abc"), chosen=1, fallback=fallback, calls=calls
    )

    found = describe_choice(choice)["judges"]["verifier"]

    assert (found["top"], sorted(found["tied"])) == (top, tied)


def test_a_tie_in_the_corpus_is_neither_top_nor_a_disagreement_on_it():
    only = Pair(pair_id="p", task_id="", run_id="", step=0, a=0, b=1)
    answers = {"teacher": {"p": verdict("B")}, "tying": {"p": 0.5}, "other": {"p": 0.9}}
    state = CorpusState("", [only], answers)

    found = [(s["top"], s["tied"], s["otherTop"]) for s in map(state.summary, answers)]

    assert found == [(1, [], False), (None, [0, 1], False), (0, [], True)]


def test_shares_decide_and_the_most_alike_runs_are_shown(make_recipe):
    recipe = make_recipe()
    base = [
        attempt("a", 1, "pwd", name=1),
        attempt("a", 1, "ls", "cd x", "make", name=2),
        attempt("a", 0, "ls", "cd x", "rm y", name=3),
        attempt("even", 1, name=1),
        attempt("even", 1, name=2),
    ]
    own = [attempt("a", 1, "pwd", name=1), attempt("a", None, "ls", "cd x", "rm y", name=2)]
    with_online(recipe, "base", 0.5, runs=base)
    with_online(recipe, "majority", 0.5, runs=[*own, attempt("even", 1), attempt("new", 1)])

    write_report(recipe)

    assert tables(recipe)["tasks_won_and_lost"] == [
        {"setting": "majority", "won": 0, "lost": 1, "unchanged": 1, "tasks": 2}
    ]
    page = browsable(recipe)
    shown = page["changes"][0]["shown"]
    assert [page["runs"][shown[side]]["id"] for side in ("base", "own")] == ["a-2", "a-2"]
    assert shown["parting"] == 2


def test_tasks_are_listed_even_if_their_runs_do_not_fit(make_recipe, monkeypatch):
    monkeypatch.setattr(sampling, "STATE_BYTES", 1_500)
    recipe = with_a_win_and_a_loss(make_recipe())

    write_report(recipe)

    listed = [(c["task_id"], c["outcome"], bool(c["shown"])) for c in browsable(recipe)["changes"]]
    assert listed == [("tidy", "lost", True), ("count", "won", False)]
