"""Telling whether two recipes mean the same model, without loading it."""

import hashlib
from pathlib import Path

_SLICES, _SLICE_BYTES = 64, 4_096


def model_identity(model: str) -> str:
    """A Hub name, or else a fingerprint that outlasts moving a folder, but not changing it."""
    folder = Path(model)
    if not folder.is_dir():
        return model
    fingerprint = hashlib.sha256()
    for pattern in "config.json", "*.safetensors", "*.bin", "tokenizer*.json", "*.jinja":
        for path in sorted(folder.glob(pattern)):
            # Training changes weights throughout, and reading them all would take a minute.
            size = path.stat().st_size
            with path.open("rb") as content:
                for offset in range(0, size, max(size // _SLICES, _SLICE_BYTES)):
                    content.seek(offset)
                    fingerprint.update(content.read(_SLICE_BYTES))
    return f"folder {fingerprint.hexdigest()[:24]}"
