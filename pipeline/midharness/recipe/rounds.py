"""Later rounds: each collects with the last one's verifier in the loop, and trains it further."""

from operator import attrgetter
from typing import Any

from midharness.recipe.recipe import Recipe

# A round continues the last one's adapter, in a folder beside it.
_FIXED = "model", "prompt", "train.lora", "data_dir", "checkpoint_dir", "round", "rounds"


def merged(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A section keeps the keys that `changes` does not name."""
    return settings | {
        key: merged(settings[key], value)
        if isinstance(value, dict) and isinstance(settings.get(key), dict)
        else value
        for key, value in changes.items()
    }


def objection(first: Recipe, later: Recipe) -> str | None:
    """Why `later`, still in the first round's folders, cannot be a round of it."""
    for key in _FIXED:
        if attrgetter(key)(first) != attrgetter(key)(later):
            return f"cannot change {key}. Remove it from `rounds`."
    if later.corpus_from:
        return "has nothing new to train on, with corpus_from. Remove one of the two keys."
    if later.collect is None:
        return "has no tasks to collect on. Give it a collect section (docs/collecting.md)."
    return None
