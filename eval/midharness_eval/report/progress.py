"""Which stages have run, and which were overtaken by a change to their inputs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from midharness.recipe.recipe import Recipe
from midharness.store.files import file_hash, read_json
from midharness.store.labels import corpus_labels
from midharness.store.stage import StageRecord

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


def progress(
    recipe: Recipe, records: Mapping[str, StageRecord], comparable: Set[str]
) -> Iterator[Progress]:
    """`comparable` names the online settings that ran under the latest conditions."""
    # Adapters and corpora are large, so their stages' records stand in for them.
    hashes: dict[str, set[str | None]] = defaultdict(set)
    earlier = [path for last in recipe.earlier_rounds[-1:] for path in stage_records(last).values()]
    for record in *records.values(), *(read_json(p, StageRecord) for p in earlier if p.exists()):
        for name, content in record.outputs.items():
            hashes[PurePath(name).name].add(content)
    source = recipe.corpus_source
    hashes |= {
        path.name: {file_hash(path)} for path in (source.runs, source.pairs, source.judgments)
    }

    optional = {*OPTIONAL, *(() if recipe.gold else ("branch", "eval gold"))}
    if "gold" in (recipe.balance.labels, corpus_labels(source)):
        optional.add("judge")
    for stage in stage_records(recipe):
        if (saved := records.get(stage)) is None:
            if stage not in optional:
                yield Progress(stage, "not run")
        elif any(h not in hashes.get(PurePath(n).name, {h}) for n, h in saved.inputs.items()):
            yield Progress(stage, "out of date", saved.seconds)
        elif stage.startswith("eval online") and stage.split()[-1] not in comparable:
            yield Progress(stage, "left out", saved.seconds)
        else:
            pending = saved.counts.get("pairs_pending")
            yield Progress(stage, "unfinished" if pending else "done", saved.seconds)
