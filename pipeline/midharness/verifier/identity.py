"""What shapes a verifier's answers, so that one's saved work never passes for another's."""

from typing import Any

from midharness.core.addresses import plain_address
from midharness.recipe.specs import VerifierSpec
from midharness.recipe.teacher_settings import Price
from midharness.recipe.templates import load_prompt_format
from midharness.store.manifests import adapter_hash
from midharness.teacher.prices import listed_price
from midharness.verifier.adapter import given_manifest, with_given_adapter

_PLUMBING = {
    "adapter",  # Its weights count, not where they are.
    "base_url",
    "api_key_env",
    "check",
    "price",
    "warm_cache",
    "concurrency",
    "timeout_seconds",
}


def shaping_settings(spec: VerifierSpec) -> dict[str, Any]:
    spec = with_given_adapter(spec)
    settings = spec.settings
    unused = set() if settings.mechanism == "adaptive" else {"first_samples"}
    return {
        "verifier": settings.model_dump(exclude=_PLUMBING | unused),
        "teacher": spec.teacher.model if settings.kind == "frontier" else None,
        **({"adapter": adapter_of(spec)} if spec.given_export else {}),
    }


def verifier_identity(spec: VerifierSpec) -> dict[str, object]:
    settings = spec.settings
    # The start-up check proves that any server has the same adapter. Nothing else is proved.
    is_unproved = settings.kind == "zero-shot" or (
        settings.kind == "distilled" and not settings.check
    )
    url = settings.base_url if is_unproved else None
    return {
        **({"server": plain_address(url)} if url else {}),
        **shaping_settings(spec),
        "prompt": load_prompt_format(spec.prompt).model_dump(),
        "adapter": adapter_of(spec),
    }


def adapter_of(spec: VerifierSpec) -> str | None:
    if folder := with_given_adapter(spec).given_export:
        return given_manifest(folder).adapter_sha256
    is_distilled = spec.settings.kind == "distilled"
    return adapter_hash(spec.checkpoints, spec.settings.variant) if is_distilled else None


def frontier_price(spec: VerifierSpec) -> Price | None:
    model = spec.server.model if spec.server else ""
    teachers = spec.teacher.price if model == spec.teacher.model else None
    return spec.settings.price or teachers or listed_price(model)
