"""From a recipe to its verifier: on a server or in process; distilled, zero-shot or frontier."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from midharness.core.addresses import plain_address
from midharness.core.errors import ModelError, RecipeError
from midharness.core.records import Variant
from midharness.judging.prompts import Renderer
from midharness.llm.client import open_client
from midharness.llm.local import LocalModel
from midharness.llm.model import VerifierModel
from midharness.llm.server import ServerModel
from midharness.recipe.recipe import Recipe
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.templates import load_prompt_format
from midharness.recipe.verifier_settings import Kind, Mechanism, VerifierSettings
from midharness.stages.export import name_with_variant
from midharness.store.manifests import WEIGHTS, Manifest
from midharness.teacher.frontier import open_frontier
from midharness.teacher.prices import listed_price
from midharness.verifier.check import check_files, check_logprobs, check_served, trained_manifest
from midharness.verifier.choosing import Verifier
from midharness.workflow.needs import Server, generator_server, verifier_server


@asynccontextmanager
async def open_verifier(
    recipe: Recipe,
    *,
    kind: Kind | None = None,
    variant: Variant | None = None,
    mechanism: Mechanism | None = None,
) -> AsyncIterator[Verifier]:
    """Checked, and ready to choose. The arguments override the recipe's `verifier` section."""
    changes = {"kind": kind, "variant": variant, "mechanism": mechanism}
    settings = VerifierSettings.model_validate(
        recipe.verifier.model_dump(exclude_unset=True) | {k: v for k, v in changes.items() if v}
    )
    recipe = recipe.model_copy(update={"verifier": settings})
    is_distilled = settings.kind == "distilled" and settings.mechanism != "first-runnable"
    manifest = trained_manifest(recipe) if is_distilled else None
    if manifest:
        renderer = Renderer(manifest.prompt_format, manifest.masking)
    else:
        renderer = Renderer(load_prompt_format(recipe.prompt))
    async with AsyncExitStack() as stack:
        model: VerifierModel
        if settings.mechanism == "first-runnable":
            model = LocalModel(recipe.model)  # Never asked, so never loaded.
        elif settings.kind == "frontier":
            paid = open_frontier(_frontier_settings(recipe), recipe.data.ledger)
            model = await stack.enter_async_context(paid)
        elif settings.base_url or recipe.generator.base_url:
            model = await _connect(recipe, verifier_server(recipe), stack)
        else:
            model = _in_process(recipe, is_distilled)
        name = settings.model
        if manifest and settings.check and isinstance(model, LocalModel):
            check_files(manifest, recipe.checkpoints.export(settings.variant))
            await check_served(manifest, model, model, name)
        elif manifest and settings.check:
            base = model
            if recipe.generator.base_url and _is_apart(recipe):
                # What matters is that the generator has the adapter off.
                base = await _connect(recipe, generator_server(recipe), stack)
            name = await _served_name(recipe, manifest, base, model)
        elif settings.check and settings.decides and isinstance(model, ServerModel):
            await check_logprobs(model)
        yield Verifier(
            model,
            renderer,
            settings.variant,
            settings,
            adapter=name if is_distilled else None,
            warms_cache=settings.warm_cache and isinstance(model, ServerModel),
        )


@asynccontextmanager
async def without_adapter(recipe: Recipe, distilled: Verifier) -> AsyncIterator[Verifier]:
    """The zero-shot verifier. A server of the verifier's own may hold merged weights."""
    model = distilled.model
    async with AsyncExitStack() as stack:
        if _is_apart(recipe) and recipe.generator.base_url:
            model = await _connect(recipe, generator_server(recipe), stack)
        elif _is_apart(recipe) and not recipe.verifier.check:
            model = LocalModel(recipe.model)
        yield replace(distilled, model=model, adapter=None)


def _is_apart(recipe: Recipe) -> bool:
    own, generators = recipe.verifier.base_url, recipe.generator.base_url
    return bool(own and plain_address(own) != plain_address(generators or ""))


def shared_model(recipe: Recipe, verifier: Verifier) -> LocalModel:
    """For a generator in process: the verifier's own copy of the weights, if it has one."""
    return verifier.model if isinstance(verifier.model, LocalModel) else LocalModel(recipe.model)


def _frontier_settings(recipe: Recipe) -> Teacher:
    server, teacher = verifier_server(recipe), recipe.teacher
    own = {"base_url": server.base_url, "api_key_env": server.api_key_env, "model": server.model}
    pace = {"timeout_seconds": recipe.verifier.timeout_seconds}
    price = recipe.verifier.price or (teacher.price if server.model == teacher.model else None)
    if not (price or listed_price(server.model)):
        raise RecipeError(
            f"The price of {server.model} is unknown, so no budget could hold. Set verifier.price "
            "to {input: ..., output: ...} in USD per million tokens, or to 0 if calls are free."
        )
    return teacher.model_copy(update={**own, **pace, "price": price})


def _in_process(recipe: Recipe, is_distilled: bool) -> LocalModel:
    folder = recipe.checkpoints.export(recipe.verifier.variant)
    if is_distilled and not (folder / WEIGHTS).is_file():
        raise RecipeError(f"There is no adapter in {folder}. Copy its files there.")
    return LocalModel(recipe.model, {recipe.verifier.model: folder} if is_distilled else None)


async def _connect(recipe: Recipe, server: Server, stack: AsyncExitStack) -> ServerModel:
    settings = recipe.verifier
    client = open_client(
        server.base_url, server.api_key_env, timeout=settings.timeout_seconds, max_retries=1
    )
    await stack.enter_async_context(client)
    return ServerModel(client, server.model, role=server.role, concurrency=settings.concurrency)


async def _served_name(
    recipe: Recipe, manifest: Manifest, base: VerifierModel, model: VerifierModel
) -> str:
    """A server started for the other variant has this one under a longer name."""
    settings = recipe.verifier
    try:
        await check_served(manifest, base, model, settings.model)
    except ModelError as error:
        longer = name_with_variant(recipe, settings.variant)
        with suppress(ModelError):
            await check_served(manifest, base, model, longer)
            return longer
        script = recipe.checkpoints.export(settings.variant) / "serve.sh"
        raise ModelError(f"{error} The command that serves this adapter is in {script}.") from None
    return settings.model
