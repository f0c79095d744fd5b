"""Where each file lives. docs/files.md describes their contents."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from midharness.core.records import Split, Variant


def round_folder(first: Path, number: int) -> Path:
    return first if number == 1 else first / f"round-{number}"


class GoldFiles(NamedTuple):
    branches: Path
    labels: Path
    trials: Path
    """Harbor's jobs."""
    result: Path
    """Of `eval gold`."""


class OfflineFiles(NamedTuple):
    result: Path
    answers: Path
    review: Path


class OnlineFiles(NamedTuple):
    runs: Path
    result: Path
    tournaments: Path
    between_runs: Path
    """Each `RunChoice` of Best-of-T, or each `Summary` of Sequential Refine."""


@dataclass(frozen=True)
class CheckpointFolder:
    root: Path

    def adapter(self, variant: Variant) -> Path:
        return self.root / variant

    def export(self, variant: Variant) -> Path:
        return self.root / "export" / variant

    def stage_record(self, stage: str) -> Path:
        """Beside the checkpoints, since several recipes may train on one data folder."""
        return self.root / "stages" / f"{stage}.json"


@dataclass(frozen=True)
class DataFolder:
    root: Path
    first_round: Path | None = None

    @property
    def shared(self) -> Path:
        """Where answers that cost time or money are kept, for all rounds to use."""
        return self.first_round or self.root

    @property
    def runs(self) -> Path:
        return self.root / "runs.jsonl"

    @property
    def transcripts(self) -> Path:
        """The generator's own messages. They hold its reasoning, so no prompt may use them."""
        return self.root / "transcripts.jsonl"

    @property
    def collected(self) -> Path:
        """The ids of the runs that `collect` made here, which are the only ones it replaces."""
        return self.root / "collected.json"

    @property
    def samples(self) -> Path:
        return self.shared / "samples.jsonl"

    @property
    def sources(self) -> Path:
        """The models and servers that gave the samples."""
        return self.shared / "sources.json"

    @property
    def replaced_runs(self) -> Path:
        """Holds a numbered data folder for each time that `collect` set runs aside."""
        return self.root / "replaced-runs"

    @property
    def resample_limit(self) -> Path:
        return self.root / "resample-limit.json"

    @property
    def resample_source(self) -> Path:
        """Whose candidates are stored."""
        return self.root / "resample-source.json"

    @property
    def seen_keys(self) -> Path:
        return self.root / "seen-keys.json"

    @property
    def pairs(self) -> Path:
        return self.root / "pairs.jsonl"

    @property
    def ledger(self) -> Path:
        return self.shared / "ledger.jsonl"

    @property
    def judgments(self) -> Path:
        return self.root / "judgments.jsonl"

    @property
    def failures(self) -> Path:
        return self.root / "failures.jsonl"

    @property
    def split(self) -> Path:
        return self.root / "split.json"

    @property
    def corpus_dir(self) -> Path:
        return self.root / "corpus"

    @property
    def prompt_format(self) -> Path:
        """What the corpus was rendered with, which its adapters must be served with."""
        return self.corpus_dir / "prompt_format.json"

    def corpus(self, variant: Variant, split: Split) -> Path:
        return self.corpus_dir / variant / f"{split}.parquet"

    @property
    def harbor(self) -> Path:
        """The jobs that `collect` ran."""
        return self.root / "harbor"

    @property
    def gold(self) -> GoldFiles:
        names = "branches.jsonl", "gold_judgments.jsonl", "harbor", "evaluation.json"
        return GoldFiles(*(self.root / "gold" / name for name in names))

    def offline(self, variant: Variant) -> OfflineFiles:
        endings = "json", "answers.jsonl", "review.json"
        return OfflineFiles(*(self.root / "offline" / f"{variant}.{ending}" for ending in endings))

    def online(self, setting: str) -> OnlineFiles:
        names = "runs.jsonl", "result.json", "tournaments.jsonl", "between-runs.jsonl"
        return OnlineFiles(*(self.root / "online" / setting / name for name in names))

    def of_round(self, number: int) -> "DataFolder":
        return DataFolder(round_folder(self.shared, number), self.shared if number > 1 else None)

    @property
    def eval_work(self) -> Path:
        return self.shared / "eval-work"

    def stage_record(self, stage: str) -> Path:
        return self.root / "stages" / f"{stage}.json"
