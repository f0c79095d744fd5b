"""Which stages have run, and which were overtaken by a change."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from midharness.core.errors import MidharnessError
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json
from midharness.store.stage import StageRecord
from midharness.workflow.order import plan_round
from midharness.workflow.plan import Planned
from midharness_eval.results import load_online

# A pipeline is complete without these, so they are listed only if they ran.
OPTIONAL = ("collect", "import", "resample", "audit")


@dataclass(frozen=True)
class Progress:
    stage: str
    status: Literal["done", "unfinished", "out of date", "left out", "not run"]
    seconds: float | None = None


def stage_records(recipe: Recipe) -> dict[str, Path]:
    """Where each stage's record is or will be, in the pipeline's order."""
    names = "collect", "import", "resample", "pairs", "judge", "audit", "branch", "balance"
    paths = {name: recipe.corpus_source.stage_record(name) for name in names}
    for command, prefix, place in (
        ("train", "train", recipe.checkpoints.stage_record),
        ("export", "export", recipe.checkpoints.stage_record),
        ("eval offline", "offline", recipe.data.stage_record),
    ):
        paths |= {f"{command} {v}": place(f"{prefix}-{v}") for v in recipe.train.variants}
    paths["eval gold"] = recipe.data.stage_record("eval-gold")
    base = recipe.data.stage_record("online-base")
    for path in sorted(base.parent.glob("online-*.json")) or [base]:
        paths[f"eval {path.stem.replace('-', ' ', 1)}"] = path
    return paths


def progress(recipe: Recipe) -> Iterator[Progress]:
    """Each stage judges itself, as it does for `run` and `status`."""
    planned = {each.name: each for each in plan_round(recipe, confirm=lambda quote: False)}
    comparable = {f"eval online {result.setting}" for result in load_online(recipe)}
    for name, path in stage_records(recipe).items():
        if not path.exists():
            if name not in OPTIONAL and (name in planned or name == "eval online base"):
                yield Progress(name, "not run")
        elif name.startswith("eval online") and name not in comparable:
            yield Progress(name, "left out", read_json(path, StageRecord).seconds)
        else:
            yield Progress(name, _status(planned.get(name)), read_json(path, StageRecord).seconds)


def _status(planned: Planned | None) -> Literal["done", "unfinished", "out of date"]:
    if planned is None:
        return "done"  # It was asked for by name, so the recipe does not give its settings.
    try:
        stage = planned.stage()
        return "out of date" if stage.why_stale() else "unfinished" if stage.unfinished else "done"
    except MidharnessError:
        return "out of date"
