"""report: the page and its tables, from whatever the other stages have written so far."""

import time
from pathlib import Path
from typing import get_args

from pydantic_core import to_json

from midharness.core.ids import digest
from midharness.core.records import Variant
from midharness.core.tracking import asks_for_wandb
from midharness.recipe.recipe import Recipe
from midharness.store.files import file_hash, write_text
from midharness.store.folders import DataFolder
from midharness.store.seen_keys import require_seen_keys
from midharness.store.stage import Counts, Stage, StageResult
from midharness.trajectories.recorded.folder import is_recording
from midharness.verifier.evidence import serving_line
from midharness_eval.report.findings import Findings
from midharness_eval.report.page import FOLDER, render
from midharness_eval.report.progress import Progress, progress, stage_records
from midharness_eval.report.recording import ProxyRecording, require_journal
from midharness_eval.report.sampling import sample_states
from midharness_eval.report.tables import Tables, log_to_wandb, recording_tables, tables
from midharness_eval.report.training import trainer_state

PAGE = "report.html"


def write_report(recipe: Recipe, record: Path | None = None) -> StageResult:
    """`record` is the folder of a proxy's recording, to show as well."""
    stages, record = list(progress(recipe)), record or _own_recording(recipe)
    stage = _stage(recipe, stages, record)
    page, figures = stage.outputs

    def work() -> Counts:
        require_seen_keys(recipe.corpus_source)
        findings = Findings.read(recipe, stages)
        rows = tables(findings)
        # Before any stage has run, a recording is all that there is to see.
        is_bare = record and not (findings.records or findings.online or findings.offline)
        counts = _write_page(page, None if is_bare else findings, rows, record)
        write_text(figures, to_json(rows, indent=2, inf_nan_mode="null").decode() + "\n")
        if stage.settings["wandb"]:
            log_to_wandb(recipe, rows)
        return counts

    return stage.run(work)


def write_recording_report(folder: Path) -> StageResult:
    """Needs no recipe, and adds only the page to the folder. It is always written anew."""
    require_journal(folder)
    started, page = time.monotonic(), folder / PAGE
    counts = _write_page(page, None, {}, folder)
    return StageResult("report", counts, [page], time.monotonic() - started)


def _write_page(page: Path, findings: Findings | None, rows: Tables, record: Path | None) -> Counts:
    """Adds the recording's tables to `rows`."""
    recording = None
    if record:
        require_seen_keys(DataFolder(record))
        recording = ProxyRecording.read(record)
        rows |= recording_tables(recording)
    states = sample_states(findings, recording)
    write_text(page, render(page.parent.resolve().name, findings, rows, states))
    return {
        **(rows["recording"][0] if recording else {}),
        "states_shown": len(states.states),
        "states_left_out": states.total - len(states.states),
        "texts_shortened": states.texts_shortened,
        "megabytes": page.stat().st_size / 1e6,
    }


def _own_recording(recipe: Recipe) -> Path | None:
    return recipe.data_dir if is_recording(recipe.data_dir) else None


def report_stage(recipe: Recipe) -> Stage:
    return _stage(recipe, list(progress(recipe)), _own_recording(recipe))


def _stage(recipe: Recipe, stages: list[Progress], record: Path | None) -> Stage:
    inputs = {path: "`midharness run`" for path in _sources(recipe) if path.exists()}
    if record:
        inputs[require_journal(record)] = "`midharness serve --record`"
    own_files = sorted([*FOLDER.glob("*.*"), *FOLDER.glob("[!_]*/*.*")])
    return Stage(
        "report",
        recipe.data.stage_record("report"),
        settings={
            **recipe.model_dump(include={"model", "seed", "corpus_from"}),
            "name": recipe.data_dir.resolve().name,
            "stages": [f"{each.stage}: {each.status}" for each in stages],
            "variants": recipe.train.variants,
            "serving": serving_line(recipe.verifier_spec()),
            "gold": recipe.gold and recipe.balance.labels,
            "wandb": asks_for_wandb(recipe.train.trainer.get("report_to")),
            "page": digest(*map(file_hash, own_files)),
        },
        inputs=inputs,
        outputs=[recipe.data_dir / PAGE, recipe.data_dir / "report.json"],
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
