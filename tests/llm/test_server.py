"""What is asked of a server that has vLLM's extensions, and of one that lacks them."""

import asyncio
import math
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Response

from midharness.core.records import Step
from midharness.llm.model import PromptRefused, PromptTooLong, Request
from midharness.llm.server import connected
from midharness.serve.server import listen, serving
from midharness.stages.importing import import_runs
from midharness.stages.resample import resample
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
from tests.support.sampling_server import sampling_server
from tests.support.trajectories import trial, vanillux

server = pytest.fixture(sampling_server)

LONG_STATE = STATE.after(Step(command="cat log", observation="line\n" * 1_000))
TOO_LONG = "The input (70123 tokens) is longer than the model's context length (65536 tokens)."
FLAGGED = "Your prompt was flagged as potentially violating our usage policy."
IDS = {"Yes": 7, "No": 9}


@pytest.mark.parametrize("words", [TOO_LONG, FLAGGED])
def test_a_rejected_prompt_does_not_stop_resampling(make_recipe, server, tmp_path, words):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    recipe = make_recipe(generator={"base_url": url, "n": 2})
    for task in "ab":
        trial(tmp_path / f"job/{task}__1", vanillux([f"cat {task}.txt", "ls"], task=task))
    import_runs(recipe, [tmp_path / "job"])
    server.refuse = lambda body: "cat a.txt" in str(body["messages"]) and words

    assert resample(recipe).counts["states_resampled"] == 3


@pytest.mark.parametrize(("words", "kind"), [(TOO_LONG, PromptTooLong), (FLAGGED, PromptRefused)])
@synchronous
async def test_a_rejection_keeps_its_cause(server, words, kind):
    server.refuse = lambda body: words
    endpoint = served_recipe(f"http://127.0.0.1:{server.server_port}/v1").generator_spec().server
    async with connected(endpoint, timeout=30, max_retries=0) as model:
        with pytest.raises(PromptTooLong) as caught:
            await model.sample(Request(messages=[say("Hello.")]))
    assert caught.type is kind


@pytest.mark.parametrize("variant", ["decision", "score"])
def test_the_warm_up_alone_is_left_open(variant):
    _, (first, *others) = choose(state=LONG_STATE, variant=variant)

    assert (first["continue_final_message"], first["add_generation_prompt"]) == (True, False)
    assert others and not any("continue_final_message" in body for body in others)


def test_a_long_candidate_is_sent_once_before_the_comparisons_that_show_it_first():
    def script(body):
        return completion([say("A")]) if "continue_final_message" in body else judge(body)

    long = "echo q9 " + "and more " * 200
    selection, (_, opening, *others) = choose(
        [*EIGHT[:5], long, *EIGHT[6:]], script, LONG_STATE, variant="decision"
    )

    text = opening["messages"][-1]["content"]
    continued = [body["messages"][-1]["content"].startswith(text) for body in others]
    assert long in text and opening["continue_final_message"]
    assert continued == [shown(body)[0] == 9 for body in others] and sum(continued) > 1
    assert [call.round for call in selection.calls if call.stage == "warm-up"] == [0, 1]
    assert selection.chosen == 5


@synchronous
async def test_a_server_that_refuses_an_open_end_is_warmed_without_one_from_then_on():
    def script(body):
        return Response("No assistant.", 400) if "continue_final_message" in body else judge(body)

    async with (
        ModelServer(script).running() as upstream,
        verifier_of(served_recipe(upstream.url)) as verifier,
    ):
        selections = [await verifier.choose(LONG_STATE, EIGHT, seed) for seed in (0, 1)]

    assert not any(call.failure for selection in selections for call in selection.calls)
    warm_ups = [body for body in upstream.bodies if not shown(body)]
    assert ["continue_final_message" in body for body in warm_ups] == [True, False, False]


class TokenizingServer(ModelServer):
    @asynccontextmanager
    async def running(self):
        app = FastAPI()
        app.add_route("/v1/chat/completions", self._answer, ["POST"])

        @app.post("/tokenize")
        def tokenize(body: dict):
            return {"tokens": [1] * body.get("add_special_tokens", True) + [IDS[body["prompt"]]]}

        with listen("127.0.0.1", 0) as listener:
            async with serving(app, listener) as root:
                self.url = f"{root}/v1"
                yield self


def scored(script):
    """By a zero-shot scorer, on a server that has /tokenize."""

    async def run():
        upstream = TokenizingServer(script)
        async with (
            upstream.running(),
            verifier_of(served_recipe(upstream.url, kind="zero-shot", variant="score")) as scorer,
        ):
            return await scorer.choose(STATE, EIGHT, seed=0), upstream.bodies

    return asyncio.run(run())


def by_id(body, labels=("Yes", "No"), lower_by=0):
    values = {"Yes": shown(body)[0] - 11.0, "No": -1.0}
    assert body["logprob_token_ids"] == [7, 9] and body["return_tokens_as_token_ids"]
    found = {f"token_id:{IDS[label]}": values[label] - lower_by for label in labels}
    return completion([say("Hm")], {"token_id:70": -0.5, **found})


@pytest.mark.parametrize("script", [by_id, judge])
def test_labels_are_asked_for_by_id_whether_or_not_the_server_heeds_it(script):
    selection, bodies = scored(script)

    assert all(body["logprob_token_ids"] == [7, 9] for body in bodies)
    assert (selection.chosen, selection.fallback) == (5, None)
    assert max(call.preference for call in selection.calls) == pytest.approx(1 / (1 + math.e))


@pytest.mark.parametrize("fault", [{"labels": ["No"]}, {"lower_by": 20}])
def test_a_missing_label_or_a_model_about_to_say_neither_is_a_failure(fault):
    selection, _ = scored(lambda body: by_id(body, **fault))

    assert selection.fallback and all("both Yes and No" in call.failure for call in selection.calls)


def test_without_tokenize_no_ids_are_sent():
    selection, bodies = choose(kind="zero-shot", variant="score")

    assert selection.chosen == 5 and not any("logprob_token_ids" in body for body in bodies)
