"""report: the page and its tables, from whatever the other stages have written so far."""

from pathlib import Path
from typing import get_args

from pydantic_core import to_json

from midharness.core.ids import digest
from midharness.core.records import Variant
from midharness.core.tracking import asks_for_wandb
from midharness.recipe.recipe import Recipe
from midharness.store.files import file_hash, write_text
from midharness.store.seen_keys import require_seen_keys
from midharness.store.stage import Counts, Stage, StageResult
from midharness_eval.report.findings import Findings
from midharness_eval.report.page import render
from midharness_eval.report.progress import Progress, progress, stage_records
from midharness_eval.report.sampling import sample_states
from midharness_eval.report.tables import log_to_wandb, tables
from midharness_eval.report.training import trainer_state


def write_report(recipe: Recipe) -> StageResult:
    stages = list(progress(recipe))
    stage = _stage(recipe, stages)
    page, figures = stage.outputs

    def work() -> Counts:
        require_seen_keys(recipe.corpus_source)
        findings, states = Findings.read(recipe, stages), sample_states(recipe)
        rows = tables(findings)
        write_text(page, render(findings, rows, states))
        write_text(figures, to_json(rows, indent=2, inf_nan_mode="null").decode() + "\n")
        if stage.settings["wandb"]:
            log_to_wandb(recipe, rows)
        return {
            "states_shown": len(states.states),
            "states_left_out": states.total - len(states.states),
            "texts_shortened": states.texts_shortened,
            "megabytes": page.stat().st_size / 1e6,
        }

    return stage.run(work)


def report_stage(recipe: Recipe) -> Stage:
    return _stage(recipe, list(progress(recipe)))


def _stage(recipe: Recipe, stages: list[Progress]) -> Stage:
    return Stage(
        "report",
        recipe.data.stage_record("report"),
        settings={
            **recipe.model_dump(include={"model", "seed", "corpus_from"}),
            "name": recipe.data_dir.resolve().name,
            "stages": [f"{each.stage}: {each.status}" for each in stages],
            "variants": recipe.train.variants,
            "gold": recipe.gold and recipe.balance.labels,
            "wandb": asks_for_wandb(recipe.train.trainer.get("report_to")),
            "page": digest(*map(file_hash, sorted(Path(__file__).parent.glob("*.*")))),
        },
        inputs={path: "`midharness run`" for path in _sources(recipe) if path.exists()},
        outputs=[recipe.data_dir / "report.html", recipe.data_dir / "report.json"],
    )


def _sources(recipe: Recipe) -> list[Path]:
    source = recipe.corpus_source
    paths = [source.runs, source.pairs, source.judgments, source.failures, source.split]
    paths += [source.ledger, recipe.data.ledger, *stage_records(recipe).values()]
    paths += [source.gold.labels, recipe.data.gold.result]
    for variant in get_args(Variant):
        offline = recipe.data.offline(variant)
        paths += [trainer_state(recipe, variant), offline.result, offline.answers, offline.review]
    return [*paths, *sorted((recipe.data_dir / "online").glob("*/[!.]*.json*"))]
