"""Labels, failures, pilots and what a rerun buys."""

import json
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from midharness.core.errors import ModelError
from midharness.core.records import Judgment, Pair, Run, Step
from midharness.stages.judge import estimate_judging, judge
from midharness.store.files import read_jsonl
from tests.support.teacher_server import Error, Say, TeacherServer, fair_verdict, verdict
from tests.support.teacher_setup import (
    changed,
    failures,
    judgments,
    ledger_lines,
    made_up_runs,
    paired,
    recipe_for,
)

APIS = ["responses", "chat", "batch"]


@pytest.fixture
def recipe(tmp_path, server):
    """Ten pairs."""
    return paired(recipe_for(tmp_path, server.url), made_up_runs(steps=2))


def test_every_transport_gives_the_same_file_and_records_its_bill(tmp_path):
    files = set()
    for api in APIS:
        with TeacherServer() as server:
            runs = made_up_runs(tasks=3, steps=3, task_chars=4_000)
            recipe = paired(recipe_for(tmp_path / api, server.url, api=api), runs)
            counts = judge(recipe).counts
        assert counts["pairs_judged"] == server.calls == 45
        assert counts["spent_usd"] == pytest.approx(server.bill, abs=1e-9)
        files.add(recipe.data.judgments.read_bytes())
    assert len(files) == 1


def test_a_label_belongs_to_its_own_pair(recipe):
    judge(recipe)

    steps = next(read_jsonl(recipe.data.runs, Run)).steps
    labels = {label.pair_id: label for label in judgments(recipe)}
    for pair in read_jsonl(recipe.data.pairs, Pair):
        a, b = (f"```\n{steps[pair.step].candidates[place]}\n```" for place in (pair.a, pair.b))
        scores = json.loads(fair_verdict(f"# Candidate A\n{a}\n# Candidate B\n{b}"))["scores"]
        assert scores == {"A": labels[pair.pair_id].score_a, "B": labels[pair.pair_id].score_b}


@pytest.mark.parametrize("api", APIS)
def test_garbage_and_refusals_are_counted_failures_and_never_ties(tmp_path, server, api):
    replies = [verdict("A", 7, 3), verdict("TIE", 5, 5), "garbage", Say("No.", refusal=True)]
    server.script = lambda received: replies[received.number - 1]
    recipe = paired(recipe_for(tmp_path, server.url, api=api), made_up_runs(candidates=4))

    counts = judge(recipe).counts

    assert sorted(label.winner for label in judgments(recipe)) == ["A", "TIE"]
    assert sorted(failure.cause for failure in failures(recipe)) == ["invalid_reply", "refusal"]
    assert (counts["pairs_failed"], counts["failed_refusal"], counts["ties"]) == (2, 1, 1)


def test_commentary_is_not_the_answer(recipe, server):
    server.script = lambda _: Say(verdict("B", 2, 8), commentary=verdict("A", 8, 2))

    assert judge(recipe).counts["b_wins"] == 10


@pytest.mark.parametrize("api", APIS)
def test_a_cut_off_reply_is_charged_and_gives_no_label(recipe, server, api):
    server.script = lambda r: Say(verdict("A", 7, 3), cut_off=True) if r.number == 1 else None

    counts = judge(changed(recipe, api=api)).counts

    assert [failure.cause for failure in failures(recipe)] == ["max_output_tokens"]
    assert (counts["pairs_judged"], counts["output_tokens"]) == (9, 5_000)
    assert counts["spent_usd"] == pytest.approx(server.bill)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (Error(400, "context_length_exceeded"), "prompt_too_long"),
        (Error(400, message="This model's maximum context length is 8 tokens."), "prompt_too_long"),
        (Error(400, "invalid_prompt"), "invalid_prompt"),
        (Error(403, "bio_policy"), "bio_policy"),
    ],
)
def test_a_rejected_prompt_fails_alone(recipe, server, error, cause):
    server.script = lambda received: error if received.number == 1 else None

    assert judge(recipe).counts["pairs_judged"] == 9
    assert [failure.cause for failure in failures(recipe)] == [cause]


def test_a_higher_cap_buys_only_the_cut_off_answers(recipe, server):
    server.script = lambda r: Say(verdict("A", 7, 3), cut_off=True) if r.number <= 5 else None
    judge(recipe)
    roomier = changed(recipe, max_output_tokens=9_000)
    assert judge(roomier).seconds is None

    counts = judge(roomier, retry_failed=True).counts

    assert (counts["new_calls"], counts["pairs_judged"], failures(recipe)) == (5, 10, [])
    caps = Counter(line["max_output_tokens"] for line in ledger_lines(recipe, "reserved"))
    assert caps == {4_096: 10, 9_000: 5}


def test_failures_are_retried_without_the_pending_pairs(recipe, server):
    server.script = lambda received: "garbage" if received.number == 2 else None
    judge(recipe, limit=4)

    counts = judge(recipe, retry_failed=True).counts

    assert (counts["new_calls"], counts["pairs_judged"], counts["pairs_pending"]) == (1, 4, 6)


def test_a_finished_run_is_current_without_a_budget(recipe):
    judge(recipe)

    assert judge(changed(recipe, budget_usd=None)).seconds is None


@pytest.mark.parametrize("change", [{"model": "gpt-5.6-terra"}, {"effort": "high"}])
def test_another_teacher_is_asked_anew_and_the_first_is_not_forgotten(recipe, server, change):
    judge(recipe)

    assert judge(changed(recipe, **change)).counts["new_calls"] == 10
    assert judge(recipe).counts["new_calls"] == 0
    assert server.calls == 20


def test_a_new_prompt_or_order_is_asked_anew(recipe, server):
    judge(recipe)

    short = recipe_for(recipe.data_dir, server.url, sections={"prompt": {"templates": "short"}})
    assert judge(short).counts["new_calls"] == 10

    both = recipe_for(recipe.data_dir, server.url, sections={"pairs": {"both_orders": True}})
    counts = judge(paired(both, made_up_runs(steps=2))).counts
    assert (counts["pairs_judged"], counts["new_calls"]) == (20, 10)


def test_how_a_call_travels_is_no_part_of_its_key(recipe, server):
    judge(recipe)
    before = recipe.data.judgments.read_bytes()
    recipe.data.judgments.unlink()

    judge(changed(recipe, concurrency=1, api="chat", service_tier="default", cache=False))

    assert (server.calls, recipe.data.judgments.read_bytes()) == (10, before)


def test_pairs_with_equal_prompts_are_bought_once(tmp_path, server):
    step = Step(command="ls", candidates=["ls", "pwd"])
    runs = [Run(run_id=name, task_id=name, task="Same words.", steps=[step]) for name in "xy"]
    recipe = recipe_for(tmp_path, server.url, sections={"pairs": {"both_orders": True}})

    assert judge(paired(recipe, runs)).counts["pairs_judged"] == 4
    assert server.calls == 2


def test_a_pilot_is_spread_over_tasks_and_leaves_the_stage_open(tmp_path, server):
    recipe = paired(recipe_for(tmp_path, server.url), made_up_runs(tasks=4, steps=2))

    assert judge(recipe, limit=8).counts["pairs_pending"] == 32

    tasks = {pair.pair_id: pair.task_id for pair in read_jsonl(recipe.data.pairs, Pair)}
    assert list(Counter(tasks[label.pair_id] for label in judgments(recipe)).values()) == [2] * 4
    assert judge(recipe).counts["new_calls"] == 32


def test_a_teacher_that_only_talks_nonsense_is_stopped_early(tmp_path, server):
    server.script = lambda _: "garbage"
    recipe = paired(recipe_for(tmp_path, server.url, concurrency=4), made_up_runs(tasks=40))

    with pytest.raises(ModelError, match="replies are invalid"):
        judge(recipe)

    assert 20 <= server.calls == len(failures(recipe)) < 24


def test_a_run_of_nothing_but_failures_never_counts_as_done(recipe, server):
    server.script = lambda _: "garbage"

    for _ in range(2):
        with pytest.raises(ModelError, match="--retry-failed"):
            judge(recipe)

    assert server.calls == 10


def test_the_execution_teacher_needs_no_ledger_and_honours_a_limit(recipe, monkeypatch):
    def judge_by_execution(_, __, states):
        label = {"winner": "A", "score_a": 9, "score_b": 1, "reasoning": "A passes."}
        return [Judgment(pair_id=p.pair_id, **label) for state in states for p in state.pairs]

    teacher = SimpleNamespace(judge_by_execution=judge_by_execution)
    monkeypatch.setitem(sys.modules, "midharness.environments.embedded.teacher", teacher)
    recipe = changed(recipe, kind="execution", budget_usd=None)

    assert estimate_judging(recipe, limit=3).calls == 3
    assert judge(recipe, limit=3).counts["pairs_pending"] == 7
    first = judgments(recipe)
    assert judge(recipe, limit=3).counts["pairs_pending"] == 4
    assert set(first) < set(judgments(recipe)) and estimate_judging(recipe).calls == 4
    assert estimate_judging(changed(recipe, rollouts=5)).calls == 10
    assert judge(recipe).counts["pairs_judged"] == 10
    assert judge(recipe).seconds is None
    assert estimate_judging(recipe).calls == 0
    assert not recipe.data.ledger.exists()
