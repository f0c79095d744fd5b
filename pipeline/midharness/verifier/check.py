"""The start-up check. Every serving stack can drop or misapply an adapter without a word."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from midharness.core.errors import ModelError
from midharness.llm.model import VerifierModel, verifier_request
from midharness.llm.server import ServerModel
from midharness.store.files import file_hash
from midharness.store.manifests import WEIGHTS, Manifest, Probe
from midharness.verifier.adapter import UNCHECKED

# All of the mean gap over the probes' tokens. An adapter's effect is its own gap from the base.
ROUNDING_NATS = 0.3
"""What bfloat16 may cause. docs/benchmarks.md has the measurements."""
ROUNDING_SHARE = 1 / 20
"""Of the effect, where that is more."""
MOST_SHARE = 1 / 5
"""Of the effect. A quantised model may be this far off, and its two sides are still told apart."""
# A server may start on the first calls alone, but then batches those that waited.
MIXED_COPIES = 4

ProbeReplies = Sequence[dict[str, float]]
"""For each probe, the log-probabilities of the likeliest first tokens."""


def check_files(manifest: Manifest, folder: Path) -> None:
    if file_hash(folder / WEIGHTS) != manifest.adapter_sha256:
        raise ModelError(
            f"{folder / WEIGHTS} is not the file that was exported. "
            f"Run `midharness export` again. {UNCHECKED}"
        )


async def check_logprobs(model: VerifierModel) -> None:
    """Without them, a verifier that reads one token would fall back at every step."""
    await model.likeliest(verifier_request([{"role": "user", "content": "Reply A or B."}]))


async def check_served(
    manifest: Manifest, base_model: VerifierModel, adapted_model: VerifierModel, adapter: str
) -> None:
    """Some servers misapply an adapter only in a mixed batch, so both sides are asked at once."""

    probes, is_one = manifest.probes, base_model is adapted_model
    sides = [(base_model, None), (adapted_model, adapter)]
    copies = MIXED_COPIES if is_one and isinstance(base_model, ServerModel) else 0
    mixed = await asyncio.gather(*(_ask(*side, probes) for side in sides * copies))
    base, adapted = [await _ask(*side, probes) for side in sides]
    problem = _problem(manifest, base, adapted, adapter, same_weights=is_one)
    if (
        problem is None
        and any(
            _problem(manifest, *together, adapter, same_weights=True)
            # Quantisation moves a reply alike in any batch, so it excuses nothing here.
            or max(map(_largest_move, together, (base, adapted))) > _rounding(probes)
            for together in zip(mixed[::2], mixed[1::2], strict=True)
        )
    ):
        problem = (
            "The server answers rightly one call at a time, but mixes the base model and the "
            "adapter up when their calls arrive together. Upgrade it, or serve the model from "
            "`midharness export --merge` on a second server, and set verifier.base_url."
        )
    if problem:
        raise ModelError(f"{problem} {UNCHECKED}")


def _effect(probes: Sequence[Probe]) -> float:
    return fmean(abs(a - b) for p in probes for a, b in zip(p.adapted, p.base, strict=True))


def _rounding(probes: Sequence[Probe]) -> float:
    return max(ROUNDING_NATS, ROUNDING_SHARE * _effect(probes))


def _tolerance(probes: Sequence[Probe]) -> float:
    return max(ROUNDING_NATS, MOST_SHARE * _effect(probes))


def _adapter_tolerance(probes: Sequence[Probe], base_gap: float) -> float:
    """Two training runs differ by far less than their effect, so only an inexact base widens it."""
    if_exact = min(ROUNDING_NATS, MOST_SHARE * _effect(probes))
    return min(max(if_exact, 2 * base_gap), _tolerance(probes))


def _problem(
    manifest: Manifest,
    base: ProbeReplies,
    adapted: ProbeReplies,
    adapter: str,
    *,
    same_weights: bool,
) -> str | None:
    probes = manifest.probes
    if _answers_as("adapted", base, probes, rather_than="base"):
        return (
            "The generator answers as the adapter does, so the adapter is on for every call. "
            "Serve the base model under its own name, unmerged."
        )
    if (gap := _gap(base, probes, "base")) > (limit := _tolerance(probes)):
        return (
            f"The base model is {gap:.2f} nats from what export recorded, and may be {limit:.2f}. "
            f"Likely causes: weights other than {manifest.base_model}, coarse quantisation, or "
            "another chat template. Serve the model that the adapter was trained on."
        )
    if adapted == base or _answers_as("base", adapted, probes, rather_than="adapted"):
        return (
            f"The model {adapter!r} answers as the base does, so the adapter is ignored. Likely "
            "causes: a server that was started without it or disregards `model`, or tensor names "
            "that do not fit the served class. Restart the server with the export's serve.sh."
        )
    limit = _adapter_tolerance(probes, gap)
    if not same_weights:  # The base says little of how exact another server is.
        limit = max(limit, _rounding(probes))
    if (gap := _gap(adapted, probes, "adapted")) > limit:
        return (
            f"The model {adapter!r} is {gap:.2f} nats from what export recorded, and may be "
            f"{limit:.2f}. Likely causes: an older adapter, or one that is not the "
            f"{manifest.variant} variant. Restart the server with the export's serve.sh."
        )
    return None


async def _ask(model: VerifierModel, adapter: str | None, probes: Sequence[Probe]) -> ProbeReplies:
    """A cached prompt would hide a fault, or carry one from a mixed batch to a call made alone."""
    requests = (verifier_request(p.messages, adapter=adapter, uncached=True) for p in probes)
    return [await model.likeliest(request) for request in requests]


def _answers_as(
    side: str, served: ProbeReplies, probes: Sequence[Probe], *, rather_than: str
) -> bool:
    """On any probe, since a fault may strike a single call."""
    return any(
        _gap([one], [probe], side) < min(_gap([one], [probe], rather_than), _tolerance(probes))
        for one, probe in zip(served, probes, strict=True)
    )


def _gap(served: ProbeReplies, probes: Sequence[Probe], side: str) -> float:
    """The mean distance from one side's record, over the tokens that it and the server share."""
    gaps = [
        gap
        for logprobs, probe in zip(served, probes, strict=True)
        for gap in _gaps(logprobs, zip(probe.tokens, getattr(probe, side), strict=True))
    ]
    return fmean(gaps) if gaps else float("inf")


def _largest_move(served: ProbeReplies, earlier: ProbeReplies) -> float:
    pairs = zip(served, earlier, strict=True)
    return max(fmean(_gaps(now, before.items()) or [0.0]) for now, before in pairs)


def _gaps(logprobs: dict[str, float], expected: Iterable[tuple[str, float]]) -> list[float]:
    floor = min(logprobs.values())
    return [
        abs(logprobs.get(token, floor) - value)
        for token, value in expected
        # U+FFFD is part of a character, which many tokens spell alike. A token that is missing
        # counts if it should have been among the likeliest.
        if "\ufffd" not in token and (token in logprobs or value > floor)
    ]
