"""Later rounds: each collects with the last one's verifier in the loop, and trains it further."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# A round continues the last one's adapter, in a folder beside it.
_FIXED = ("model", "prompt", "train.lora", "data_dir", "checkpoint_dir", "corpus_from", "round")


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    """As `--set` takes them."""
    return [f"{key}={json.dumps(value, default=str)}" for key, value in _flat(changes)]


def check_changes(changes: dict[str, Any]) -> dict[str, Any]:
    for key, _ in _flat(changes):
        if any(f"{key}.".startswith(f"{fixed}.") for fixed in (*_FIXED, "rounds")):
            raise ValueError(f"a later round cannot change {key}; remove it")
    return changes


def folder_of(number: int, folder: Path, its_round: int) -> Path:
    """The folder of round `number`, given that of another round."""
    first = folder if its_round == 1 else folder.parent
    return first if number == 1 else first / f"round-{number}"


def _flat(changes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
