"""What a stage was run with, so that current work is skipped and stale work is redone."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from midharness.core.errors import DataError
from midharness.core.records import Record
from midharness.store.files import exclusive, file_hash, read_json, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

Counts = Mapping[str, int | float | None]
"""What a stage took in, gave out, dropped and measured, by plain names such as `pairs_judged`."""


class StageRecord(Record):
    format_version: int
    settings: dict[str, Any]
    inputs: dict[str, str | None]
    outputs: dict[str, str | None]
    counts: Counts
    seconds: float


def saved_record(path: Path) -> StageRecord | None:
    if not path.exists():
        return None
    try:
        saved = read_json(path, StageRecord)
    except DataError as error:
        raise DataError(f"{error} Or delete it, which redoes {path.stem}.") from None
    if saved.format_version > FORMAT_VERSION:
        raise DataError(f"{path} was written by a newer midharness. Upgrade this one.")
    return saved


def saved_settings(path: Path) -> dict[str, Any]:
    """Empty if the stage has not run."""
    return saved.settings if (saved := saved_record(path)) else {}


@dataclass(frozen=True)
class StageResult:
    name: str
    counts: Counts
    outputs: list[Path]
    seconds: float | None
    """None when the stage was current, and did no work."""


@dataclass(frozen=True)
class Stage:
    name: str
    record: Path
    settings: Mapping[str, object]
    """Whatever shapes the outputs, and nothing else."""
    inputs: Mapping[Path, str] = field(default_factory=dict)
    """Each file that is read, and the command that makes it."""
    outputs: list[Path] = field(default_factory=list)
    unfinished: str | None = None
    """What is left to do, though the record may be current."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """By dotted key: what a record that lacks the setting was made with. Otherwise it is None."""
    ignored: Collection[str] = ()
    """Patterns of dotted keys that a stored record may hold, though they shape nothing."""
    editable: Collection[str] = ()
    """The names of outputs that are the user's to edit, and so only have to exist."""

    def run(self, work: Callable[[], Counts], *, redo: str | None = None) -> StageResult:
        """Do `work` unless its outputs are current. `redo` is a reason to do it anyway."""
        self.require_inputs()
        with exclusive(self.record):
            reason = redo or self.unfinished or self.why_stale()
            if reason is None:
                counts = read_json(self.record, StageRecord).counts
                return StageResult(self.name, counts, self.outputs, None)
            log.info("%s: %s", self.name, reason)
            inputs, started = _hashes(list(self.inputs)), time.monotonic()
            counts = work()
            return self.finish(counts, inputs, time.monotonic() - started)

    def require_inputs(self) -> None:
        for path, command in self.inputs.items():
            if not path.exists():
                raise DataError(f"{self.name} needs {path}, which is missing. Run {command} first.")

    def saved(self) -> StageRecord | None:
        return saved_record(self.record)

    def changed_settings(self, saved: StageRecord) -> list[str]:
        changed = _differences(saved.settings, to_jsonable_python(self.settings), self.defaults)
        return [key for key in changed if not any(fnmatchcase(key, p) for p in self.ignored)]

    def why_stale(self) -> str | None:
        saved = self.saved()
        if saved is None:
            return "not run yet"
        if changed := self.changed_settings(saved):
            return f"{', '.join(changed)} changed"
        if changed := list(_differences(saved.inputs, _hashes(list(self.inputs)), {})):
            return f"{', '.join(changed)} changed"
        outputs = _hashes(self.outputs)
        edits = {name: outputs[name] for name in self.editable if outputs[name]}
        if changed := list(_differences(saved.outputs | edits, outputs, {})):
            return f"{', '.join(changed)} is missing or was edited"
        return None

    def finish(self, counts: Counts, inputs: dict[str, str | None], seconds: float) -> StageResult:
        record = StageRecord(
            format_version=FORMAT_VERSION,
            settings=to_jsonable_python(self.settings),
            inputs=inputs,
            outputs=_hashes(self.outputs),
            counts=dict(counts),
            seconds=round(seconds, 3),
        )
        write_json(self.record, record)
        return StageResult(self.name, record.counts, self.outputs, seconds)


def _hashes(paths: list[Path]) -> dict[str, str | None]:
    """By file name, so that a folder stays current when it moves. Twins get their parent's too."""
    names = [path.name for path in paths]
    return {
        path.name if names.count(path.name) == 1 else f"{path.parent.name}/{path.name}": (
            file_hash(path)
        )
        for path in paths
    }


def _differences(
    old: object, new: object, defaults: Mapping[str, object], key: str = ""
) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            inner = f"{key}.{name}" if key else name
            was = old.get(name, defaults.get(inner))
            yield from _differences(was, new.get(name), defaults, inner)
    elif old != new:
        yield key
