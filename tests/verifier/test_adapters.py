"""A real exported adapter: the start-up check, and serving in process."""

import asyncio
import shutil

import pytest
from openai import AsyncOpenAI, BadRequestError

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import State
from midharness.llm.engine import Engine
from midharness.recipe.recipe import Recipe
from midharness.store.manifests import WEIGHTS, exported_manifest
from midharness.trajectories.recorded.steps import read_steps
from tests.support.model_server import (
    ModelServer,
    completion,
    proxy_of,
    say,
    synchronous,
    verifier_of,
)
from tests.support.models import save_model, tiny_config
from tests.support.random_exports import with_random_exports


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    recipe = Recipe(
        model=save_model(folder / "model", tiny_config("llama", initializer_range=0.3)),
        data_dir=folder,
        checkpoint_dir=folder,
        generator={"n": 4, "max_tokens": 6},
        prompt={"templates": "short"},
        train={"variants": ["decision"]},
        verifier={"variant": "decision"},
    )
    return with_random_exports(recipe)


def changed(recipe, section, **settings):
    return recipe.model_copy(update={section: getattr(recipe, section).model_copy(update=settings)})


@pytest.mark.parametrize(
    ("base", "adapter", "complaint"),
    [
        (("base", 0.1), ("adapted", 0.1), None),
        (("base", 0), ("base", 0), "the adapter is ignored"),
        (("base", 0), ("base", 0.05), "the adapter is ignored"),
        (("adapted", 0), ("adapted", 0), "on for every call"),
        (("base", 0), ("adapted", 1), "an older adapter"),
        (("base", 1), ("adapted", 0), "another chat template"),
    ],
)
@synchronous
async def test_the_check_allows_rounding_and_names_what_else_is_wrong(
    recipe, base, adapter, complaint
):
    def script(body):
        side, noise = adapter if body["model"] == "verifier" else base
        probes = exported_manifest(recipe.checkpoints, "decision").probes
        probe = next(probe for probe in probes if probe.messages == body["messages"])
        values = [value + noise * (-1) ** n for n, value in enumerate(getattr(probe, side))]
        return completion([say("A")], dict(zip(probe.tokens, values, strict=True)))

    async with ModelServer(script).running() as server:
        opening = verifier_of(changed(recipe, "generator", base_url=server.url))
        if complaint is None:
            async with opening as verifier:
                assert verifier.adapter == "verifier"
        else:
            with pytest.raises(ModelError, match=complaint):
                await opening.__aenter__()


@synchronous
async def test_the_check_refuses_a_server_that_adapts_base_calls_of_a_mixed_batch(recipe):
    probes, batch = exported_manifest(recipe.checkpoints, "decision").probes, []

    async def script(body):
        batch.append(body["model"])
        await asyncio.sleep(0.05)
        side = "adapted" if "verifier" in batch else "base"
        batch.remove(body["model"])
        probe = next(probe for probe in probes if probe.messages == body["messages"])
        return completion([say("A")], dict(zip(probe.tokens, getattr(probe, side), strict=True)))

    async with ModelServer(script).running() as server:
        with pytest.raises(ModelError, match="when their calls arrive together"):
            await verifier_of(changed(recipe, "generator", base_url=server.url)).__aenter__()


@synchronous
async def test_a_server_started_for_the_other_variant_has_this_one_under_a_longer_name(recipe):
    def script(body):
        probes = exported_manifest(recipe.checkpoints, "decision").probes
        probe = next(probe for probe in probes if probe.messages == body["messages"])
        other = [value + (-1) ** n for n, value in enumerate(probe.adapted)]
        values = {"verifier": other, "verifier-decision": probe.adapted}.get(
            body["model"], probe.base
        )
        return completion([say("A")], dict(zip(probe.tokens, values, strict=True)))

    async with (
        ModelServer(script).running() as server,
        verifier_of(changed(recipe, "generator", base_url=server.url)) as verifier,
    ):
        assert verifier.adapter == "verifier-decision"


@synchronous
async def test_an_adapter_passes_the_check_and_decides_adaptively(recipe):
    async with verifier_of(recipe, mechanism="adaptive") as verifier:
        selection = await verifier.choose(State.start("t", "List."), ["ls", "pwd", "id"], seed=0)

    assert verifier.adapter == "verifier" and selection.fallback is None
    assert {(call.stage, call.preference is None) for call in selection.calls} == {
        ("adaptive", False)
    }


@synchronous
async def test_prompts_that_the_adapter_never_saw_are_refused(recipe):
    for wrong, complaint in [
        (changed(recipe, "prompt", templates="paper"), "other prompt.templates"),
        (changed(recipe, "prompt", history_chars=8_000), "24000, not 8000"),
        (changed(recipe, "verifier", mechanism="listwise"), "pairwise prompts"),
        (changed(recipe, "verifier", rubrics=("safety",)), "no rubrics"),
    ]:
        with pytest.raises(RecipeError, match=complaint):
            await verifier_of(wrong).__aenter__()
    with pytest.raises(DataError, match=r"no reasoning adapter.*zero-shot"):
        await verifier_of(recipe, variant="reasoning").__aenter__()


@synchronous
async def test_a_replaced_adapter_file_is_refused(recipe, tmp_path):
    copy = recipe.model_copy(update={"checkpoint_dir": tmp_path})
    shutil.copytree(recipe.checkpoints.export("decision"), copy.checkpoints.export("decision"))
    (copy.checkpoints.export("decision") / WEIGHTS).write_bytes(b"other")
    with pytest.raises(ModelError, match="not the file that was exported"):
        await verifier_of(copy).__aenter__()


@synchronous
async def test_one_copy_of_the_weights_generates_and_verifies(recipe, tmp_path, monkeypatch):
    loads, load = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda *args: loads.append(load(*args)))
    # A random model never ends its reply, but this many stop strings soon end it.
    body = {"model": "any", "messages": [{"role": "user", "content": "Fix it."}], "max_tokens": 200}
    async with (
        proxy_of(recipe, record=tmp_path, action_format="line") as root,
        AsyncOpenAI(base_url=f"{root}/v1", api_key="none") as client,
    ):
        reply = await client.chat.completions.create(**body, stop=list("aeiouAEIOU"), seed=1)
        both = await client.chat.completions.create(**{**body, "max_tokens": 3}, n=2)
        with pytest.raises(BadRequestError, match="top_p"):
            await client.chat.completions.create(**body, top_p=0)

    (step,) = read_steps(tmp_path)
    assert step.reply["content"] == reply.choices[0].message.content
    assert step.calls and all(0 < c.preference < 1 and c.usage.input > 20 for c in step.calls)
    assert (step.fallback, len(loads)) == (None, 1)
    assert [choice.index for choice in both.choices] == [0, 1]
