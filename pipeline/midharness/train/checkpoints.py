"""Finding the checkpoint that a killed run goes on from."""

import logging
from pathlib import Path

from midharness.core.errors import DataError
from midharness.core.records import Record
from midharness.store.files import read_json, write_json

log = logging.getLogger(__name__)

_MARK = "complete.json"


class _Mark(Record):
    sizes: dict[str, int]
    totals: dict[str, int]
    """Rows and tokens so far."""


def mark_complete(folder: Path, step: int, totals: dict[str, int]) -> None:
    """Call this once every process has saved its part."""
    checkpoint = folder / f"checkpoint-{step}"
    write_json(checkpoint / _MARK, _Mark(sizes=_sizes(checkpoint), totals=totals))


def totals_at(checkpoint: Path) -> dict[str, int]:
    return read_json(checkpoint / _MARK, _Mark).totals


def last_complete(folder: Path) -> Path | None:
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}
    found = [path for path, step in steps.items() if step.isdecimal()]
    for checkpoint in sorted(found, key=lambda path: -int(steps[path])):
        if _is_complete(checkpoint):
            log.info("Resuming from %s.", checkpoint)
            return checkpoint
        log.warning("%s is incomplete, and is passed over.", checkpoint)
    return None


def _is_complete(checkpoint: Path) -> bool:
    """Files that came later, such as a file manager's own, do no harm."""
    try:
        return read_json(checkpoint / _MARK, _Mark).sizes.items() <= _sizes(checkpoint).items()
    except (FileNotFoundError, DataError):
        return False


def _sizes(checkpoint: Path) -> dict[str, int]:
    return {
        path.relative_to(checkpoint).as_posix(): path.stat().st_size
        for path in checkpoint.rglob("*")
        if path.is_file() and path.name != _MARK
    }
