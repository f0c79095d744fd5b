"""Each provider, through its real SDK, against a server that bills by its rules."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from genai_prices.data import providers as price_table
from pydantic import ValidationError

from midharness.cli.judge import describe
from midharness.core.errors import ModelError, RecipeError
from midharness.core.records import Run, Step
from midharness.judging.prompts import Prompt
from midharness.judging.verdicts import VERDICT_SCHEMA
from midharness.llm.model import Request
from midharness.recipe.providers import PROVIDERS
from midharness.recipe.teacher_settings import Teacher
from midharness.stages.judge import estimate_judging, judge
from midharness.teacher.calls import PaidCall, Question
from midharness.teacher.frontier import open_frontier
from midharness.teacher.prices import BilledTokens, listed_price
from midharness.teacher.providers import abilities_of
from midharness.teacher.requests import Requests, describe_teacher
from tests.support.teacher_providers import TEACHERS, Anthropic
from tests.support.teacher_server import Say
from tests.support.teacher_setup import (
    changed,
    failures,
    made_up_runs,
    paired,
    recipe_for,
    tariff_for,
)

CLAUDE = {"model": "claude-opus-5-6", "provider": "anthropic"}
AZURE = "https://mine.openai.azure.com/openai/v1"
OWN = "http://127.0.0.1:8000/v1"
OTHER = "http://gateway.invalid/v1"


@pytest.mark.parametrize("model", TEACHERS)
def test_the_budget_holds_the_record_is_the_bill_and_the_cache_is_read(
    tmp_path, monkeypatch, model
):
    monkeypatch.setenv("TEACHER_KEY", "the-teachers-key")
    kind, settings = TEACHERS[model]
    with kind(latency=0.01) as server:
        runs = made_up_runs(tasks=2, steps=2, task_chars=9_000)
        recipe = paired(recipe_for(tmp_path, server.url, model=model, **settings), runs)
        counts = judge(recipe).counts
        bill, usages = server.bill, list(server.usages)
        assert (counts["pairs_judged"], counts["spent_usd"]) == (20, pytest.approx(bill))
        # Only the first call of each run finds its task cold.
        assert sum(usage["read"] < 3_000 for usage in usages) == 2
        assert {received.api_key for received in server.requests} == {"the-teachers-key"}

        paired(recipe, made_up_runs(tasks=10, steps=2, task_chars=9_000))
        with pytest.raises(ModelError, match=r"teacher\.budget_usd"):
            judge(changed(recipe, budget_usd=4 * bill))
        assert bill < server.bill <= 4 * bill


@pytest.mark.parametrize(
    ("settings", "provider", "key"),
    [
        ({}, "openai", "OPENAI_API_KEY"),
        ({"model": "claude-opus-5"}, "anthropic", "ANTHROPIC_API_KEY"),
        ({"model": "gemini-3.1-pro-preview"}, "gemini", "GEMINI_API_KEY"),
        ({"model": "deepseek-v4-pro"}, "deepseek", "DEEPSEEK_API_KEY"),
        ({"model": "grok-4.7"}, "xai", "XAI_API_KEY"),
        ({"provider": "openrouter"}, "openrouter", "OPENROUTER_API_KEY"),
        ({"base_url": AZURE}, "azure", "AZURE_OPENAI_API_KEY"),
        ({"base_url": OWN}, "openai", "OPENAI_API_KEY"),
        ({"base_url": f"{OTHER}?api-version=1"}, "azure", None),
        ({"base_url": OTHER}, "openai", None),
        ({"base_url": OTHER, **CLAUDE}, "anthropic", None),
        ({"base_url": OTHER, "model": "claude-opus-5"}, "gateway", None),
        ({"base_url": OTHER, "model": "openai/gpt-5.6-sol"}, "gateway", None),
        ({"base_url": OTHER, "model": "openai/gpt-oss-120b"}, "compatible", None),
        ({"base_url": OTHER, "model": "deepseek-ai/DeepSeek-V3"}, "compatible", None),
        ({"base_url": "https://api.openai.com.example/v1"}, "openai", None),
        ({"base_url": "http://api.x.ai/v1", "model": "grok-4.7"}, "xai", None),
    ],
)
def test_the_provider_is_recognised_and_its_key_is_for_its_own_address(settings, provider, key):
    teacher = Teacher(**settings)

    assert (teacher.provider_name, teacher.api_key_env) == (provider, key)
    assert Teacher(**teacher.model_dump()) == teacher


def test_no_credential_of_the_environment_reaches_another_address(tmp_path, monkeypatch):
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN":
        monkeypatch.setenv(name, "not-for-this-server")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Key: not-for-this-server")
    for model in "gpt-5.6-sol", "claude-opus-5":
        (kind, settings), seen = TEACHERS[model], []
        with kind() as server:
            server.key_in = lambda _, headers, seen=seen: seen.append(str(headers)) or ""
            settings = {"model": model, "api_key_env": "UNSET_KEY", **settings}
            judge(paired(recipe_for(tmp_path / model, server.url, **settings), made_up_runs()))

        assert len(seen) == 5 and "not-for-this-server" not in "".join(seen)


def test_the_address_in_the_environment_keeps_its_key_and_any_model(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", OWN)
    teacher = Teacher(model="claude-opus-5")

    assert (teacher.address, teacher.api_key_env) == (OWN, "OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ("gpt-5.6", "818cbed1f93d66a1280b2381"),
        ("openai/gpt-5.6-sol", "c4d2f3b3bbbd301e48aaa597"),
        ("gpt-6.1-sol", "d35f1cb4dec56e1c66be25cd"),
        ("gpt-5.6-terra-2026-07-09", "2614c52c37cf5c14002c24f8"),
    ],
)
def test_a_new_default_effort_leaves_the_first_releases_keys_alone(model, key):
    requests = Requests(Teacher(model=model, base_url=OWN), "pairwise", VERDICT_SCHEMA)

    assert requests.key(Prompt("Judge.", ("Task. ", "Step. "), "A or B?")) == key
    assert requests.effort == "medium"


def test_a_recipe_with_a_temperature_gets_no_effort_that_would_refuse_it():
    assert Requests(Teacher(model="gpt-5.6", temperature=0), "pairwise", {}).effort is None


def test_impossible_settings_stop_before_any_call():
    with pytest.raises(ValidationError, match="no single address"):
        Teacher(provider="azure")
    with pytest.raises(RecipeError, match=r"teacher\.api is batch"):
        describe_teacher(Teacher(**CLAUDE, api="batch"))
    for unpriced in (
        {"model": "gpt-9-sol"},
        {"model": "judge-eu", "base_url": AZURE},
        {"model": "openai/gpt-oss-120b", "base_url": OWN},
        {**CLAUDE, "extra_body": {"speed": "fast"}},
    ):
        with pytest.raises(RecipeError, match=r"teacher\.price"):
            describe_teacher(Teacher(**unpriced))


def test_flex_is_asked_only_of_models_that_the_price_table_has_at_half():
    now, (openai,) = datetime.now(UTC), (p for p in price_table if p.id == "openai")
    with_flex = [model for model in openai.models if abilities_of("openai", model.id).flex]

    assert len(with_flex) > 5
    for model in with_flex:
        usual, flex = (model.get_prices(now, {"service_tier": t}) for t in ("default", "flex"))
        usual, flex = (getattr(p.output_mtok, "base", p.output_mtok) for p in (usual, flex))
        assert flex == usual / 2, model.id


def test_prices_follow_the_name_the_recipe_and_the_length_of_the_prompt():
    assert listed_price("openai/gpt-5.6-sol") == listed_price("gpt-5.6") is not None
    assert tariff_for(Teacher(price={"input": 1, "output": 2})).output == 2
    assert tariff_for(Teacher(extra_body={"cache": {"ttl": "12h"}})).cache_write == 12.5
    long = BilledTokens(input=250_000, output=1_000)
    assert tariff_for(Teacher(model="grok-4.7")).cost(long, "default") == pytest.approx(1.012)


def test_every_provider_in_the_table_describes_itself_and_a_dry_run_shows_it(tmp_path):
    for name, provider in PROVIDERS.items():
        assert provider.title in describe_teacher(Teacher(provider=name, base_url=OWN))

    shown = describe(estimate_judging(paired(recipe_for(tmp_path, OWN), made_up_runs())))

    assert "OpenAI" in shown and "the flex tier at half price, and cache breakpoints" in shown


def test_anthropic_gets_the_schema_and_its_refusals_and_cuts_fail_their_pairs(tmp_path):
    replies = {2: Say("No.", refusal=True), 3: Say("{", cut_off=True)}
    step = Step(command="ls", candidates=["ls", "pwd", "date", "id"])
    with Anthropic(lambda received: replies.get(received.number)) as server:
        recipe = recipe_for(tmp_path, server.url, effort="low", **CLAUDE)
        judge(paired(recipe, [Run(run_id="r", task_id="t", task="Do it.", steps=[step])]))

    assert sorted(f.cause for f in failures(recipe)) == ["max_output_tokens", "refusal"]
    assert server.requests[0].body["output_config"] == {
        "effort": "low",
        "format": {"type": "json_schema", "schema": VERDICT_SCHEMA},
    }


def test_a_blank_part_joins_its_neighbour():
    blocks = ("Judge.", "\n", "Task.", " ", "A or B?", "\n")
    call = PaidCall(Question("", "", Prompt("", (), "")), blocks, (2, 3), "run")

    parts = Requests(Teacher(**CLAUDE), "pairwise", {}).body(call)["messages"][0]["content"]

    assert "".join(part["text"] for part in parts) == "".join(blocks[1:])
    assert all(part["text"].strip() for part in parts) and "cache_control" in json.dumps(parts)


def test_a_frontier_verifier_may_be_anthropics(tmp_path):
    messages = [{"role": "system", "content": "Judge."}, {"role": "user", "content": "A or B?"}]

    async def decide(recipe):
        async with open_frontier(recipe.teacher, recipe.data.ledger) as model:
            return await model.decide(Request(messages=messages, temperature=1, max_tokens=900))

    with Anthropic(lambda _: "A") as server:
        assert asyncio.run(decide(recipe_for(tmp_path, server.url, **CLAUDE)))[0] == 1
