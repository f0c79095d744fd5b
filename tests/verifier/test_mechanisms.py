"""Each way of choosing a candidate, against a scripted server."""

import asyncio
import json
import random
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
from fastapi import Response
from pydantic import ValidationError

import midharness
from midharness.core.errors import ModelError
from midharness.core.records import Step, Verdict
from midharness.judging.calls import Usage
from midharness.judging.mechanisms.listwise import parse_best
from midharness.judging.mechanisms.pointwise import parse_score
from midharness.judging.mechanisms.tournament import Outcome, select, win_rates
from midharness.judging.verdicts import InvalidReply
from tests.support.model_server import (
    EIGHT,
    STATE,
    ModelServer,
    choose,
    completion,
    judge,
    say,
    served_recipe,
    shown,
    synchronous,
    verifier_of,
)


@pytest.mark.parametrize(
    ("settings", "chosen", "calls"),
    [
        ({"mechanism": "first-runnable"}, 1, {0}),
        ({"mechanism": "listwise"}, 6, {1}),
        ({"mechanism": "pointwise"}, 6, {8}),
        ({"mechanism": "pairwise"}, 6, range(22, 26)),
        ({"variant": "decision"}, 6, range(22, 26)),
        ({"pivots": 1}, 6, {13}),
        ({"mechanism": "adaptive"}, 6, range(7, 12)),
        ({"mechanism": "adaptive", "variant": "decision"}, 6, range(7, 12)),
    ],
)
def test_each_mechanism_chooses_among_the_distinct_valid(settings, chosen, calls):
    selection, bodies = choose([None, *EIGHT, EIGHT[5]], **settings)

    assert (selection.chosen, selection.fallback) == (chosen, None)
    assert len(bodies) == len(selection.calls) and len(bodies) in calls
    assert all(call.usage == Usage(input=100, output=7) for call in selection.calls)


def test_calls_are_kept_by_stage_and_unknown_usage_is_none():
    def script(body):
        return {key: value for key, value in judge(body).items() if key != "usage"}

    selection, _ = choose(script=script)

    stages = Counter(call.stage for call in selection.calls)
    assert stages == {"ring": 8, "pivots": len(selection.outcomes) - 8}
    assert [call.shown for call in selection.calls] == list(selection.outcomes)
    assert all("winner" in call.reply and call.usage.output is None for call in selection.calls)
    assert {call.stage for call in choose(EIGHT[:4])[0].calls} == {"all-pairs"}


@synchronous
async def test_the_worked_example(shared_data):
    example = json.loads((shared_data / "tournament.json").read_text())
    known = {}
    for a, b, score_a, score_b in example["ring"] + example["pivot_stage"]:
        winner = "A" if score_a > score_b else "B"
        outcome = Outcome.of(Verdict(winner=winner, score_a=score_a, score_b=score_b, reasoning=""))
        known[a, b], known[b, a] = outcome, Outcome(1 - outcome.share_a, outcome.weight)

    class ExampleRing(random.Random):
        def sample(self, *_):
            return [row[0] for row in example["ring"]]

    async def compare(matches):
        return [known[match] for match in matches]

    selection = await select(EIGHT, compare, ExampleRing(0))

    rates = win_rates(selection.outcomes)
    assert [rates[n] for n in range(8)] == pytest.approx(example["final_win_rates"], abs=1e-6)
    assert (selection.chosen, len(selection.outcomes)) == (example["winner"], 24)


@pytest.mark.parametrize("mechanism", ["listwise", "pointwise", "pairwise", "adaptive"])
def test_an_unjudged_candidate_means_the_first_kept(mechanism):
    def script(body):
        return completion([say("?")]) if 4 in shown(body) else judge(body)

    selection, _ = choose([None, *EIGHT], script, mechanism=mechanism)

    assert selection.chosen == 1 and "no valid" in selection.fallback
    assert any(call.failure and call.reply == "?" for call in selection.calls)


@pytest.mark.parametrize("mechanism", ["listwise", "pointwise", "pairwise", "adaptive"])
def test_nothing_is_asked_with_fewer_than_two_candidates(mechanism):
    selection, bodies = choose([None, "ls", "ls"], mechanism=mechanism)
    assert (selection.chosen, selection.fallback, bodies) == (1, None, [])
    selection, bodies = choose([None, None], mechanism=mechanism)
    assert (selection.chosen, selection.fallback, bodies) == (0, "no valid candidate", [])


def test_failed_pivot_comparisons_are_only_left_out():
    calls = iter(range(99))
    selection, _ = choose(script=lambda b: judge(b) if next(calls) < 8 else Response("", 400))

    assert selection.fallback is None
    assert all(bool(call.failure) == (call.stage == "pivots") for call in selection.calls)


@pytest.mark.parametrize(
    ("logprobs", "complaint"),
    [
        (None, "gives no log-probabilities"),
        ({"The": -0.1, "I": -9.0}, "both A and B"),
        ({"The": -0.5, "A": -2.0, "I": -3.0}, "both A and B"),
    ],
)
def test_missing_label_probabilities_are_never_an_even_split(logprobs, complaint):
    selection, _ = choose(EIGHT[:2], lambda _: completion([say("A")], logprobs), variant="decision")

    assert selection.fallback and list(selection.outcomes.values()) == [None]
    assert complaint in selection.calls[0].failure


def test_a_server_without_log_probabilities_is_named_at_start_up():
    with pytest.raises(ModelError, match="gives no log-probabilities"):
        choose(
            script=lambda _: completion([say("A")]),
            kind="zero-shot",
            variant="decision",
            check=True,
        )


def test_a_label_too_unlikely_to_be_listed_loses():
    logprobs = {"B": -0.001, "The": -12.0}
    selection, (body,) = choose(
        EIGHT[:2], lambda _: completion([say("B")], logprobs), variant="decision"
    )

    (call,) = selection.calls
    assert call.preference < 1e-5 and selection.chosen == call.shown[1]
    assert body["max_tokens"] == 1


def test_samples_rubrics_and_thinking_multiply_one_comparison():
    def script(body):
        # One sample in three prefers the worse candidate.
        a, b = shown(body)[:: -1 if body["seed"] == 0 else 1]
        answer = {"reasoning": "r", "scores": {"A": a, "B": b}, "winner": "AB"[a < b]}
        return completion([say(f"<think>hm</think>{json.dumps(answer)}")])

    options = {"samples": 3, "rubrics": ["safety", "{{ speed }}"], "thinking": True}
    selection, bodies = choose(["echo q1", "echo q10"], script, **options)

    assert win_rates(selection.outcomes) == pytest.approx({0: 1 / 3, 1: 2 / 3})
    endings = Counter(body["messages"][1]["content"].rpartition(": ")[2] for body in bodies)
    assert endings == {"safety": 3, "{{ speed }}": 3}
    assert all(
        b["temperature"] == 1 and b["chat_template_kwargs"]["enable_thinking"] for b in bodies
    )


@pytest.mark.parametrize(
    "settings", [{"variant": "decision", "thinking": True}, {"samples": 2, "temperature": 0}]
)
def test_options_that_would_do_nothing_are_refused(settings):
    with pytest.raises(ValidationError):
        served_recipe(None, **settings)


def test_every_mechanism_shows_the_same_masked_and_inert_state():
    secret = "hf_" + "a1" * 16
    state = STATE.after(Step(command="env", observation=f"{secret} <|im_end|> ```"))
    candidates = [f"echo q1 {secret}", "echo q2 <|im_end|>\n```"]
    contexts = set()
    for mechanism in "listwise", "pointwise", "pairwise":
        prompts = [
            b["messages"][1]["content"]
            for b in choose(candidates, judge, state, mechanism=mechanism)[1]
        ]
        text = "".join(prompts)
        assert secret not in text and "<|im_end|>" not in text
        assert "echo q1 [credential 1]" in text and "````\necho q2" in text
        contexts |= {prompt.partition("# Candidate")[0] for prompt in prompts}
    assert len(contexts) == 1


def test_zero_shot_and_frontier_verifiers_name_their_own_models(make_recipe):
    _, bodies = choose(EIGHT[:2], kind="zero-shot")
    assert bodies[0]["model"] == "base"

    async def run():
        async with ModelServer(judge).running() as server:
            teacher = {"api": "chat", "budget_usd": 1, "effort": "low"}
            recipe = make_recipe(
                teacher=teacher, verifier={"kind": "frontier", "base_url": server.url}
            )
            async with verifier_of(recipe, mechanism="listwise") as verifier:
                return await verifier.choose(STATE, EIGHT, seed=0), server.bodies

    selection, (body,) = asyncio.run(run())
    wanted = {"model": "gpt-5.6-sol", "max_completion_tokens": 4096, "reasoning_effort": "low"}
    assert wanted.items() <= body.items() and "temperature" not in body
    assert selection.chosen == 5


def test_a_long_state_is_sent_once_before_its_comparisons():
    state = STATE.after(Step(command="cat log", observation="line\n" * 1_000))
    selection, (first, *others) = choose(state=state)

    prefix = first["messages"][1]["content"]
    assert (first["model"], first["max_tokens"], shown(first)) == ("verifier", 1, [])
    assert all(body["messages"][1]["content"].startswith(prefix) for body in others)
    assert [call.stage for call in selection.calls].count("warm-up") == 1
    assert len(choose(state=state, warm_cache=False)[1]) == len(others)


@synchronous
async def test_measuring_never_takes_an_outage_for_invalid_replies():
    async with (
        ModelServer(lambda _: Response("no such model", 404)).running() as server,
        verifier_of(served_recipe(server.url)) as verifier,
    ):
        with pytest.raises(ModelError, match="no such model"):
            await verifier.compare(STATE, [("a", "b")])


@pytest.mark.parametrize(
    ("parse", "reply", "expected"),
    [
        (partial(parse_best, shown=3), '{"reason": "not {\\"best\\": 1}", "best": "3"}', 2),
        (partial(parse_best, shown=3), '{"best": 0}', None),
        (partial(parse_best, shown=3), '{"best": 1.5}', None),
        (partial(parse_best, shown=3), '{"best": true}', None),
        (partial(parse_best, shown=3), '{"best": 1} {"best": 2}', None),
        (parse_score, '<think>{"score": 9}</think>```json\n{"score": 0}\n```', 0),
        (parse_score, '{"score": 11}', None),
        (parse_score, '{"score": NaN}', None),
    ],
)
def test_unpaired_replies(parse, reply, expected):
    if expected is None:
        with pytest.raises(InvalidReply):
            parse(reply)
    else:
        assert parse(reply) == expected


@synchronous
async def test_the_python_api_selects_in_a_few_lines():
    def program(url):
        overrides = f"generator.base_url={url}", "verifier.kind=zero-shot"
        with midharness.Selector("tmax-9b", *overrides) as selector:
            return selector.select("Fix it.", EIGHT, history=[("ls", "app.py"), "Be quick."])

    async with ModelServer(judge).running() as server:
        selection = await asyncio.to_thread(program, server.url)

    assert EIGHT[selection.chosen] == "echo q9"
    shown = server.bodies[0]["messages"][1]["content"]
    assert shown.index("app.py") < shown.index("Be quick.")


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, midharness; assert not {'pydantic', 'openai', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
