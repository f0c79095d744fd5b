"""Which adapter to serve, by what its evaluation found."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from pydantic import AliasPath, BaseModel, Field

from midharness.core.errors import MidharnessError, ModelError
from midharness.core.estimates import MIN_TASKS, Estimate
from midharness.core.figures import interval, points, score_change
from midharness.core.records import Variant
from midharness.recipe.specs import VerifierSpec
from midharness.store.files import read_json
from midharness.store.manifests import exported_manifest, is_exported
from midharness.verifier.adapter import fits, with_given_adapter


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
        spell = points if self.is_online else score_change
        measure = "points of Pass@1 online" if self.is_online else "in the teacher's score offline"
        span = "" if self.gain.low is None else f" (95% interval {interval(self.gain, spell)})"
        return f"{spell(self.gain.mean)} {measure}{span} on {self.tasks:,} tasks"


@dataclass(frozen=True)
class Served:
    spec: VerifierSpec
    """With its variant settled."""
    why: str

    def __str__(self) -> str:
        settings = self.spec.settings
        if settings.mechanism == "first-runnable":
            return f"no verifier: {self.why}"
        kind = settings.variant if settings.compares_pairs else settings.mechanism
        return f"the {settings.kind} {kind} verifier: {self.why}"


def what_to_serve(spec: VerifierSpec) -> Served:
    """The variant that the recipe names, or else the best. Raises if none of them helps."""
    settings = spec.settings
    if settings.kind != "distilled" or not settings.compares_pairs:
        return Served(spec, "the recipe asks for that")
    if settings.adapter:
        return Served(with_given_adapter(spec), f"verifier.adapter names {settings.adapter}")
    found = {v: _evidence(spec, v) for v in get_args(Variant) if _can_serve(spec, v)}
    if "variant" in settings.model_fields_set or not found:
        evidence = found.get(settings.variant)
        verdict = f", though its gain was {evidence}" if evidence and not evidence.helps else ""
        return Served(spec, f"the recipe {'names it' if found else 'has no export'}{verdict}")
    helping = {variant: e for variant, e in found.items() if e and e.helps}
    if helping:
        best = max(helping, key=lambda v: (helping[v].is_online, helping[v].gain.mean))
        why = f"it gained {helping[best]}"
    elif untried := [variant for variant, evidence in found.items() if evidence is None]:
        best, why = untried[0], f"it has not been evaluated on {MIN_TASKS} tasks or more"
    else:
        gains = "; ".join(f"the {v} verifier's gain was {e}" for v, e in found.items())
        raise ModelError(
            f"No adapter in {spec.checkpoints.root} chose better than no verifier: {gains}. Train "
            f"on more labels, or serve one anyway with --set verifier.variant={next(iter(found))}."
        )
    others = "".join(
        f". The {v} verifier's gain was {e}" for v, e in found.items() if e and v != best
    )
    verifier = settings.model_copy(update={"variant": best})
    return Served(replace(spec, settings=verifier), why + others)


def _can_serve(spec: VerifierSpec, variant: Variant) -> bool:
    return fits(spec.settings, variant) and is_exported(spec.checkpoints, variant)


def _evidence(spec: VerifierSpec, variant: Variant) -> Evidence | None:
    """Online before offline, and only of the adapter that is exported now."""
    adapter = exported_manifest(spec.checkpoints, variant).adapter_sha256
    choosers = ["adaptive"] * (spec.settings.mechanism == "adaptive") + ["distilled"]
    online = [spec.data.online(f"{c}-{variant}").result for c in choosers]
    for path in filter(Path.exists, [*online, spec.data.offline(variant).result]):
        result = read_json(path, _Online) if path in online else read_json(path, _Offline)
        if result.adapter_sha256 == adapter and result.gain and result.tasks >= MIN_TASKS:
            return Evidence(path in online, result.gain, result.tasks)
    return None


def serving_line(spec: VerifierSpec) -> str:
    """For a summary of what `serve` would do."""
    try:
        return f"`serve` takes {what_to_serve(spec)}."
    except MidharnessError as refusal:
        return f"`serve` refuses to start. {refusal}"
