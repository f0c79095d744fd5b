"""One real llama-server as the generator and as the verifier, with exported GGUF adapters."""

import asyncio
import string

import pytest
import torch
from openai import APIStatusError, AsyncOpenAI, BadRequestError
from transformers import AutoModelForCausalLM, AutoTokenizer

from midharness.core.errors import ModelError
from midharness.llm.generator import open_generator
from midharness.llm.model import Request, verifier_request
from midharness.recipe.recipe import Recipe
from midharness.stages.export import export
from midharness.store.manifests import GGUF, exported_manifest
from tests.support.exports import as_if_trained
from tests.support.llama_cpp import llama_server, needs_llama_server, write_base
from tests.support.model_server import proxy_of, synchronous, verifier_of
from tests.support.models import save_model, tiny_config

pytestmark = needs_llama_server

TOKENS = 6


def spelling_model(folder, kind):
    """It writes only letters, since the server refuses a reply that is not UTF-8."""
    save_model(folder, tiny_config(kind, initializer_range=0.2), ["the task, the command"] * 3)
    model = AutoModelForCausalLM.from_pretrained(folder)
    letters = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids([*string.ascii_letters])
    others = [token for token in range(model.config.vocab_size) if token not in letters]
    with torch.no_grad():
        model.lm_head.weight[others] = 0
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", params=["llama", "qwen3_5_text"])
def recipe(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama-server")
    recipe = Recipe(
        model=spelling_model(folder / "model", request.param),
        data_dir=folder,
        checkpoint_dir=folder,
        generator={"n": 2, "temperature": 0},
        prompt={"templates": "short"},
        train={"variants": ["decision", "score"]},
        verifier={"variant": "decision"},
    )
    export(as_if_trained(recipe), gguf=True)
    adapters = [recipe.checkpoints.export(variant) / GGUF for variant in recipe.train.variants]
    with llama_server(write_base(recipe.model, folder / "base.gguf"), *adapters) as url:
        generator = recipe.generator.model_copy(update={"base_url": url})
        yield recipe.model_copy(update={"generator": generator})


def base_reply(recipe, messages):
    tokenizer = AutoTokenizer.from_pretrained(recipe.model)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(recipe.model)
    tokens = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
    return tokenizer.decode(tokens[0, -TOKENS:])


def assert_close(served, probe, expected):
    pairs = [(served[t], e) for t, e in zip(probe.tokens, expected, strict=True) if t in served]
    assert len(pairs) >= 5 and max(abs(found - e) for found, e in pairs) < 0.01


@pytest.mark.parametrize("variant", ["decision", "score"])
@synchronous
async def test_log_probabilities_are_pefts_with_each_adapter_and_without(recipe, variant):
    async with verifier_of(recipe, variant=variant) as verifier:
        for probe in exported_manifest(recipe.checkpoints, variant).probes:
            for adapter, expected in (verifier.adapter, probe.adapted), (None, probe.base):
                request = verifier_request(probe.messages, adapter=adapter)
                assert_close(await verifier.model.likeliest(request), probe, expected)


@synchronous
async def test_a_server_started_without_the_adapter_survives_the_check_and_is_refused(recipe):
    with llama_server(recipe.data_dir / "base.gguf") as url:
        generator = recipe.generator.model_copy(update={"base_url": url})
        with pytest.raises(ModelError, match="started without it"):
            async with verifier_of(recipe.model_copy(update={"generator": generator})):
                pass


@synchronous
async def test_a_prompt_that_left_its_slot_does_not_come_back_in_the_other_role(recipe):
    probe = exported_manifest(recipe.checkpoints, "decision").probes[0]
    async with verifier_of(recipe, check=False) as verifier:

        def ask(messages, adapter):
            return verifier.model.likeliest(verifier_request(messages, adapter=adapter))

        for first, second, expected in [
            ("verifier", None, probe.base),
            (None, "verifier", probe.adapted),
        ]:
            await ask(probe.messages, first)
            for letter in "wxyz":
                await ask([{"role": "user", "content": letter * 200}], second)
            assert_close(await ask(probe.messages, second), probe, expected)


@synchronous
async def test_generation_is_the_base_models_amid_verification_of_the_same_prompts(recipe):
    probes = exported_manifest(recipe.checkpoints, "decision").probes
    greedy = {"temperature": 0, "max_tokens": TOKENS}
    async with (
        verifier_of(recipe) as verifier,
        open_generator(recipe.generator_spec()) as generator,
        proxy_of(recipe, action_format="line") as root,
        AsyncOpenAI(base_url=f"{root}/v1", api_key="none", max_retries=0) as agent,
    ):
        for seed, probe in enumerate(probes * 2):
            asked = verifier_request(probe.messages, adapter=verifier.adapter)
            before, (sample,), step, after = await asyncio.gather(
                verifier.model.likeliest(asked),
                generator.sample(
                    Request(messages=probe.messages, seed=seed, thinking=False, **greedy)
                ),
                agent.chat.completions.create(
                    model="any",
                    messages=probe.messages,
                    extra_body={"chat_template_kwargs": {"enable_thinking": False}},
                    **greedy,
                ),
                verifier.model.likeliest(asked),
            )

            expected = base_reply(recipe, probe.messages)
            assert sample.message["content"] == step.choices[0].message.content == expected
            assert_close(before, probe, probe.adapted), assert_close(after, probe, probe.adapted)

        with pytest.raises(BadRequestError, match="exceeds the available context size"):
            too_long = [{"role": "user", "content": "word " * 2_000}]
            await agent.chat.completions.create(model="any", messages=too_long)
        with pytest.raises(APIStatusError, match="cannot switch an adapter off"):
            body = {"model": "any", "messages": probe.messages[1:], **greedy}
            await agent.post("/messages", body=body, cast_to=object)
