"""What a stage needs besides files: servers, Harbor, or this machine's own compute."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from midharness.core.harbor_settings import Harbor
from midharness.core.recipe import Recipe
from midharness.core.verifier_settings import Verifier


@dataclass(frozen=True)
class Server:
    role: Literal["generator", "verifier", "teacher"]
    base_url: str | None
    """None is OpenAI's API."""
    api_key_env: str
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
    return Server(
        "generator", settings.base_url, settings.api_key_env, settings.model or recipe.model
    )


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
    if settings.kind != "frontier" and not server.base_url:
        return [Compute()]
    if settings.kind != "distilled":
        return [server]
    folder = recipe.export_dir(settings.variant)
    return [Server("verifier", server.base_url, server.api_key_env, settings.model, folder)]


def verifier_server(recipe: Recipe) -> Server:
    """With the name of the model itself, not of its adapter."""
    settings = recipe.verifier
    is_frontier = settings.kind == "frontier"
    neighbour = recipe.teacher if is_frontier else recipe.generator
    url, key_env = neighbour.base_url, neighbour.api_key_env
    # The neighbour's key is for the neighbour's address alone.
    if settings.base_url not in (None, url):
        url, key_env = settings.base_url, "OPENAI_API_KEY"
    is_named = is_frontier and settings.model != Verifier().model
    name = settings.model if is_named else neighbour.model or recipe.model
    return Server("verifier", url, settings.api_key_env or key_env, name)
