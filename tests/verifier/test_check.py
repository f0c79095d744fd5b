"""The start-up check's tolerance, for adapters of any strength and servers of any exactness."""

import asyncio

import pytest

from midharness.core.errors import ModelError
from midharness.llm.server import connected
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format
from midharness.store.manifests import Manifest, Probe
from midharness.verifier.check import check_served
from tests.support.model_server import ModelServer, completion, say, served_recipe

TOKENS = list("ABCD")


def logprobs(effect, off=0.0):
    """`effect` nats from the base, and `off` nats from that in an unrelated direction."""
    return [-20 + effect * a + off * b for a, b in [(1, 1), (1, -1), (-1, 1), (-1, -1)]]


def check(effect, base_off, adapter_off, *, leak=0.0, second_server=False):
    """Base calls get `leak` of the adapter's effect while they share a batch with it."""
    messages, batch, cache = [{"role": "user", "content": "?"}], [], {}
    recorded = {"base": logprobs(0), "adapted": logprobs(effect)}
    manifest = Manifest(
        base_model="base",
        variant="decision",
        prompt_format=load_prompt_format(Prompting()),
        corpus_sha256="",
        task_ids=[],
        settings={},
        adapter_sha256="",
        probes=[Probe(messages=messages, tokens=TOKENS, token_ids=range(4), **recorded)],
    )

    async def script(body):
        batch.append(body["model"])
        await asyncio.sleep(0.05 if leak else 0)
        values = logprobs(effect * leak * ("verifier" in batch), base_off)
        batch.remove(body["model"])
        values = logprobs(effect, adapter_off) if body["model"] == "verifier" else values
        values = cache.setdefault((body["model"], body.get("cache_salt")), values)
        return completion([say("A")], dict(zip(TOKENS, values, strict=True)))

    async def run():
        async with ModelServer(script).running() as server:
            endpoint = served_recipe(server.url).generator_spec().server
            async with (
                connected(endpoint, timeout=30, max_retries=0) as one,
                connected(endpoint, timeout=30, max_retries=0) as other,
            ):
                await check_served(manifest, one, other if second_server else one, "verifier")

    try:
        asyncio.run(run())
    except ModelError as error:
        return str(error)
    return "passes"


@pytest.mark.parametrize(
    ("effect", "base_off", "adapter_off", "outcome"),
    [
        (5, 0.09, 0.125, "passes"),  # In bfloat16.
        (0.6, 0.09, 0.125, "passes"),
        (5, 0.6, 0.9, "passes"),  # Quantised.
        (12, 1.5, 2, "passes"),
        (5, 0.04, 0.74, "an older adapter"),  # Another training run.
        (15, 0.1, 0.74, "an older adapter"),
        (0.6, 0.01, 0.2, "an older adapter"),
        (5, 0.9, 1.5, "an older adapter"),
        (1, 0.6, 0.6, "coarse quantisation"),
    ],
)
def test_the_tolerance_follows_the_effect_and_the_base(effect, base_off, adapter_off, outcome):
    assert outcome in check(effect, base_off, adapter_off)


def test_a_merged_model_may_be_less_exact_than_the_generator():
    assert check(0.6, 0, 0.2, second_server=True) == "passes"
    assert check(10, 0, 0.45, second_server=True) == "passes"
    assert "an older adapter" in check(10, 0, 0.74, second_server=True)


@pytest.mark.parametrize("leak", [0.1, 0.5, 1])
def test_room_for_quantisation_is_no_room_for_mixing(leak):
    assert "when their calls arrive together" in check(10, 0.5, 0.5, leak=leak)
