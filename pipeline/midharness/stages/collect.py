"""collect: run the agent on bundled tasks, recording every candidate."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import fmean

from pydantic import RootModel

from midharness.agents.embedded.agent import Agent
from midharness.agents.embedded.drawing import collected_families, draw_tasks
from midharness.agents.embedded.tasks import Task
from midharness.agents.readers.records import Recording
from midharness.agents.readers.run_table import RunTable
from midharness.core.concurrency import map_with_bar
from midharness.core.files import read_json, write_json
from midharness.core.folder import DataFolder
from midharness.core.ids import digest
from midharness.core.recipe import Collect, Recipe
from midharness.core.records import Run
from midharness.core.stage import Counts, Stage, StageResult
from midharness.llm.generator import open_generator
from midharness.stages.run_store import edit_runs

RunIds = RootModel[list[str]]


def collect(recipe: Recipe) -> StageResult:
    size = recipe.collect or Collect()
    return collect_runs(
        recipe, embedded_settings(recipe), lambda: (_run_embedded(recipe, size), {})
    )


def embedded_settings(recipe: Recipe) -> dict[str, object]:
    return {
        **recipe.generation(),
        "collect": (recipe.collect or Collect()).model_dump(exclude={"harbor"}),
        "unseen_families": sorted(recipe.eval.unseen_families) or None,
    }


def collect_runs(
    recipe: Recipe,
    settings: Mapping[str, object],
    produce: Callable[[], tuple[Sequence[Recording], Counts]],
) -> StageResult:
    """The stage around any source of runs. New runs replace only those that it made before."""
    data = recipe.data
    return collect_stage(recipe, settings).run(lambda: _store(data, _collected(data), *produce()))


def collect_stage(recipe: Recipe, settings: Mapping[str, object]) -> Stage:
    data = recipe.data
    # Other stages add to runs.jsonl, so it is current as long as it holds our runs.
    with RunTable(data.runs, Run) as stored:
        lost = _collected(data) - stored.keys()
    return Stage(
        "collect",
        data.stage_record("collect"),
        settings,
        outputs=[data.collected],
        unfinished=f"{len(lost)} runs are missing from runs.jsonl" if lost else None,
    )


def _collected(data: DataFolder) -> set[str]:
    return set(read_json(data.collected, RunIds).root) if data.collected.exists() else set()


def _run_embedded(recipe: Recipe, size: Collect) -> list[Recording]:
    tasks = draw_tasks(size.tasks, recipe.seed, collected_families(recipe))
    attempts, tag = list(product(tasks, range(size.runs))), digest(recipe.generation())[:6]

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
    data: DataFolder, earlier: set[str], recordings: Sequence[Recording], counts: Counts
) -> Counts:
    runs = {recording.run.run_id: recording.run for recording in recordings}
    with edit_runs(data) as store:
        # First, or after a kill the new runs would pass for imported ones and never be replaced.
        write_json(data.collected, RunIds(sorted(earlier.union(runs))))
        for run_id in earlier.union(runs):
            store.runs.pop(run_id, None)
            store.transcripts.pop(run_id, None)
        store.runs.update(runs)
        store.transcripts.update((r.run.run_id, r.transcript) for r in recordings if r.transcript)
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
