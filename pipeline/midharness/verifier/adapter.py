"""Which adapter a recipe means, and whether the recipe fits it."""

from midharness.core.errors import DataError, RecipeError
from midharness.recipe.specs import VerifierSpec
from midharness.recipe.templates import load_prompt_format
from midharness.store.manifests import Manifest, exported_manifest, is_exported

UNCHECKED = "For an adapter that was not exported here, set verifier.check to false."


def trained_manifest(spec: VerifierSpec) -> Manifest | None:
    """Refuses a recipe that would ask the adapter what it was not trained to answer."""
    settings = spec.settings
    if not settings.check and not is_exported(spec.checkpoints, settings.variant):
        return None
    if settings.check and (not settings.compares_pairs or settings.thinking or settings.rubrics):
        raise RecipeError(
            "An adapter is trained on pairwise prompts, with thinking off and no rubrics. "
            "Keep to those, or set verifier.kind to zero-shot."
        )
    try:
        manifest = exported_manifest(spec.checkpoints, settings.variant)
    except DataError as error:
        advice = "To use the model without one, set verifier.kind to zero-shot."
        raise DataError(f"{error} {advice} {UNCHECKED}") from None
    if spec.sets_history:
        limited = manifest.prompt_format.model_copy(
            update={"history_chars": spec.prompt.history_chars}
        )
        manifest = manifest.model_copy(update={"prompt_format": limited})
    ours, trained = load_prompt_format(spec.prompt), manifest.prompt_format
    if settings.check and ours != trained:
        difference = (
            "other prompt.templates"
            if ours.templates != trained.templates
            else f"prompt.history_chars {trained.history_chars}, not {ours.history_chars}"
        )
        raise RecipeError(
            f"The adapter was trained with {difference}, and is right only for those prompts. "
            "Set the recipe's `prompt` section back, or train again."
        )
    return manifest
