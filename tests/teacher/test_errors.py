"""Rate limits, outages, and errors that must stop a run."""

import json
import time

import pytest

from midharness.core.errors import ModelError
from midharness.recipe.teacher_settings import Teacher
from midharness.stages.judge import estimate_judging, judge
from midharness.teacher import live
from midharness.teacher.replies import Fatal, Transient, read_reply
from tests.support.teacher_server import Error, Say, TeacherServer, verdict
from tests.support.teacher_setup import (
    as_first_release,
    changed,
    failures,
    judgments,
    made_up_runs,
    paired,
    recipe_for,
)


@pytest.fixture
def recipe(tmp_path, server):
    """Ten pairs, sent one at a time."""
    return paired(recipe_for(tmp_path, server.url, concurrency=1), made_up_runs(tasks=2))


@pytest.fixture
def pauses(monkeypatch):
    """A fake clock: its time is the sum of these."""
    seconds = []

    async def pause(duration, _):
        seconds.append(duration)

    monkeypatch.setattr(live, "pause", pause)
    return seconds


@pytest.mark.parametrize(
    ("error", "named"),
    [
        (Error(429, "credit_balance_exhausted"), "credit_balance_exhausted"),
        (Error(429, "insufficient_quota"), "insufficient_quota"),
        (Error(400, message="Your credit balance is too low to access the API."), "Add credit"),
        (Error(400, message="API key expired. Please renew the API key."), "api_key_env"),
        (Error(401, "invalid_api_key"), "api_key_env"),
        (Error(404, "model_not_found"), r"teacher\.model"),
        (Error(400, "unsupported_value", param="service_tier"), "service_tier"),
    ],
)
def test_a_fatal_error_is_never_retried_and_keeps_the_labels_so_far(recipe, server, error, named):
    server.script = lambda received: error if received.number >= 4 else None

    with pytest.raises(ModelError, match=named):
        judge(recipe)

    assert (server.calls, len(judgments(recipe)), failures(recipe)) == (4, 3, [])
    server.script = lambda _: None
    assert judge(recipe).counts["new_calls"] == 7


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("is_old", [False, True])
def test_a_run_that_drew_cyber_policy_is_never_sent_there_again(recipe, server, status, is_old):
    server.script = lambda r: Error(status, "cyber_policy") if r.number == 4 else None
    with pytest.raises(ModelError, match=r"run run0.*cyber_policy"):
        judge(recipe)
    if is_old:
        as_first_release(recipe)

    counts = judge(recipe).counts
    judge(recipe, retry_failed=True)
    judge(changed(recipe, effort="high"))

    assert (counts["pairs_judged"], counts["failed_cyber_policy"]) == (8, 2)
    assert ["Task 1" in received.text for received in server.requests[4:]] == [True] * 10
    with TeacherServer() as other:
        elsewhere = changed(recipe, base_url=other.url, other_answers="keep")
        assert judge(elsewhere).counts["pairs_judged"] == 10


def test_a_bad_request_in_unknown_words_fails_its_pair_once_others_were_answered(recipe, server):
    server.script = lambda _: Error(400, message="Eingabe zu lang")
    with pytest.raises(ModelError, match="Eingabe zu lang"):
        judge(recipe)
    assert (server.calls, failures(recipe)) == (1, [])

    server.script = lambda r: Error(400, message="Eingabe zu lang") if "Task 1" in r.text else None
    counts = judge(recipe).counts

    assert (counts["pairs_judged"], counts["failed_prompt_rejected"]) == (5, 5)
    assert estimate_judging(recipe).calls == 0


def test_a_server_that_turns_to_rejecting_everything_halts(tmp_path, server):
    server.script = lambda r: Error(400, message="Nein") if r.number > 1 else None

    with pytest.raises(ModelError, match="100 prompts in a row"):
        judge(paired(recipe_for(tmp_path, server.url, concurrency=1), made_up_runs(tasks=30)))

    assert server.calls == 101


def test_a_rejected_parameter_is_named(recipe, server):
    with pytest.raises(ModelError, match="Unsupported parameter: 'temperature'"):
        judge(changed(recipe, temperature=0.2))

    assert server.calls == 1


def test_a_halt_keeps_the_replies_in_flight(tmp_path, server):
    server.latency = 0.2
    server.script = lambda r: Error(429, "credit_balance_exhausted") if r.number == 4 else None
    recipe = paired(recipe_for(tmp_path, server.url, concurrency=4), made_up_runs(tasks=8))

    with pytest.raises(ModelError):
        judge(recipe)

    assert (server.calls, len(judgments(recipe))) == (4, 3)


@pytest.mark.parametrize("error", [Error(429, "rate_limit_exceeded"), Error(503)])
def test_a_minute_of_throttling_loses_no_pair_and_no_money(recipe, server, pauses, error):
    server.script = lambda _: error if sum(pauses) < 60 else None

    counts = judge(recipe).counts

    assert counts["pairs_judged"] == 10 and server.calls < 20
    assert counts["spent_usd"] == pytest.approx(server.bill)
    assert {received.body["service_tier"] for received in server.requests} == {"flex"}


@pytest.mark.parametrize("header", [{"Retry-After": "45"}, {"Retry-After-Ms": "45000"}])
def test_retry_after_is_obeyed(recipe, server, pauses, header):
    server.script = lambda received: Error(429, headers=header) if received.number == 1 else None

    judge(recipe)

    assert pauses == [pytest.approx(45.5, abs=0.5)]


def test_a_stated_rate_limit_spaces_the_calls(recipe):
    started = time.monotonic()

    judge(changed(recipe, requests_per_minute=1_200, concurrency=8))

    assert time.monotonic() - started >= 9 * 0.05


def test_a_long_outage_halts_and_leaves_its_pairs_pending(recipe, server, pauses):
    server.script = lambda received: Error(500) if received.number > 2 else None

    with pytest.raises(ModelError, match="gives no answers"):
        judge(recipe)

    assert (len(judgments(recipe)), failures(recipe)) == (2, []) and sum(pauses) >= 900
    server.script = lambda _: None
    assert judge(recipe).counts["pairs_judged"] == 10


def test_a_server_that_is_not_there_is_reported_soon_and_costs_nothing(recipe, server, pauses):
    with TeacherServer() as gone:
        pass

    with pytest.raises(ModelError, match=r"teacher\.base_url"):
        judge(changed(recipe, base_url=gone.url))

    assert sum(pauses) < 15
    assert judge(recipe).counts["spent_usd"] == pytest.approx(server.bill)


@pytest.mark.parametrize("url", ["", "127.0.0.1:8000/v1", "http://127.0.0.1:port/v1"])
def test_a_malformed_address_is_refused_with_the_recipe(url):
    with pytest.raises(ValueError, match="must be an address"):
        Teacher(base_url=url)


def test_lost_replies_count_as_spent_and_are_retried_only_twice(recipe, server, pauses):
    lost = Say(verdict("A", 7, 3), dropped=True)
    server.script = lambda received: lost if received.text == server.requests[0].text else None

    with pytest.raises(ModelError, match="1 pairs got no reply"):
        judge(recipe)

    assert (server.calls, len(judgments(recipe)), failures(recipe)) == (12, 9, [])
    server.script = lambda _: None
    counts = judge(recipe).counts
    assert counts["spent_usd"] > server.bill and counts["assumed_usd"] > 3 * 4_096 * 30e-6


def test_a_timeout_is_retried_and_counts_as_spent(recipe, server, pauses):
    server.script = lambda received: time.sleep(1.5 * (received.number == 1))

    counts = judge(changed(recipe, timeout_seconds=0.5)).counts

    assert counts["pairs_judged"] == 10 and counts["assumed_usd"] > 0


@pytest.mark.parametrize("body", ["<html>", "[]", "{}", '{"choices": []}', '{"status": "queued"}'])
def test_something_that_is_no_reply_leaves_the_question_open(body):
    assert isinstance(read_reply(200, body).meaning, Transient)


def test_a_policy_error_inside_a_successful_response_is_fatal():
    body = json.dumps({"status": "failed", "error": {"code": "cyber_policy", "message": "No."}})

    assert isinstance(read_reply(200, body).meaning, Fatal)
