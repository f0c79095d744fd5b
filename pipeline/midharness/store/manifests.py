"""What an adapter's folder says about the adapter."""

from typing import Any

from pydantic import Field

from midharness.core.errors import DataError
from midharness.core.records import Record, Variant
from midharness.judging.calls import LabelPair
from midharness.judging.prompts import PromptFormat
from midharness.judging.variants.table import VARIANTS
from midharness.store.files import file_hash, read_json
from midharness.store.folders import CheckpointFolder

WEIGHTS = "adapter_model.safetensors"
ADAPTER_FILES = ("adapter_config.json", WEIGHTS)
PROVENANCE = "provenance.json"
MANIFEST = "manifest.json"
VLLM_COPY = "vllm"
GGUF = "adapter.gguf"


class Provenance(Record):
    """Written by training, when all of it is known to be true."""

    format_version: int = 1
    base_model: str
    variant: Variant
    prompt_format: PromptFormat
    masking: int = 1
    """The version of masking that its corpus was rendered with."""
    corpus_sha256: str
    task_ids: list[str]
    """The tasks that it was trained on."""
    settings: dict[str, Any]
    given_labels: bool = Field(default=False, exclude_if=lambda is_given: not is_given)
    """Whether the labels came from the user's own scores."""


class Probe(Record):
    """A fixed prompt, and the log-probabilities of some first tokens of the reply."""

    messages: list[dict[str, str]]
    tokens: list[str]
    token_ids: list[int]
    base: list[float]
    adapted: list[float]


class Manifest(Provenance):
    adapter_sha256: str
    probes: list[Probe]

    @property
    def labels(self) -> LabelPair:
        """As a server spells them, since a tokenizer may cut one. Each probe begins with them."""
        usual = VARIANTS[self.variant].labels
        first, second, *_ = self.probes[0].tokens if self.probes else usual[:2]
        return usual._replace(first=first, second=second)


def exported_manifest(checkpoints: CheckpointFolder, variant: Variant) -> Manifest:
    path = checkpoints.export(variant) / MANIFEST
    if not path.exists():
        raise DataError(f"There is no {variant} adapter at {path.parent}. Run `midharness export`.")
    return read_json(path, Manifest)


def is_exported(checkpoints: CheckpointFolder, variant: Variant) -> bool:
    return (checkpoints.export(variant) / MANIFEST).exists()


def adapter_hash(checkpoints: CheckpointFolder, variant: Variant) -> str | None:
    if is_exported(checkpoints, variant):
        return exported_manifest(checkpoints, variant).adapter_sha256
    return file_hash(checkpoints.export(variant) / WEIGHTS)
