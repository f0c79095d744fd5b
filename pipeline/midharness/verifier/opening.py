"""Opening a verifier: on a server or in process; distilled, zero-shot or frontier."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from midharness.core.errors import ModelError, RecipeError
from midharness.judging.prompts import Renderer
from midharness.llm.chat_template import require_verifier_template
from midharness.llm.local import LocalModel
from midharness.llm.model import VerifierModel
from midharness.llm.server import ServerModel, connected
from midharness.recipe.specs import Endpoint, GeneratorSpec, VerifierSpec
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.templates import load_prompt_format
from midharness.store.manifests import WEIGHTS, Manifest
from midharness.teacher.frontier import open_frontier
from midharness.verifier.adapter import trained_manifest, with_given_adapter
from midharness.verifier.check import check_files, check_logprobs, check_served
from midharness.verifier.choosing import Verifier
from midharness.verifier.identity import frontier_price
from midharness.verifier.label_ids import label_spellings


@asynccontextmanager
async def open_verifier(spec: VerifierSpec) -> AsyncIterator[Verifier]:
    """Checked, and ready to choose."""
    spec = with_given_adapter(spec)
    settings = spec.settings
    manifest = trained_manifest(spec) if spec.has_adapter else None
    if manifest:
        renderer = Renderer(manifest.prompt_format, manifest.masking)
    else:
        renderer = Renderer(load_prompt_format(spec.prompt))
    async with AsyncExitStack() as stack:
        model: VerifierModel
        if settings.mechanism == "first-runnable":
            model = LocalModel(spec.base.weights)  # Never asked, so never loaded.
        elif spec.server is None:
            model = _in_process(spec)
        elif settings.kind == "frontier":
            paid = open_frontier(_frontier_settings(spec, spec.server), spec.data.ledger)
            model = await stack.enter_async_context(paid)
        else:
            model = await _connect(spec, spec.server, stack)

        name = settings.model
        if manifest and settings.check and isinstance(model, LocalModel):
            check_files(manifest, spec.export)
            await check_served(manifest, model, model, name)
        elif manifest and settings.check:
            name = await _served_name(spec, manifest, await _base(spec, model, stack), model)
        elif settings.check and settings.decides and isinstance(model, ServerModel):
            await check_logprobs(model)
        yield Verifier(
            model,
            renderer,
            settings.variant,
            settings,
            adapter=name if spec.has_adapter else None,
            warms_cache=settings.warm_cache and isinstance(model, ServerModel),
            labels=manifest.labels if manifest else None,
            spellings=await label_spellings(model, settings, manifest),
        )


@asynccontextmanager
async def without_adapter(spec: VerifierSpec, distilled: Verifier) -> AsyncIterator[Verifier]:
    async with AsyncExitStack() as stack:
        yield replace(distilled, model=await _base(spec, distilled.model, stack), adapter=None)


def shared_model(generator: GeneratorSpec, verifier: Verifier | None) -> LocalModel:
    """For a generator in process: the verifier's own copy of the weights, if it has one."""
    own = verifier and verifier.model
    return own if isinstance(own, LocalModel) else LocalModel(generator.weights)


async def _base(spec: VerifierSpec, model: VerifierModel, stack: AsyncExitStack) -> VerifierModel:
    """The generator, since a server of the verifier's own may hold merged weights."""
    if spec.has_own_server and spec.base.server:
        return await _connect(spec, spec.base.server, stack)
    is_unproved = spec.has_own_server and not spec.settings.check
    return LocalModel(spec.base.weights) if is_unproved else model


def _frontier_settings(spec: VerifierSpec, server: Endpoint) -> Teacher:
    if (price := frontier_price(spec)) is None:
        raise RecipeError(
            f"The price of {server.model} is unknown, so no budget could hold. Set verifier.price "
            "to {input: ..., output: ...} in USD per million tokens, or to 0 if calls are free."
        )
    own = {"base_url": server.base_url, "api_key_env": server.api_key_env, "model": server.model}
    timeout = spec.settings.timeout_seconds
    return spec.teacher.model_copy(update={**own, "timeout_seconds": timeout, "price": price})


def _in_process(spec: VerifierSpec) -> LocalModel:
    if spec.has_adapter and not (spec.export / WEIGHTS).is_file():
        raise RecipeError(f"There is no adapter in {spec.export}. Copy its files there.")
    if spec.settings.decides and not spec.has_adapter:
        require_verifier_template(spec.base.weights)
    adapters = {spec.settings.model: spec.export} if spec.has_adapter else None
    return LocalModel(spec.base.weights, adapters)


async def _connect(spec: VerifierSpec, server: Endpoint, stack: AsyncExitStack) -> ServerModel:
    timeout, concurrency = spec.settings.timeout_seconds, spec.settings.concurrency
    opening = connected(server, timeout=timeout, max_retries=1, concurrency=concurrency)
    return await stack.enter_async_context(opening)


async def _served_name(
    spec: VerifierSpec, manifest: Manifest, base: VerifierModel, model: VerifierModel
) -> str:
    """A server started for another variant has this one under a longer name."""
    settings = spec.settings
    try:
        await check_served(manifest, base, model, settings.model)
    except ModelError as error:
        with suppress(ModelError):
            await check_served(manifest, base, model, settings.name_of(settings.variant))
            return settings.name_of(settings.variant)
        script = spec.export / "serve.sh"
        raise ModelError(f"{error} The command that serves this adapter is in {script}.") from None
    return settings.model
