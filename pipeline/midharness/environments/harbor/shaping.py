"""The settings that shape a trial. Trials made under other settings are never mixed in."""

from typing import Any

from pydantic_core import to_jsonable_python

from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe

_VERIFIER_PLUMBING = {
    "base_url",
    "api_key_env",
    "check",
    "price",
    "warm_cache",
    "concurrency",
    "timeout_seconds",
}


def trial_settings(recipe: Recipe, settings: Harbor) -> dict[str, Any]:
    shaping = {**recipe.generation(), "harbor": settings.conduct()}
    if settings.verify:
        shaping |= {**verifier_settings(recipe), "prompt": recipe.prompt}
    return dict(to_jsonable_python(shaping))


def verifier_settings(recipe: Recipe) -> dict[str, Any]:
    unused = set() if recipe.verifier.mechanism == "adaptive" else {"first_samples"}
    return {
        "verifier": recipe.verifier.model_dump(exclude=_VERIFIER_PLUMBING | unused),
        "teacher": recipe.teacher.model if recipe.verifier.kind == "frontier" else None,
    }
