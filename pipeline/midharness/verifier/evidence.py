"""Which adapter to serve, by what its evaluation found."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pydantic import AliasPath, BaseModel, Field, ValidationError

from midharness.core.errors import MidharnessError, ModelError
from midharness.core.estimates import MIN_TASKS, Estimate
from midharness.core.records import Variant
from midharness.recipe.recipe import Recipe
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.files import read_json
from midharness.store.manifests import MANIFEST, exported_manifest


class _Online(BaseModel):
    adapter_sha256: str | None = None
    gain: Estimate | None = Field(validation_alias="difference")
    tasks: int = Field(validation_alias=AliasPath("scores", "tasks"))


class _Offline(BaseModel):
    adapter_sha256: str | None = None
    gain: Estimate | None = Field(
        default=None, validation_alias=AliasPath("verifiers", "distilled", "choice_gain")
    )
    tasks: int = Field(
        default=0, validation_alias=AliasPath("verifiers", "distilled", "choice_tasks")
    )


@dataclass(frozen=True)
class Evidence:
    is_online: bool
    gain: Estimate
    tasks: int

    @property
    def helps(self) -> bool:
        return self.gain.mean > 0

    def __str__(self) -> str:
        mean, low, high = (
            value is not None and (f"{100 * value:+.1f}" if self.is_online else f"{value:+.2f}")
            for _, value in self.gain
        )
        measure = "points of Pass@1 online" if self.is_online else "in the teacher's score offline"
        interval = f" (95% interval {low} to {high})" if low and high else ""
        return f"{mean} {measure}{interval} on {self.tasks:,} tasks"


@dataclass(frozen=True)
class Served:
    recipe: Recipe
    """With its variant settled."""
    why: str

    def __str__(self) -> str:
        settings = self.recipe.verifier
        if settings.mechanism == "first-runnable":
            return f"no verifier: {self.why}"
        kind = settings.variant if settings.compares_pairs else settings.mechanism
        return f"the {settings.kind} {kind} verifier: {self.why}"


def what_to_serve(recipe: Recipe) -> Served:
    """The variant that the recipe names, or else the best. Raises if none of them helps."""
    settings = recipe.verifier
    if settings.kind != "distilled" or not settings.compares_pairs:
        return Served(recipe, "the recipe asks for that")
    found = {v: _evidence(recipe, v) for v in get_args(Variant) if _can_serve(recipe, v)}
    if "variant" in settings.model_fields_set or not found:
        evidence = found.get(settings.variant)
        verdict = f", though it scored {evidence}" if evidence and not evidence.helps else ""
        return Served(recipe, f"the recipe {'names it' if found else 'has no export'}{verdict}")
    helping = {variant: e for variant, e in found.items() if e and e.helps}
    if helping:
        best = max(helping, key=lambda v: (helping[v].is_online, helping[v].gain.mean))
        why = f"it scored {helping[best]}"
    elif untried := [variant for variant, evidence in found.items() if evidence is None]:
        best, why = untried[0], f"it has not been evaluated on {MIN_TASKS} tasks or more"
    else:
        scores = "; ".join(f"{variant} scored {evidence}" for variant, evidence in found.items())
        raise ModelError(
            f"No adapter in {recipe.checkpoint_dir} chose better than no verifier: {scores}. Train "
            f"on more labels, or serve one anyway with --set verifier.variant={next(iter(found))}."
        )
    others = "".join(f"; {v} scored {e}" for v, e in found.items() if e and v != best)
    verifier = settings.model_copy(update={"variant": best})
    return Served(recipe.model_copy(update={"verifier": verifier}), why + others)


def _can_serve(recipe: Recipe, variant: Variant) -> bool:
    with suppress(ValidationError):
        VerifierSettings.model_validate({**dict(recipe.verifier), "variant": variant})
        return (recipe.checkpoints.export(variant) / MANIFEST).exists()
    return False


def _evidence(recipe: Recipe, variant: Variant) -> Evidence | None:
    """Online before offline, and only of the adapter that is exported now."""
    adapter = exported_manifest(recipe.checkpoints, variant).adapter_sha256
    choosers = ["adaptive"] * (recipe.verifier.mechanism == "adaptive") + ["distilled"]
    online = [recipe.data.online(f"{c}-{variant}").result for c in choosers]
    for path in filter(Path.exists, [*online, recipe.data.offline(variant).result]):
        result = read_json(path, _Online) if path in online else read_json(path, _Offline)
        if result.adapter_sha256 == adapter and result.gain and result.tasks >= MIN_TASKS:
            return Evidence(path in online, result.gain, result.tasks)
    return None


def serving_line(recipe: Recipe) -> str:
    """For a summary of what `serve` would do."""
    try:
        return f"`serve` takes {what_to_serve(recipe)}."
    except MidharnessError as refusal:
        return f"`serve` refuses to start. {refusal}"
