"""What a stage needs besides files: servers, an environment, or this machine's own compute."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from midharness.environments.interface import Environment
from midharness.recipe.recipe import Recipe
from midharness.recipe.specs import Endpoint, GeneratorSpec, VerifierSpec
from midharness.stages.judge import require_teachable_variants


@dataclass(frozen=True)
class Server:
    endpoint: Endpoint
    adapter: Path | None = field(default=None, compare=False)
    """Where `export` writes it, if the model is an adapter."""


@dataclass(frozen=True)
class Place:
    environment: Environment
    generator: GeneratorSpec = field(compare=False)


@dataclass(frozen=True)
class Compute:
    """The model runs in this process."""


Need = Server | Place | Compute


def generator_needs(generator: GeneratorSpec, environment: Environment | None = None) -> list[Need]:
    place = [Place(environment, generator)] if environment else []
    return [Server(generator.server) if generator.server else Compute(), *place]


def teacher_needs(recipe: Recipe) -> list[Need]:
    require_teachable_variants(recipe)
    if recipe.teacher.kind == "given":
        return []
    if recipe.teacher.kind == "execution":
        return generator_needs(recipe.generator_spec()) if recipe.teacher.rollouts else []
    return [Server(recipe.teacher_endpoint())]


def verifier_needs(spec: VerifierSpec | None) -> list[Need]:
    if spec is None or spec.settings.mechanism == "first-runnable":
        return []
    if spec.server is None:
        return [Compute()]
    if not spec.has_adapter:
        return [Server(spec.server)]
    return [Server(replace(spec.server, model=spec.settings.model), spec.export)]
