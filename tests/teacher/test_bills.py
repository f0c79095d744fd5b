"""Bills in other providers' forms, and replies that are no model's."""

import json
import random

import pytest
from pydantic import ValidationError

from midharness.core.errors import ModelError
from midharness.recipe.recipe import Recipe
from midharness.recipe.teacher_settings import Teacher
from midharness.stages.judge import judge
from midharness.teacher.ledger import read_ledger
from midharness.teacher.replies import read_reply
from tests.support.teacher_server import verdict
from tests.support.teacher_setup import (
    as_first_release,
    changed,
    made_up_runs,
    paired,
    recipe_for,
    tariff_for,
)

OTHER = {"model": "other", "api": "chat", "price": {"input": 4, "output": 10}}
CHAT = {"prompt_tokens": 1_000, "completion_tokens": 100}
RESPONSES = {"input_tokens": 1_000, "output_tokens": 100}


def completion(usage):
    return {"choices": [{"message": {"content": verdict("A", 7, 3)}}], "usage": usage}


@pytest.mark.parametrize(
    ("usage", "micro_usd"),
    [
        (CHAT | {"total_tokens": 3_100}, 25_000),
        (RESPONSES | {"total_tokens": 3_100}, 25_000),
        (RESPONSES | {"output_tokens_details": {"reasoning_tokens": 2_000}}, 25_000),
        (CHAT | {"completion_tokens_details": {"reasoning_tokens": 60}}, 5_000),
        (CHAT | {"prompt_tokens_details": {"cache_write_tokens": 800}}, 5_800),
        (CHAT | {"prompt_tokens_details": {"cache_creation_tokens": 800}}, 5_800),
        (CHAT | {"cache_creation_input_tokens": 800}, 5_800),
        (CHAT | {"cache_creation": {"ephemeral_5m_input_tokens": 800}}, 5_800),
        (CHAT | {"cache_creation_input_tokens": 2_000}, 15_000),
        (RESPONSES | {"cache_creation_input_tokens": 800}, 9_000),
    ],
)
def test_thinking_and_cache_writes_are_billed_in_any_spelling(usage, micro_usd):
    reply = read_reply(200, json.dumps(completion(usage)))

    assert tariff_for(Teacher(**OTHER)).cost(reply.usage, reply.tier) == pytest.approx(
        micro_usd / 1e6
    )


def test_a_long_lived_cache_costs_more_to_write():
    teacher = Teacher(**OTHER, extra_body={"prompt_cache_options": {"ttl": "12h"}})

    assert tariff_for(teacher).cache_write == 10


@pytest.mark.parametrize("by_gateway", [False, True])
def test_the_budget_holds_at_full_concurrency_when_the_cap_bounds_nothing(
    tmp_path, server, by_gateway
):
    rng, bills = random.Random(0), []

    def answer(*_):
        thinking = rng.randint(15_000, 30_000)
        bills.append(0.005 + thinking * 10e-6)
        extra = {"cost": bills[-1]} if by_gateway else {"total_tokens": 1_100 + thinking}
        return 200, completion(CHAT | extra), {}

    server.answer = answer
    recipe = paired(recipe_for(tmp_path, server.url, budget_usd=3, **OTHER), made_up_runs(tasks=10))
    for _ in range(2):
        with pytest.raises(ModelError, match=r"teacher\.budget_usd"):
            judge(recipe)

    assert 1 < sum(bills) <= 3
    assert read_ledger(recipe.data.ledger, None).spent_usd == pytest.approx(sum(bills))


def test_what_the_first_release_undercounted_counts_against_the_budget(tmp_path, server):
    usage = CHAT | {"total_tokens": 3_100, "cache_creation_input_tokens": 800}
    server.answer = lambda *_: (200, completion(usage), {})
    recipe = paired(recipe_for(tmp_path, server.url, **OTHER), made_up_runs())
    judge(recipe)
    as_first_release(recipe)
    lines = [json.loads(line) for line in recipe.data.ledger.read_text().splitlines()]
    for line in lines:
        line["usd"] = 0.005
        line.get("tariff", {})["cache_write"] = 4
    recipe.data.ledger.write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert read_ledger(recipe.data.ledger, None).spent_usd == pytest.approx(5 * 0.0258)


@pytest.mark.parametrize(
    "price",
    [
        False,
        True,
        "",
        "no",
        [],
        {},
        {"input": False, "output": 1},
        {"input": 1, "output": 1, "cache_write": False},
    ],
)
def test_only_a_number_is_a_price(price):
    for section in {"teacher": {"price": price}}, {"eval": {"review": {"price": price}}}:
        with pytest.raises(ValidationError, match="price"):
            Recipe(model="m", data_dir="d", checkpoint_dir="c", **section)


@pytest.mark.parametrize("api", ["responses", "batch"])
@pytest.mark.parametrize(
    "page",
    [
        b"<html>Sign in</html>",
        b"",
        {"status": "ok"},
        {"error": "Unexpected endpoint"},
        {"choices": []},
    ],
)
def test_what_is_no_models_reply_halts_at_once_and_costs_nothing(tmp_path, server, page, api):
    recipe = paired(recipe_for(tmp_path, server.url, concurrency=2, api=api), made_up_runs(tasks=4))
    asked = []
    server.answer = server.batch_api.handle = lambda *_: asked.append(1) or (200, page, {})

    with pytest.raises(ModelError, match=r"not a model's reply.*teacher\.base_url"):
        judge(recipe)

    del server.answer
    assert len(asked) <= 2
    assert judge(changed(recipe, api="chat")).counts["spent_usd"] == pytest.approx(server.bill)


def test_a_reply_that_was_cut_short_on_its_way_may_have_been_billed():
    assert read_reply(200, json.dumps(completion(CHAT))[:60]).from_a_model
