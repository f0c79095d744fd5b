"""Real vLLM, started by an export's own serve.sh. MIDHARNESS_TEST_VLLM=1 turns this on.

`vllm` must be on the PATH. BENCHMARK_RUNS may name a runs.jsonl with 8 candidates a step.
"""

import asyncio
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoTokenizer

from midharness.core.records import Run
from midharness.recipe.recipe import Recipe
from midharness.serve.server import listen
from midharness.store.files import read_jsonl
from tests.support.model_server import EIGHT, STATE, verifier_of
from tests.support.models import SMOL, qwen_config, qwen_tokenizer, random_model
from tests.support.random_exports import with_random_exports

pytestmark = pytest.mark.skipif(
    not os.environ.get("MIDHARNESS_TEST_VLLM"), reason="MIDHARNESS_TEST_VLLM is not set"
)

STATES = 8
START_SECONDS = 900


def hybrid_recipe(folder):
    """Its recurrent state is large enough for cache blocks of hundreds of tokens, as at 9B."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = qwen_tokenizer().chat_template
    tokenizer.save_pretrained(folder / "model")
    heads = {"num_attention_heads": 1, "head_dim": 64, "linear_num_key_heads": 1}
    sizes = {"linear_num_value_heads": 2, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    config = qwen_config(64, len(tokenizer), initializer_range=0.1, **heads, **sizes)
    random_model(config).to(torch.bfloat16).save_pretrained(folder / "model")
    with listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    recipe = Recipe(
        model=str(folder / "model"),
        data_dir=folder,
        checkpoint_dir=folder,
        generator={"base_url": f"http://127.0.0.1:{port}/v1"},
        train={"variants": ["decision", "score"], "lora": {"r": 8}},
        verifier={"variant": "decision", "timeout_seconds": 600},
    )
    return with_random_exports(recipe, rank=8)


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return hybrid_recipe(tmp_path_factory.mktemp("vllm"))


def ask(recipe, path):
    root = recipe.generator.base_url.removesuffix("/v1")
    return httpx2.get(root + path, trust_env=False, timeout=60).raise_for_status().text


@contextmanager
def started(recipe, script):
    log = script.with_suffix(".log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [script, "--enforce-eager"], stdout=output, stderr=output, start_new_session=True
        )
    try:
        for _ in range(START_SECONDS):
            assert server.poll() is None, log.read_text()[-3_000:]
            with suppress(httpx2.HTTPError):
                ask(recipe, "/health")
                break
            time.sleep(1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def tokens_computed(recipe):
    families = text_string_to_metric_families(ask(recipe, "/metrics"))
    counts = {sample.name: sample.value for family in families for sample in family.samples}
    return counts["vllm:prefix_cache_queries_total"] - counts["vllm:prefix_cache_hits_total"]


def tokens_to_choose(recipe, states, **settings):
    async def run():
        async with verifier_of(recipe, **settings) as verifier:
            before = tokens_computed(recipe)
            for state, candidates in states:
                selection = await verifier.choose(state, candidates, seed=0)
                assert not [call.failure for call in selection.calls if call.failure]
            return tokens_computed(recipe) - before

    return asyncio.run(run())


def test_both_adapters_pass_the_check_and_choose_as_in_process(recipe):
    async def preferences(recipe, variant):
        async with verifier_of(recipe, variant=variant) as verifier:
            selection = await verifier.choose(STATE, EIGHT[:3], seed=0)
        return {call.shown: call.preference for call in selection.calls}

    generator = recipe.generator.model_copy(update={"base_url": None})
    local = recipe.model_copy(update={"generator": generator})
    with started(recipe, recipe.checkpoints.export("decision") / "serve.sh"):
        for variant in recipe.train.variants:
            served, expected = (asyncio.run(preferences(r, variant)) for r in (recipe, local))
            assert None not in served.values() and served == pytest.approx(expected, abs=0.03)


def test_the_server_computes_each_state_about_once(recipe):
    if not (path := os.environ.get("BENCHMARK_RUNS")):
        pytest.skip("BENCHMARK_RUNS is not set")
    every = [
        (state, step.candidates)
        for run in read_jsonl(Path(path), Run)
        for state, step in zip(run.states(), run.steps, strict=True)
    ]
    states = [every[len(every) * (2 * n + 1) // (2 * STATES)] for n in range(STATES)]
    script = recipe.checkpoints.export("decision") / "serve.sh"
    coarse = script.with_name("whole-blocks.sh")
    coarse.write_text(re.sub(r"--prefix-match-unit \d+", "", script.read_text()))
    coarse.chmod(0o755)

    with started(recipe, script):
        tournament = tokens_to_choose(recipe, states)
        scorer = tokens_to_choose(recipe, states, variant="score")
    with started(recipe, coarse):
        plain = tokens_to_choose(recipe, states, warm_cache=False)

    print(f"Tokens computed: {plain=:,.0f}, {tournament=:,.0f}, {scorer=:,.0f}")
    assert tournament <= 0.6 * plain
    assert scorer <= 0.5 * tournament
