"""What of an adapter's provenance may leave this machine."""

from pathlib import PurePath
from typing import Any

from midharness.store.manifests import Manifest

# Any other text among the trainer's settings may be a path or a token.
_PLAIN_TEXTS = {"model", "grouping", "targets", "optim", "lr_scheduler_type"}


def has_local_base(manifest: Manifest) -> bool:
    """Training records a folder's fingerprint in place of its name."""
    return bool(manifest.settings.get("model") != manifest.base_model)


def shareable(manifest: Manifest) -> Manifest:
    """Without paths, tokens, or the tasks' names, which may tell what the tasks were."""
    base = PurePath(manifest.base_model).name if has_local_base(manifest) else manifest.base_model
    settings = _without_free_text(manifest.settings)
    return manifest.model_copy(update={"base_model": base, "task_ids": [], "settings": settings})


def _without_free_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_free_text(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key in _PLAIN_TEXTS or not isinstance(value, str | list)
    }
