"""Where each file of a data folder lives. docs/files.md describes their contents."""

from dataclasses import dataclass
from pathlib import Path

from midharness.core.records import Split, Variant


def round_folder(first: Path, number: int) -> Path:
    return first if number == 1 else first / f"round-{number}"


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

    def offline(self, variant: Variant) -> Path:
        return self.root / "offline" / f"{variant}.json"

    def online(self, setting: str) -> Path:
        return self.root / "online" / setting / "runs.jsonl"

    @property
    def eval_work(self) -> Path:
        return self.shared / "eval-work"

    def stage_record(self, stage: str) -> Path:
        return self.root / "stages" / f"{stage}.json"
