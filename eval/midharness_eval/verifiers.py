"""The recipe as one measurement needs it, and what shapes that verifier's answers."""

from collections.abc import Mapping

from pydantic import ValidationError

from midharness.core.errors import RecipeError, first_problem
from midharness.core.files import file_hash
from midharness.core.recipe import Recipe
from midharness.core.records import Variant
from midharness.core.verifier_settings import Verifier as VerifierSettings
from midharness.harbor.shaping import verifier_settings
from midharness.judging.prompts import load_prompt_format
from midharness.stages.adapter_files import MANIFEST, WEIGHTS
from midharness.stages.export import exported_manifest

_OF_ONE_MODEL = {"base_url", "api_key_env", "model", "max_tokens"}


def with_verifier(recipe: Recipe, keys: Mapping[str, object]) -> Recipe:
    """A frontier model is reached, and paid, only if `keys` ask for one."""
    same_model = (recipe.verifier.kind == "frontier") == (keys["kind"] == "frontier")
    given = recipe.verifier.model_dump(
        exclude_unset=True, exclude=None if same_model else _OF_ONE_MODEL
    )
    try:
        settings = VerifierSettings.model_validate({**given, **keys})
    except ValidationError as error:
        raise RecipeError(f"Cannot use the verifier section: {first_problem(error)}.") from None
    return recipe.model_copy(update={"verifier": settings})


def verifier_identity(recipe: Recipe) -> dict[str, object]:
    return {
        **verifier_settings(recipe),
        "prompt": load_prompt_format(recipe.prompt).model_dump(),
        "adapter": adapter_hash(recipe, recipe.verifier.variant)
        if recipe.verifier.kind == "distilled"
        else None,
    }


def adapter_hash(recipe: Recipe, variant: Variant) -> str | None:
    if (recipe.export_dir(variant) / MANIFEST).exists():
        return exported_manifest(recipe, variant).adapter_sha256
    return file_hash(recipe.export_dir(variant) / WEIGHTS)
