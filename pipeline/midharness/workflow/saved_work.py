"""What an interrupted stage left behind, found without opening anything large."""

from collections.abc import Iterable
from pathlib import Path

from midharness.core.records import Variant
from midharness.recipe.recipe import Recipe
from midharness.store.stage import Stage


def trials(recipe: Recipe, stage: Stage) -> str | None:
    found = _since(stage, recipe.data.harbor.glob("*/job-*/*/result.json"))
    return f"Harbor has ended {len(found):,} trials" if found else None


def replies(recipe: Recipe, stage: Stage) -> str | None:
    # Later rounds and the review write to the same ledger, but only after this stage's record.
    ledger = recipe.data.ledger
    is_begun = recipe.round == 1 and not stage.record.exists() and ledger.exists()
    return f"earlier calls are in {ledger}" if is_begun and ledger.stat().st_size else None


def checkpoint(recipe: Recipe, variant: Variant, stage: Stage) -> str | None:
    marks = recipe.checkpoint_dir.glob(f"runs/{variant}-*/checkpoint-*/complete.json")
    if found := _since(stage, marks):
        return f"{found[-1].parent} is resumed, if it has these settings"
    return None


def _since(stage: Stage, paths: Iterable[Path]) -> list[Path]:
    """Those written after the stage last finished, oldest first."""
    finished = stage.record.stat().st_mtime_ns if stage.record.exists() else 0
    dated = sorted((path.stat().st_mtime_ns, path) for path in paths)
    return [path for written, path in dated if written > finished]
