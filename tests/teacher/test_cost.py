"""Prices, the cache, the estimate and the budget."""

import json
import threading

import pytest
from openai import OpenAI
from pydantic import ValidationError

from midharness.core.errors import ModelError, RecipeError
from midharness.core.records import Run, Step
from midharness.recipe.teacher_settings import Teacher
from midharness.stages.judge import estimate_judging, judge
from midharness.teacher.buying import NotApproved
from midharness.teacher.prices import BilledTokens
from midharness.teacher.replies import read_reply
from tests.support.teacher_server import OPENAI_ONLY, Say, TeacherServer, verdict
from tests.support.teacher_setup import (
    changed,
    judgments,
    made_up_runs,
    paired,
    recipe_for,
    tariff_for,
)

ALL_PAIRS = {"pairs": {"scheme": "all"}}


def marked_prefixes(body):
    parts = [part for message in body["input"] for part in message["content"]]
    return [parts[: end + 1] for end, part in enumerate(parts) if "prompt_cache_breakpoint" in part]


@pytest.mark.parametrize(("tier", "usd"), [("default", 0.0405), ("flex", 0.02025)])
def test_cost_counts_cache_reads_writes_and_reasoning(tier, usd):
    usage = {
        "input_tokens": 10_000,
        "input_tokens_details": {"cached_tokens": 6_000, "cache_write_tokens": 2_000},
        "output_tokens": 500,
        "output_tokens_details": {"reasoning_tokens": 300},
    }
    reply = read_reply(200, json.dumps({"usage": usage, "service_tier": tier}))

    assert tariff_for(Teacher()).cost(reply.usage, reply.tier) == pytest.approx(usd)


def test_a_very_long_prompt_costs_extra():
    cost = tariff_for(Teacher()).cost(BilledTokens(input=300_000, output=1_000), "default")

    assert cost == pytest.approx(2 * 1.5 + 1.5 * 0.03)


def test_the_server_hits_only_at_a_finished_breakpoint_of_enough_tokens():
    def ask(shared, ending, mark=True):
        point = {"prompt_cache_breakpoint": {"mode": "explicit"}} if mark else {}
        content = [{"text": shared, **point}, {"text": ending}]
        body = {"model": "gpt-5.6-sol", "input": [{"role": "user", "content": content}]}
        options = {"prompt_cache_options": {"mode": "explicit"}} if mark else {}
        client.post("/responses", body=body | options, cast_to=object)

    with (
        TeacherServer(count_tokens=len) as server,
        OpenAI(base_url=server.url, api_key="x") as client,
    ):
        for shared, mark in [("s" * 500, True), ("u" * 1996, False), ("m" * 1996, True)]:
            ask(shared, "one", mark)
            ask(shared, "two", mark)
        together = threading.Barrier(2, timeout=10)
        server.script = lambda _: verdict("A", 2 + together.wait(), 1)
        twins = [threading.Thread(target=ask, args=["t" * 1996, ending]) for ending in "12"]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, twins))

    assert [(usage["read"], usage["written"]) for usage in server.usages] == [
        *[(0, 0)] * 2,
        *[(0, 2003)] * 2,
        *[(0, 2000), (2000, 0)],
        *[(0, 2000)] * 2,
    ]


def test_ten_pairs_of_a_state_write_it_once_and_read_it_nine_times(tmp_path, server):
    server.latency = 0.02
    judge(
        paired(recipe_for(tmp_path, server.url, sections=ALL_PAIRS), made_up_runs(task_chars=4000))
    )

    assert [usage["written"] > 0 for usage in server.usages] == [True] + [False] * 9
    assert all(usage["read"] == server.usages[0]["written"] > 2_000 for usage in server.usages[1:])
    assert len({json.dumps(marked_prefixes(r.body)[-1]) for r in server.requests}) == 1
    assert server.most_in_flight > 1


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_turn_writes_only_its_new_step(tmp_path, server, api):
    runs = made_up_runs(steps=6, task_chars=4_000, output_chars=1_000)

    judge(paired(recipe_for(tmp_path, server.url, api=api), runs))

    first, *later = [usage["written"] for usage in server.usages if usage["written"]]
    assert first > 2_000 and len(later) == 5 and max(later) < 560


def test_the_task_stays_cached_when_the_history_window_moves(tmp_path, server):
    recipe = recipe_for(tmp_path, server.url, sections={"prompt": {"history_chars": 3_000}})

    judge(paired(recipe, made_up_runs(steps=9, task_chars=4_000, output_chars=900)))

    assert any("steps are not shown" in received.text for received in server.requests)
    assert [usage["read"] > 2_000 for usage in server.usages] == [False] + [True] * 44


def test_a_shared_first_candidate_is_cached_and_the_prompts_are_unchanged(tmp_path):
    step = Step(command="ls", candidates=[f"echo {n}\n" + "x" * 3_000 for n in range(5)])
    runs, texts, bills = [Run(run_id="r", task_id="t", task="Do it.", steps=[step])], [], []
    for cache in True, False:
        with TeacherServer() as server:
            recipe = recipe_for(tmp_path / str(cache), server.url, sections=ALL_PAIRS, cache=cache)
            judge(paired(recipe, runs))
        texts.append(sorted(received.text for received in server.requests))
        bills.append(server.bill)

    # The state alone is too short to cache, so the saving is the candidates'.
    assert texts[0] == texts[1] and bills[0] < bills[1]


def test_a_prefix_that_nothing_shares_is_not_written(tmp_path, server):
    judge(paired(recipe_for(tmp_path, server.url), made_up_runs(candidates=2, task_chars=9_000)))

    assert server.tokens["written"] == 0 < server.tokens["input"]


def test_waiting_for_the_cache_leaves_no_slot_idle(tmp_path, server):
    server.latency = 0.15

    judge(paired(recipe_for(tmp_path, server.url, concurrency=8), made_up_runs(tasks=10)))

    assert server.most_in_flight == 8


def test_openai_models_get_flex_and_no_sampling_settings(tmp_path, server):
    judge(paired(recipe_for(tmp_path, server.url), made_up_runs()))

    body = server.requests[0].body
    assert not {"temperature", "top_p", "n"} & body.keys()
    assert (body["service_tier"], body["store"]) == ("flex", False)
    assert body["reasoning"] == {"effort": "medium"} and body["text"]["format"]["strict"]


def test_other_models_need_a_price_and_get_only_standard_fields(tmp_path, server):
    recipe = recipe_for(tmp_path, server.url, model="qwen", api="chat", budget_usd=None)
    with pytest.raises(RecipeError, match=r"teacher\.price"):
        judge(paired(recipe, made_up_runs()))

    assert judge(changed(recipe, price=0)).counts["pairs_judged"] == server.calls == 5

    body = server.requests[0].body
    assert body.keys() == {"model", "messages", "max_tokens", "response_format"}
    assert not OPENAI_ONLY & body.keys() and isinstance(body["messages"][1]["content"], str)


def test_extra_fields_cannot_get_around_the_budget():
    with pytest.raises(ValidationError, match="may not set n"):
        Teacher(extra_body={"n": 8})


def test_a_dry_run_is_free_and_a_pilot_corrects_its_estimate(tmp_path):
    with TeacherServer(output_tokens=2_000, count_tokens=lambda text: len(text) // 4) as server:
        runs = made_up_runs(tasks=4, steps=5, task_chars=6_000, output_chars=2_000)
        recipe = paired(recipe_for(tmp_path, server.url), runs)
        before = estimate_judging(recipe)
        assert (before.calls, server.calls, recipe.data.ledger.exists()) == (100, 0, False)
        assert "# Candidate B" in before.sample_prompt

        judge(recipe, limit=8)
        after, pilot_bill = estimate_judging(recipe), server.bill
        judge(recipe)

    assert (after.calls, after.measured_calls) == (92, 8)
    assert after.usd == pytest.approx(server.bill - pilot_bill, rel=0.03)
    assert before.usd < server.bill / 2


@pytest.mark.parametrize("confirm", [None, lambda _: False])
def test_nothing_is_bought_without_a_budget_or_a_yes(tmp_path, server, confirm):
    recipe = paired(recipe_for(tmp_path, server.url, budget_usd=None), made_up_runs())

    with pytest.raises(NotApproved, match=r"5 calls .* about \$0\.05"):
        judge(recipe, confirm=confirm)

    assert server.calls == 0 and not recipe.data.judgments.exists()
    assert judge(recipe, confirm=lambda estimate: estimate.calls == 5).counts["pairs_judged"] == 5


def test_a_yes_is_not_a_blank_cheque(tmp_path, server):
    server.output_tokens, shown = 4_000, []
    recipe = recipe_for(tmp_path, server.url, budget_usd=None, concurrency=2)

    with pytest.raises(ModelError, match="spending limit"):
        judge(paired(recipe, made_up_runs(tasks=8)), confirm=lambda e: not shown.append(e))

    assert shown[0].usd < server.bill <= shown[0].ceiling_usd


@pytest.mark.parametrize("api", ["responses", "chat", "batch"])
def test_the_budget_holds_over_runs_when_every_call_is_as_dear_as_can_be(tmp_path, api):
    with TeacherServer(
        lambda _: Say(verdict("A", 7, 3), tier="default"),
        output_tokens=4_096,
        count_tokens=lambda text: len(text.encode()),
    ) as server:
        step = Step(command="ls", candidates=["ls", "pwd", "date"])
        runs = [Run(run_id=n, task_id=n, task=n + "漢" * 9_000, steps=[step]) for n in "abcdefghij"]
        recipe = paired(recipe_for(tmp_path, server.url, api=api), runs)
        for budget in 0, 1, 1, 2:
            with pytest.raises(ModelError, match=r"teacher\.budget_usd"):
                judge(changed(recipe, budget_usd=budget))
            assert budget - 0.31 < server.bill <= budget
            assert len(judgments(recipe)) == server.calls

        assert judge(recipe).counts["spent_usd"] == pytest.approx(server.bill)
        assert server.calls == 30


@pytest.mark.parametrize("api", ["responses", "batch"])
def test_reservations_in_flight_delay_a_call_but_do_not_end_the_run(tmp_path, server, api):
    # Forty worst cases come to $5.60, or half that in batches; the calls cost about $0.40.
    recipe = recipe_for(tmp_path, server.url, api=api, budget_usd=0.6)

    assert judge(paired(recipe, made_up_runs(tasks=8))).counts["pairs_judged"] == 40
    assert server.most_in_flight <= 4


def test_a_reply_without_usage_is_charged_its_worst_case(tmp_path, server):
    server.script = lambda _: Say(verdict("A", 7, 3), with_usage=False)

    counts = judge(paired(recipe_for(tmp_path, server.url), made_up_runs())).counts

    assert (
        counts["pairs_judged"] == 5 and counts["assumed_usd"] == counts["spent_usd"] > server.bill
    )


def test_a_tier_of_unknown_price_halts(tmp_path, server):
    server.script = lambda _: Say(verdict("A", 7, 3), tier="priority")

    with pytest.raises(ModelError, match="priority tier"):
        judge(paired(recipe_for(tmp_path, server.url), made_up_runs()))

    assert server.calls == 1
