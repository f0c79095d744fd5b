"""A file of labels that a stage writes and a person may correct. Corrections stay in force."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Judgment, Record
from midharness.store.files import (
    file_hash,
    parse_record,
    read_json,
    record_lines,
    write_json,
    write_jsonl,
)
from midharness.store.stage import Counts, saved_record

log = logging.getLogger(__name__)

Remake = Callable[[], Iterable[Judgment]]
"""Gives the stage's own labels, for a file that was edited before it was tracked."""

_KINDS = "changed", "added", "removed"


class _Originals(Record):
    digests: dict[str, str]
    """By pair: the label as the stage made it. A line that differs is a person's."""
    replacing: str | None = None
    """The hash of the file while it is being replaced, in case of a kill."""
    replaced_digests: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class WrittenLabels:
    labels: list[Judgment]
    corrected: set[str]
    counts: Counts


def read_judgments(path: Path) -> dict[str, Judgment]:
    labels: dict[str, Judgment] = {}
    lines: dict[str, int] = {}
    with path.open("rb") as file:
        for number, _, line in record_lines(file):
            label = parse_record(Judgment, line, path, number)
            if (first := lines.setdefault(label.pair_id, number)) != number:
                raise DataError(
                    f"{path} labels pair {label.pair_id} twice, on lines {first} and {number}. "
                    "Remove one of them."
                )
            labels[label.pair_id] = label
    return labels


def describe_corrections(counts: Counts) -> str | None:
    found = [f"{n:,} {kind}" for kind in _KINDS if (n := counts.get(f"labels_{kind}_by_hand"))]
    return f"a person corrected labels by hand ({', '.join(found)})" if found else None


class LabelFile:
    """Deleting or emptying the file gives up its corrections."""

    def __init__(self, path: Path, stage_record: Path) -> None:
        self._path, self._record = path, stage_record
        self._originals = path.with_name(f"{path.stem}.originals.json")

    def read(self) -> dict[str, Judgment]:
        return read_judgments(self._path) if self._path.exists() else {}

    def start_tracking(self, remake: Remake) -> None:
        """Before any work, so that a file that cannot be read costs nothing."""
        labels = self.read()
        if labels and not self._originals.exists():
            write_json(self._originals, _Originals(digests=self._digests(labels, remake)))

    def corrections(self, remake: Remake | None = None) -> dict[str, Judgment | None]:
        """By pair. None is a label that was removed."""
        labels = self.read()
        return _differing(labels, self._digests(labels, remake))

    def write(self, made: Iterable[Judgment]) -> WrittenLabels:
        """`made`, with the corrections that the file holds now."""
        found = self.read()
        before = self._digests(found, None)
        corrections = _differing(found, before)
        own = {label.pair_id: label for label in made if label.pair_id not in corrections}
        digests = _digests_of(own.values()) | {p: before[p] for p in corrections if p in before}
        digests = dict(sorted(digests.items()))
        labels = sorted(filter(None, [*own.values(), *corrections.values()]), key=_pair_id)
        replacing = file_hash(self._path)
        write_json(
            self._originals,
            _Originals(digests=digests, replacing=replacing, replaced_digests=before),
        )
        write_jsonl(self._path, labels)
        write_json(self._originals, _Originals(digests=digests))
        kinds = Counter(
            "removed" if label is None else "changed" if pair_id in before else "added"
            for pair_id, label in corrections.items()
        )
        counts = {f"labels_{kind}_by_hand": kinds[kind] for kind in _KINDS if kinds[kind]}
        if by_hand := describe_corrections(counts):
            log.info("In %s, %s. They stay until the file is deleted.", self._path, by_hand)
        return WrittenLabels(labels, set(corrections), counts)

    def _digests(self, labels: dict[str, Judgment], remake: Remake | None) -> dict[str, str]:
        if not labels:
            return {}
        if self._originals.exists():
            saved = read_json(self._originals, _Originals)
            was_killed = saved.replacing and saved.replacing == file_hash(self._path)
            return saved.replaced_digests if was_killed else saved.digests
        record = saved_record(self._record)
        is_as_written = record and file_hash(self._path) in record.outputs.values()
        if remake is None or (record and is_as_written and not describe_corrections(record.counts)):
            return _digests_of(labels.values())
        # Without a record, nothing shows that a missing label was ever in the file.
        return _digests_of(label for label in remake() if record or label.pair_id in labels)


def _differing(labels: dict[str, Judgment], digests: dict[str, str]) -> dict[str, Judgment | None]:
    now = _digests_of(labels.values())
    return {p: labels.get(p) for p in now.keys() | digests.keys() if now.get(p) != digests.get(p)}


def _digests_of(labels: Iterable[Judgment]) -> dict[str, str]:
    return {j.pair_id: digest(j.winner, j.score_a, j.score_b, j.reasoning) for j in labels}


def _pair_id(label: Judgment) -> str:
    return label.pair_id
