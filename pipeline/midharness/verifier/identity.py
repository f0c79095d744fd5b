"""The recipe as one measurement needs it, and what shapes that verifier's answers."""

from collections.abc import Mapping

from pydantic import ValidationError

from midharness.core.addresses import plain_address
from midharness.core.errors import RecipeError, first_problem
from midharness.environments.harbor.shaping import verifier_settings
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.manifests import adapter_hash

_OF_ONE_MODEL = {"base_url", "api_key_env", "model", "max_tokens"}


def with_verifier(recipe: Recipe, keys: Mapping[str, object]) -> Recipe:
    """A frontier model is reached, and paid, only if `keys` ask for one."""
    kinds = recipe.verifier.kind, keys["kind"]
    # A distilled verifier's own server may hold merged weights, which are not the zero-shot model.
    is_merged = kinds == ("distilled", "zero-shot") and recipe.verifier.base_url
    same_model = kinds.count("frontier") != 1
    left_out = (
        _OF_ONE_MODEL if not same_model else {"base_url", "api_key_env"} if is_merged else None
    )
    given = recipe.verifier.model_dump(exclude_unset=True, exclude=left_out)
    try:
        settings = VerifierSettings.model_validate({**given, **keys})
    except ValidationError as error:
        raise RecipeError(f"Cannot use the verifier section: {first_problem(error)}.") from None
    return recipe.model_copy(update={"verifier": settings})


def verifier_identity(recipe: Recipe) -> dict[str, object]:
    settings = recipe.verifier
    # The start-up check proves that any server has the same adapter. Nothing else is proved.
    is_unproved = settings.kind == "zero-shot" or (
        settings.kind == "distilled" and not settings.check
    )
    return {
        **(
            {"server": plain_address(settings.base_url)}
            if is_unproved and settings.base_url
            else {}
        ),
        **verifier_settings(recipe),
        "prompt": load_prompt_format(recipe.prompt).model_dump(),
        "adapter": adapter_hash(recipe.checkpoints, recipe.verifier.variant)
        if recipe.verifier.kind == "distilled"
        else None,
    }
