"""collect: run the agent on bundled tasks, recording every candidate."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count, product
from statistics import fmean

from pydantic import RootModel

from midharness.core.concurrency import map_with_bar
from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Pair, Run
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.drawing import collected_families, draw_tasks
from midharness.environments.embedded.tasks import Task
from midharness.llm.generator import open_generator
from midharness.llm.sources import note_source, source_number
from midharness.recipe.recipe import Collect, Recipe
from midharness.stages.run_store import RunStore, edit_runs
from midharness.store.files import read_json, read_jsonl, write_json
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult
from midharness.trajectories.records import Recording

log = logging.getLogger(__name__)

RunIds = RootModel[list[str]]
_SIZES = {"collect.tasks", "collect.runs"}


def collect(recipe: Recipe) -> StageResult:
    size = recipe.collect or Collect()
    result = collect_runs(
        recipe, embedded_settings(recipe), lambda: (_run_embedded(recipe, size), {})
    )
    note_source(recipe)
    return result


def embedded_settings(recipe: Recipe) -> dict[str, object]:
    return {
        **recipe.generation(),
        "generator_source": source_number(recipe),
        "collect": (recipe.collect or Collect()).model_dump(exclude={"harbor"}),
        "unseen_families": sorted(recipe.eval.unseen_families) or None,
    }


def collect_runs(
    recipe: Recipe,
    settings: Mapping[str, object],
    produce: Callable[[], tuple[Sequence[Recording], Counts]],
) -> StageResult:
    """The stage around any source of runs. Those that it made before are kept or set aside."""
    stage = collect_stage(recipe, settings)

    def work() -> Counts:
        saved = stage.saved()
        is_same_set = saved is not None and set(stage.changed_settings(saved)) <= _SIZES
        return _store(recipe.data, *produce(), is_same_set=is_same_set)

    return stage.run(work)


def collect_stage(recipe: Recipe, settings: Mapping[str, object]) -> Stage:
    data = recipe.data
    # Other stages add to runs.jsonl, so it is current as long as it holds our runs.
    with RunTable(data.runs, Run) as stored:
        lost = _collected(data) - stored.keys()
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


def _run_embedded(recipe: Recipe, size: Collect) -> list[Recording]:
    tasks = draw_tasks(size.tasks, recipe.seed, collected_families(recipe))
    attempts, tag = list(product(tasks, range(size.runs))), digest(recipe.generation())[:6]
    tag += f".{source}" if (source := source_number(recipe)) else ""

    async def run_all() -> list[Run]:
        async with open_generator(recipe) as generator:
            agent = Agent(generator, recipe.generator, recipe.generator.n)

            async def run(attempt: tuple[Task, int]) -> Run:
                task, number = attempt
                run_id = f"{task.task_id}__{tag}-{number}"
                return await agent.run(task, run_id, (recipe.seed, number))

            return await map_with_bar("collect", run, attempts, recipe.generator.concurrency)

    return [Recording(run, None, Counter()) for run in asyncio.run(run_all())]


def _store(
    data: DataFolder, recordings: Sequence[Recording], counts: Counts, *, is_same_set: bool
) -> Counts:
    """Within one set, a run that is stored stays as it is: it may be edited or resampled."""
    earlier, runs = _collected(data), {found.run.run_id: found.run for found in recordings}
    with edit_runs(data) as store:
        kept = {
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
        for found in recordings:
            if (run_id := found.run.run_id) not in kept:
                store.runs[run_id] = found.run
            if found.transcript and store.runs[run_id] == found.run:
                store.transcripts[run_id] = found.transcript
    write_json(data.collected, RunIds(list(runs)))
    steps = [step for run in runs.values() for step in run.steps]
    return {
        "tasks": len({run.task_id for run in runs.values()}),
        "runs": len(runs),
        "crashed_runs": sum(run.error is not None for run in runs.values()),
        "steps": len(steps),
        "candidates": sum(len(step.candidates) for step in steps),
        **counts,
        "pass_at_1": fmean(run.reward == 1 for run in runs.values()),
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
