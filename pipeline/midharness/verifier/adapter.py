"""Which adapter a recipe means, and whether the recipe fits it."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from midharness.core.errors import DataError, RecipeError
from midharness.core.records import Variant
from midharness.masking.masker import MASKING
from midharness.recipe.specs import VerifierSpec
from midharness.recipe.templates import load_prompt_format
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.files import read_json
from midharness.store.manifests import MANIFEST, Manifest, exported_manifest, is_exported

UNCHECKED = "For an adapter that was not exported here, set verifier.check to false."


def with_given_adapter(spec: VerifierSpec) -> VerifierSpec:
    """With the folder and the variant that `verifier.adapter` means, downloaded if need be."""
    settings = spec.settings
    if not (settings.adapter and spec.has_adapter) or spec.given_export:
        return spec
    top, found = _folder_of(settings.adapter), dict[Variant, Path]()
    for folder in top, *(top / variant for variant in get_args(Variant)):
        if (folder / MANIFEST).is_file():
            found.setdefault(given_manifest(folder).variant, folder)
    if not found:
        raise DataError(
            f"verifier.adapter names {settings.adapter}, which has no {MANIFEST}. Name a folder "
            "that `midharness export` wrote, or a repository that `midharness publish` filled."
        )
    asked = [settings.variant] if "variant" in settings.model_fields_set else found
    variant = next((v for v in asked if v in found and fits(settings, v)), None)
    if variant is None:
        raise RecipeError(
            f"{settings.adapter} holds only the {' and '.join(found)} variant, which the recipe "
            "rules out. Remove verifier.variant, verifier.thinking and verifier.samples."
        )
    settled = settings.model_copy(update={"variant": variant})
    return replace(spec, settings=settled, given_export=found[variant])


def fits(settings: VerifierSettings, variant: Variant) -> bool:
    with suppress(ValidationError):
        VerifierSettings.model_validate({**dict(settings), "variant": variant})
        return True
    return False


def given_manifest(folder: Path) -> Manifest:
    manifest = read_json(folder / MANIFEST, Manifest)
    if manifest.masking > MASKING or manifest.format_version > 1:
        raise DataError(f"{folder} was exported by a newer midharness. Upgrade this one.")
    return manifest


def _folder_of(name: str) -> Path:
    if (folder := Path(os.path.expanduser(name))).is_dir():  # noqa: PTH111
        return folder
    repository, _, revision = name.partition("@")
    if repository.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise RecipeError(
            f"verifier.adapter is {name}, which is neither a folder nor a Hub name such as "
            "OWNER/NAME. Correct it."
        )
    from huggingface_hub import snapshot_download

    from midharness.llm.hub import explained_hub

    # An export's files alone: a mistyped name may be a whole model's.
    wanted = [f"*{MANIFEST}", "*adapter_*", "*adapter.gguf", "*serve.sh"]
    with explained_hub(f"verifier.adapter is {name}, which is no folder here, nor on the Hub"):
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=wanted))


def trained_manifest(spec: VerifierSpec) -> Manifest | None:
    """Refuses a recipe that would ask the adapter what it was not trained to answer."""
    settings = spec.settings
    if not (settings.check or spec.given_export or is_exported(spec.checkpoints, settings.variant)):
        return None
    if settings.check and (not settings.compares_pairs or settings.thinking or settings.rubrics):
        raise RecipeError(
            "An adapter is trained on pairwise prompts, with thinking off and no rubrics. "
            "Keep to those, or set verifier.kind to zero-shot."
        )
    if spec.given_export:
        return given_manifest(spec.given_export)  # Whatever the recipe's own prompts are.
    try:
        manifest = exported_manifest(spec.checkpoints, settings.variant)
    except DataError as error:
        advice = "To use another export, set verifier.adapter; for none, verifier.kind: zero-shot."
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
