"""A frontier verifier pays from the teacher's ledger, within its budget and its halts."""

import asyncio

import pytest

from midharness.core.errors import ModelError, RecipeError
from midharness.llm.model import PromptTooLong, Request
from midharness.stages.judge import judge
from midharness.teacher.frontier import open_frontier
from midharness.teacher.ledger import read_ledger
from tests.support.teacher_server import Error, Say
from tests.support.teacher_setup import changed, made_up_runs, paired, recipe_for

ASK = Request(messages=[{"role": "user", "content": "A or B?"}], temperature=1, max_tokens=900)


@pytest.fixture
def recipe(tmp_path, server):
    return recipe_for(tmp_path, server.url)


def using(recipe, use):
    async def run():
        async with open_frontier(recipe.teacher, recipe.data.ledger) as model:
            return await use(model)

    return asyncio.run(run())


async def in_turn(model, count):
    return [
        (await asyncio.gather(model.sample(ASK), return_exceptions=True))[0] for _ in range(count)
    ]


def test_it_takes_the_teachers_settings_and_each_sample_is_a_call(recipe, server):
    server.script = lambda received: f"answer {received.number}"
    recipe = changed(recipe, api="batch", effort="high", extra_body={"user": "me"})

    samples = using(recipe, lambda model: model.sample(ASK.model_copy(update={"n": 3})))

    assert len({sample.message["content"] for sample in samples}) == 3
    body = server.requests[0].body
    assert (body["input"], body["max_output_tokens"]) == (list(ASK.messages), 900)
    assert (body["service_tier"], body["reasoning"], body["user"]) == (
        "default",
        {"effort": "high"},
        "me",
    )
    assert not {"temperature", "text"} & body.keys()
    ledger = read_ledger(recipe.data.ledger, str)
    assert not any(source.outcomes for source in ledger.sources.values())
    server.script = lambda _: None
    counts = judge(paired(recipe, made_up_runs())).counts
    assert (counts["new_calls"], counts["spent_usd"]) == (5, pytest.approx(server.bill))


def test_a_paid_verifier_needs_a_budget_and_keeps_to_it(recipe, server):
    with pytest.raises(RecipeError, match=r"teacher\.budget_usd"):
        using(changed(recipe, budget_usd=None), lambda model: model.sample(ASK))

    found = using(
        changed(recipe, budget_usd=0.2),
        lambda model: asyncio.gather(
            *(model.sample(ASK) for _ in range(40)), return_exceptions=True
        ),
    )

    assert 0.15 < server.bill <= 0.2
    assert sum("teacher.budget_usd" in str(each) for each in found) == 40 - server.calls


def test_nothing_is_sent_after_cyber_policy(recipe, server):
    server.script = lambda _: Error(400, "cyber_policy")

    errors = using(recipe, lambda model: in_turn(model, 3))

    assert all(isinstance(e, ModelError) and "cyber_policy" in str(e) for e in errors)
    assert server.calls == 1


def test_a_bad_reply_or_an_outage_fails_only_its_own_call(recipe, server):
    replies = [
        Error(400, "context_length_exceeded"),
        Say("long", cut_off=True),
        *[Error(503)] * 4,
        "B",
    ]
    server.script = lambda received: replies[received.number - 1]

    async def use(model):
        return await in_turn(model, 6), await model.decide(ASK)

    (too_long, (cut,), *outage), (preference, _) = using(changed(recipe, retry_seconds=0), use)

    assert isinstance(too_long, PromptTooLong) and not cut.finished and preference == 0
    assert all(isinstance(error, ModelError) for error in outage)


def test_a_caller_that_gives_up_sends_no_more_and_its_bill_is_recorded(recipe, server):
    server.latency = 0.2

    async def use(model):
        asking = asyncio.create_task(model.sample(ASK.model_copy(update={"n": 5})))
        while not server.calls:
            await asyncio.sleep(0.005)
        asking.cancel()
        await asyncio.sleep(0.3)

    using(changed(recipe, concurrency=1), use)

    ledger = read_ledger(recipe.data.ledger, None)
    assert (server.calls, ledger.open, ledger.spent_usd) == (1, {}, pytest.approx(server.bill))
