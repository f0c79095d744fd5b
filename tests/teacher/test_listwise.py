"""One call a state."""

import json

import pyarrow.parquet as pq
import pytest

from midharness.core.errors import RecipeError
from midharness.core.records import Pair, Run, Step
from midharness.judging.state_scores import parse_scores
from midharness.judging.verdicts import InvalidReply
from midharness.stages.balance import balance
from midharness.stages.judge import estimate_judging, judge, judge_stage
from midharness.stages.judge_audit import audit_swaps, estimate_audit
from midharness.stages.pairs import paired_runs
from midharness.store.files import read_jsonl, write_jsonl
from midharness.teacher.calls import run_named_in
from midharness.workflow.order import plan_round
from tests.support.teacher_providers import TEACHERS
from tests.support.teacher_server import TeacherServer, fair_score, listed
from tests.support.teacher_setup import (
    changed,
    failures,
    judgments,
    ledger_lines,
    made_up_runs,
    paired,
    recipe_for,
)


def listwise(folder, server, runs, *, sections=None, **teacher):
    sections = {"train": {"variants": ["decision", "score"]}, **(sections or {})}
    recipe = recipe_for(folder, server.url, sections=sections, mode="listwise", **teacher)
    return paired(recipe, runs)


def one_step(run_id, *candidates):
    steps = [Step(command="ls", candidates=candidates)]
    return Run(run_id=run_id, task_id="t", task="Tidy up.", steps=steps)


def assert_labels_are_fair(recipe):
    expected = {
        pair.pair_id: tuple(map(fair_score, state.commands(pair)))
        for run in paired_runs(recipe.data)
        for state in run
        for pair in state.pairs
    }
    assert {j.pair_id: (j.score_a, j.score_b) for j in judgments(recipe)} == expected


@pytest.mark.parametrize(
    ("model", "own"), [*((m, {}) for m in TEACHERS), ("gpt-5.6-sol", {"api": "batch"})]
)
def test_one_call_labels_a_state_at_any_provider(tmp_path, model, own):
    kind, settings = TEACHERS[model]
    with kind() as server:
        recipe = listwise(tmp_path, server, made_up_runs(2, 2), model=model, **settings, **own)
        assert estimate_judging(recipe).calls == 4
        counts = judge(recipe).counts
        recipe.data.judgments.unlink()
        judge(recipe)
    assert (server.calls, counts["pairs_judged"]) == (4, 20)
    assert counts["spent_usd"] == pytest.approx(server.bill)
    assert {run_named_in(e["about"]) for e in ledger_lines(recipe, "reserved")} == {"run0", "run1"}
    assert_labels_are_fair(recipe)


def test_the_order_follows_the_seed_and_not_the_samples(tmp_path):
    commands = [f"echo {number}" for number in range(30)]
    with TeacherServer() as server:
        for name, seed, samples in ("a", 1, commands), ("b", 1, commands[::-1]), ("c", 2, commands):
            runs = [one_step("r", None, *samples, "echo 3")]
            judge(recipe := listwise(tmp_path / name, server, runs, sections={"seed": seed}))
            assert_labels_are_fair(recipe)
    first, second, third = (listed(request.text) for request in server.requests)
    assert first == second != third
    assert list(first)[24:] == ["Y", "Z", "AA", "AB", "AC", "AD"]


def test_turns_share_the_cache_though_their_candidates_differ_in_number(tmp_path):
    (run,) = made_up_runs(steps=4, candidates=8, task_chars=6_000)
    steps = [s.model_copy(update={"candidates": s.candidates[n:]}) for n, s in enumerate(run.steps)]
    with TeacherServer() as server:
        judge(listwise(tmp_path, server, [run.model_copy(update={"steps": tuple(steps)})]))
    assert [usage["read"] > 2_000 for usage in server.usages] == [False, True, True, True]


def test_runs_that_meet_pay_only_for_new_candidates(tmp_path):
    runs = [one_step("a", "w", "x", "y"), one_step("b", "y", "x", "w"), one_step("c", "x", "z")]
    with TeacherServer() as server:
        judge(listwise(tmp_path, server, runs[:1]))
        judge(recipe := listwise(tmp_path, server, runs))
    assert [sorted(listed(r.text).values()) for r in server.requests] == [[*"wxy"], [*"xz"]]
    assert_labels_are_fair(recipe)


def test_a_credential_in_one_candidate_is_masked_in_all(tmp_path):
    secret = "hunter2-Xk29fLq81z"
    with TeacherServer() as server:
        run = one_step("r", f"export DB_PASSWORD={secret}", f"echo {secret}", "ls")
        assert judge(listwise(tmp_path, server, [run])).counts["pairs_judged"] == 3
    assert secret not in server.requests[0].text


@pytest.mark.parametrize(
    "scores",
    [
        '{"A": 7}',
        '{"A": 7, "C": 3}',
        '{"A": 7, "B": 3, "C": 3}',
        '{"A": 7, "B": 3, "a": 2}',
        *(f'{{"A": 7, "B": {bad}}}' for bad in ("0", "11", "true", "null", "2.5", "NaN", "[3]")),
        "[7, 3]",
        '{"A": 7, "B": 3}} {"scores": {"A": 3, "B": 7}',
    ],
)
def test_scores_that_are_invalid(scores):
    with pytest.raises(InvalidReply):
        parse_scores(f'{{"reasoning": "So.", "scores": {scores}}}', 2)


def test_scores_may_stand_in_prose_in_any_case_and_order():
    assert parse_scores('Here:\n```json\n{"Scores": {"b": 3, "A": 7.0}}\n```', 2) == (7, 3)


def test_an_invalid_reply_fails_its_state_until_it_is_retried(tmp_path):
    short = '{"reasoning": "So.", "scores": {"A": 5, "B": 5}}'
    with TeacherServer(lambda received: short if received.number == 1 else None) as server:
        recipe = listwise(tmp_path, server, made_up_runs(3))
        assert judge(recipe, limit=2).counts["pairs_pending"] == 5
        counts = judge(recipe).counts
        assert (server.calls, counts["pairs_judged"], counts["failed_invalid_reply"]) == (3, 10, 5)
        assert {failure.detail for failure in failures(recipe)} == {"no score for C"}
        judge(recipe, retry_failed=True)
    assert server.calls == 4
    assert_labels_are_fair(recipe)


def test_a_correction_stays_and_its_state_is_still_asked(tmp_path):
    with TeacherServer() as server:
        recipe = listwise(tmp_path, server, made_up_runs(2))
        judge(recipe, limit=1)
        done = judgments(recipe)
        pairs = read_jsonl(recipe.data.pairs, Pair)
        unasked = [p for p in pairs if p.pair_id not in {j.pair_id for j in done}]
        first = min(unasked, key=lambda pair: (pair.a, pair.b))
        mine = done[0].model_copy(update={"pair_id": first.pair_id, "reasoning": "Mine."})
        write_jsonl(recipe.data.judgments, [*done, mine])
        counts = judge(recipe).counts
    assert (counts["pairs_judged"], counts["labels_added_by_hand"]) == (10, 1)
    assert mine in judgments(recipe)


def test_each_mode_keeps_its_own_answers(tmp_path):
    with TeacherServer() as server:
        recipe = listwise(tmp_path, server, made_up_runs())
        pairwise = changed(recipe, mode="pairwise")
        for each in pairwise, recipe, pairwise, recipe:
            assert judge_stage(each).why_stale()
            judge(each)
            assert {bool(j.reasoning) for j in judgments(each)} == {each is pairwise}
    assert server.calls == 5 + 1
    assert "mode" not in judge_stage(pairwise).settings


@pytest.mark.parametrize(("is_biased", "agreement", "first"), [(False, 1, 0.5), (True, 0, 1)])
def test_the_audit_reverses_the_list(tmp_path, is_biased, agreement, first):
    def by_place(received):
        return json.dumps(
            {"scores": dict(zip(listed(received.text), range(9, 0, -1), strict=False))}
        )

    with TeacherServer(by_place if is_biased else lambda _: None) as server:
        judge(recipe := listwise(tmp_path, server, made_up_runs(4)))
        assert estimate_audit(recipe, 2).calls == 2
        counts = audit_swaps(recipe, 2).counts
    orders = [list(listed(request.text).values()) for request in server.requests]
    assert len(orders) == 6 and all(order[::-1] in orders[:4] for order in orders[4:])
    assert (counts["pairs_audited"], counts["self_agreement"]) == (10, agreement)
    assert counts["first_position_share"] == first


def test_the_reasoning_variant_is_refused_before_any_call(tmp_path):
    with TeacherServer() as server:
        wanted = {"train": {"variants": ["reasoning", "score"]}}
        recipe = listwise(tmp_path, server, made_up_runs(), sections=wanted)
        for start in judge, estimate_judging, lambda recipe: plan_round(recipe, bool):
            with pytest.raises(RecipeError, match=r"listwise.*train\.variants"):
                start(recipe)
    assert not server.calls


def test_the_corpus_has_no_reasoning_and_the_scorer_gets_every_win(tmp_path):
    runs = made_up_runs(6, candidates=8)
    with TeacherServer() as server:
        judge(recipe := listwise(tmp_path, server, runs))
    counts = balance(recipe).counts
    assert counts["reasoning_train_rows"] == counts["reasoning_analysis_rows"] == 0
    assert counts["decision_train_rows"]
    rows = [
        row
        for side in ("train", "analysis")
        for row in pq.read_table(recipe.data.corpus("score", side)).to_pylist()
    ]
    wins = [
        tuple(row[f"candidate_{side}"].split("\n")[2] for side in order)
        for row in rows
        if (order := {"A": "ab", "B": "ba"}.get(row["winner"]))
    ]
    states = [run.steps[0].candidates for run in runs]
    expected = [(a, b) for s in states for a in s for b in s if fair_score(a) > fair_score(b)]
    assert sorted(wins) == sorted(expected)
    assert "in one call" in (recipe.data.corpus_dir / "README.md").read_text()
