"""collect: run the agent on its tasks, recording every candidate."""

import logging
from itertools import count
from statistics import fmean

from pydantic import RootModel

from midharness.core.errors import DataError
from midharness.core.records import Pair, Run
from midharness.environments.interface import Attempts, Player
from midharness.environments.table import environment_for
from midharness.llm.sources import note_source
from midharness.recipe.recipe import Recipe
from midharness.recipe.sections import Collect
from midharness.store.files import file_hash, read_json, read_jsonl, write_json
from midharness.store.folders import DataFolder
from midharness.store.manifests import exported_manifest
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult, saved_record
from midharness.trajectories.endings import Ending
from midharness.trajectories.run_store import RunStore, edit_runs

log = logging.getLogger(__name__)

RunIds = RootModel[list[str]]
_SIZES = {"collect.tasks", "collect.runs"}


def collect(recipe: Recipe) -> StageResult:
    """The runs that it made before are kept or set aside."""
    stage, player = collect_stage(recipe), _player(recipe)
    if recipe.round > 1 and (verifier := player.verifier):
        # Says so, if the last round has not been exported.
        exported_manifest(verifier.checkpoints, verifier.settings.variant)

    def work() -> Counts:
        saved, environment = stage.saved(), environment_for(recipe.tasks_to_collect())
        is_same_set = saved is not None and set(stage.changed_settings(saved)) <= _SIZES
        attempts = environment.attempt(player, (recipe.collect or Collect()).runs)
        return _store(recipe.data, attempts, _missing(recipe.data)[0], is_same_set=is_same_set)

    result = stage.run(work)
    note_source(player.generator)
    return result


def _player(recipe: Recipe) -> Player:
    verifier = recipe.collecting_verifier()
    chooser = (
        f"{verifier.settings.kind}-{verifier.settings.variant}" if verifier else "first-runnable"
    )
    return Player(recipe.generator_spec(), chooser, verifier)


def collect_stage(recipe: Recipe) -> Stage:
    data, environment = recipe.data, environment_for(recipe.tasks_to_collect())
    settings = environment.collection(_player(recipe), (recipe.collect or Collect()).runs)
    # Other stages add to runs.jsonl, so it is current as long as none of our runs is lost.
    _, lost = _missing(data)
    stage = Stage(
        "collect",
        data.stage_record("collect"),
        settings,
        outputs=[data.collected],
        unfinished=f"{len(lost)} runs are missing from runs.jsonl" if lost else None,
    )
    _protect_judged_runs(recipe, stage)
    return stage


def _protect_judged_runs(recipe: Recipe, stage: Stage) -> None:
    data, saved = recipe.data, stage.saved()
    is_paid = data.ledger.exists() and data.ledger.stat().st_size and data.pairs.exists()
    if saved is None or not is_paid:
        return
    size, before = recipe.collect or Collect(), saved.settings.get("collect") or {}
    raised = {
        f"collect.{key}" for key in ("tasks", "runs") if getattr(size, key) > before.get(key, 0)
    }
    if not (changed := [key for key in stage.changed_settings(saved) if key not in raised]):
        return
    if judged := _collected(data) & {pair.run_id for pair in read_jsonl(data.pairs, Pair)}:
        moved = (
            f"\n  If the server only moved, correct its address in {data.sources}."
            if changed == ["generator_source"]
            else ""
        )
        raise DataError(
            f"{', '.join(changed)} changed, so collect would replace {len(judged)} runs of "
            f"{saved.settings.get('model')}, for which the teacher's answers are stored.{moved}\n"
            "  To go on with those runs, undo the change. To start afresh, set a new data_dir.\n"
            f"  To keep them beside the new runs, delete {data.collected}.\n"
            f"  To set them aside in {data.replaced_runs}, delete {stage.record}."
        )


def _collected(data: DataFolder) -> set[str]:
    return set(read_json(data.collected, RunIds).root) if data.collected.exists() else set()


def _missing(data: DataFolder) -> tuple[set[str], set[str]]:
    """Our runs that the user deleted, and those lost to a kill or with all the others."""
    ours, saved = _collected(data), saved_record(data.stage_record("collect"))
    with RunTable(data.runs, Run) as stored:
        missing = ours - stored.keys()
    were_stored = saved and file_hash(data.collected) in saved.outputs.values()
    return (missing, set()) if were_stored and missing != ours else (set(), missing)


def _store(data: DataFolder, attempts: Attempts, deleted: set[str], *, is_same_set: bool) -> Counts:
    """Within one set, a run that is stored stays as it is: it may be edited or resampled."""
    runs = {each.run.run_id: each.run for task in attempts.tasks for each in task.attempts}
    earlier = _collected(data)
    with edit_runs(data) as store:
        kept = deleted | {
            run_id
            for run_id, run in runs.items()
            if run_id in store.runs and (is_same_set or store.runs[run_id] == run)
        }
        _set_aside(data, store, (earlier.union(runs) - kept) & store.runs.keys())
        # First, or after a kill the new runs would pass for imported ones and never be replaced.
        write_json(data.collected, RunIds(sorted(earlier.union(runs))))
        for run_id in earlier.union(runs) - kept:
            store.runs.pop(run_id, None)
            store.transcripts.pop(run_id, None)
        store.runs.update((run_id, run) for run_id, run in runs.items() if run_id not in kept)
        for transcript in attempts.transcripts:
            if store.runs.get(transcript.run_id) == runs[transcript.run_id]:
                store.transcripts[transcript.run_id] = transcript
    write_json(data.collected, RunIds(list(runs)))
    endings = list(map(Ending.of, runs.values()))
    steps = [step for run in runs.values() for step in run.steps]
    return {
        "tasks": len({run.task_id for run in runs.values()}),
        "runs": len(runs),
        **({"runs_deleted_by_hand": n} if (n := len(deleted & runs.keys())) else {}),
        "crashed_runs": sum(ending.crashed for ending in endings),
        "steps": len(steps),
        "candidates": sum(len(step.candidates) for step in steps),
        **attempts.counts,
        "pass_at_1": fmean(ending.passed for ending in endings),
    }


def _set_aside(data: DataFolder, store: RunStore, run_ids: set[str]) -> None:
    if not run_ids:
        return
    folder = next(f for n in count(1) if not (f := data.replaced_runs / str(n)).exists())
    with edit_runs(DataFolder(folder)) as aside:
        for run_id in run_ids:
            aside.runs[run_id] = store.runs[run_id]
            if run_id in store.transcripts:
                aside.transcripts[run_id] = store.transcripts[run_id]
    log.warning(
        "%d earlier runs moved to %s. `midharness import` brings them back.", len(run_ids), folder
    )
