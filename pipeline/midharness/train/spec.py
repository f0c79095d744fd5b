"""What one adapter is trained from, and where it goes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midharness.core.records import Variant
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.train_settings import Train
from midharness.store.folders import CheckpointFolder, DataFolder


@dataclass(frozen=True)
class TrainingSpec:
    variant: Variant
    model: str
    seed: int
    settings: Train
    source: DataFolder
    checkpoints: CheckpointFolder
    earlier_adapter: Path | None = None
    """It is trained further, in place of a new one."""

    @property
    def corpus(self) -> Path:
        return self.source.corpus(self.variant, "train")

    @property
    def verdict_first(self) -> float | None:
        return self.settings.verdict_first if VARIANTS[self.variant].writes else None

    @property
    def trainer(self) -> dict[str, Any]:
        """The `SFTConfig` fields that the user chose."""
        return self.settings.trainer_settings(self.variant)
