"""The start-up check. Every serving stack can drop or misapply an adapter without a word."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from midharness.core.errors import ModelError
from midharness.llm.model import VerifierModel, verifier_request
from midharness.llm.server import ServerModel
from midharness.store.files import file_hash
from midharness.store.manifests import WEIGHTS, Manifest, Probe
from midharness.verifier.adapter import UNCHECKED

# Of the mean gap over the probes' tokens. docs/serving.md has what bfloat16 alone causes.
TOLERANCE_NATS = 0.3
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

    async def problem_in(copies: int) -> str | None:
        sides = [(base_model, None), (adapted_model, adapter)] * copies
        served = await asyncio.gather(*(_ask(*side, manifest.probes) for side in sides))
        pairs = zip(served[::2], served[1::2], strict=True)
        return next(filter(None, (_problem(manifest, *pair, adapter) for pair in pairs)), None)

    shares_batches = base_model is adapted_model and isinstance(base_model, ServerModel)
    if (problem := await problem_in(MIXED_COPIES if shares_batches else 1)) is None:
        return
    if shares_batches:
        base = await _ask(base_model, None, manifest.probes)
        adapted = await _ask(adapted_model, adapter, manifest.probes)
        problem = _problem(manifest, base, adapted, adapter) or (
            "The server answers rightly one call at a time, but mixes the base model and the "
            "adapter up when their calls arrive together. Upgrade it, or serve the model from "
            "`midharness export --merge` on a second server, and set verifier.base_url."
        )
    raise ModelError(f"{problem} {UNCHECKED}")


def _problem(
    manifest: Manifest, base: ProbeReplies, adapted: ProbeReplies, adapter: str
) -> str | None:
    probes = manifest.probes
    if _answers_as("adapted", base, probes, rather_than="base"):
        return (
            "The generator answers as the adapter does, so the adapter is on for every call. "
            "Serve the base model under its own name, unmerged."
        )
    if (gap := _gap(base, probes, "base")) > TOLERANCE_NATS:
        return (
            f"The base model is {gap:.2f} nats from what export recorded. Likely causes: "
            f"weights other than {manifest.base_model}, quantisation, or another chat template. "
            "Serve the model that the adapter was trained on."
        )
    if adapted == base or _answers_as("base", adapted, probes, rather_than="adapted"):
        return (
            f"The model {adapter!r} answers as the base does, so the adapter is ignored. Likely "
            "causes: a server that disregards `model`, or tensor names that do not fit the served "
            "class. Start the server with the command in the export's serve.sh."
        )
    if (gap := _gap(adapted, probes, "adapted")) > TOLERANCE_NATS:
        return (
            f"The model {adapter!r} is {gap:.2f} nats from what export recorded. Likely causes: "
            f"an older adapter, or one that is not the {manifest.variant} variant. "
            "Restart the server with the command in the export's serve.sh."
        )
    return None


async def _ask(model: VerifierModel, adapter: str | None, probes: Sequence[Probe]) -> ProbeReplies:
    return [await model.likeliest(verifier_request(p.messages, adapter=adapter)) for p in probes]


def _answers_as(
    side: str, served: ProbeReplies, probes: Sequence[Probe], *, rather_than: str
) -> bool:
    """On any probe, since a fault may strike a single call."""
    return any(
        _gap([one], [probe], side) < min(_gap([one], [probe], rather_than), TOLERANCE_NATS)
        for one, probe in zip(served, probes, strict=True)
    )


def _gap(served: ProbeReplies, probes: Sequence[Probe], side: str) -> float:
    """The mean distance from one side's record, over the tokens that it and the server share."""
    gaps = []
    for logprobs, probe in zip(served, probes, strict=True):
        floor = min(logprobs.values())
        for token, recorded in zip(probe.tokens, getattr(probe, side), strict=True):
            if "\ufffd" in token:
                continue  # Part of a character, which many tokens spell alike.
            if token in logprobs:
                gaps.append(abs(logprobs[token] - recorded))
            elif recorded > floor:
                gaps.append(recorded - floor)  # It should have been among the likeliest.
    return fmean(gaps) if gaps else float("inf")
