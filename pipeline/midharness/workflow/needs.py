"""What a stage needs besides files: servers, Harbor, or this machine's own compute."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from midharness.core.addresses import or_openai, plain_address
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import GeneratorSettings, Recipe
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.verifier_settings import VerifierSettings


@dataclass(frozen=True)
class Server:
    role: Literal["generator", "verifier", "teacher"]
    base_url: str | None
    """None is OpenAI's API."""
    api_key_env: str | None
    model: str
    adapter: Path | None = field(default=None, compare=False)
    """Where `export` writes it, if `model` names an adapter."""


@dataclass(frozen=True)
class HarborJobs:
    settings: Harbor
    recipe: Recipe = field(compare=False)


@dataclass(frozen=True)
class Compute:
    """The model runs in this process."""


Need = Server | HarborJobs | Compute


def generator_server(recipe: Recipe) -> Server:
    settings = recipe.generator
    key_env = settings.api_key_env or _key_given_for(recipe, settings.base_url)
    return Server("generator", settings.base_url, key_env, settings.model or recipe.model)


def generator_needs(recipe: Recipe, harbor: Harbor | None = None) -> list[Need]:
    server = generator_server(recipe)
    jobs = [HarborJobs(harbor, recipe)] if harbor else []
    return [server if server.base_url else Compute(), *jobs]


def teacher_needs(recipe: Recipe) -> list[Need]:
    settings = recipe.teacher
    if settings.kind == "execution":
        return generator_needs(recipe) if settings.rollouts else []
    return [Server("teacher", settings.base_url, settings.api_key_env, settings.model)]


def verifier_needs(recipe: Recipe) -> list[Need]:
    settings, server = recipe.verifier, verifier_server(recipe)
    if settings.mechanism == "first-runnable":
        return []
    if not server.base_url:
        return [Compute()]
    if settings.kind != "distilled":
        return [server]
    folder = recipe.checkpoints.export(settings.variant)
    return [Server("verifier", server.base_url, server.api_key_env, settings.model, folder)]


def verifier_server(recipe: Recipe) -> Server:
    """With the name of the model itself, not of its adapter."""
    settings = recipe.verifier
    is_frontier = settings.kind == "frontier"
    neighbour = recipe.teacher if is_frontier else recipe.generator
    url = settings.base_url or (
        or_openai(neighbour.base_url) if is_frontier else neighbour.base_url
    )
    is_named = is_frontier and settings.model != VerifierSettings().model
    name = settings.model if is_named else neighbour.model or recipe.model
    return Server(
        "verifier", url, settings.api_key_env or _key_given_for(recipe, url, neighbour), name
    )


def _key_given_for(
    recipe: Recipe, url: str | None, *first: Teacher | GeneratorSettings
) -> str | None:
    """The variable that the recipe gives for this very address. No key goes anywhere else."""
    for role in (*first, recipe.generator, recipe.teacher):
        own = or_openai(role.base_url) if role is recipe.teacher else role.base_url
        if url and own and role.api_key_env and plain_address(own) == plain_address(url):
            return role.api_key_env
    return None
