"""Questions for Harbor's library: `probe QUESTION ANSWER_FILE`, with JSON on standard input."""

# mypy: disable-error-code="import-not-found"

import asyncio
import hashlib
import json
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.environments.factory import EnvironmentFactory
from harbor.models.job.config import DatasetConfig
from harbor.models.task.task import Task
from harbor.models.trial.config import AgentConfig, EnvironmentConfig
from harbor.tasks.client import TaskClient

from . import is_security


async def agent(**config: Any) -> None:
    AgentFactory.run_preflight(AgentConfig(**config))


async def environment(**config: Any) -> None:
    checked = EnvironmentConfig(**config)
    EnvironmentFactory.run_preflight(checked.type, checked.import_path, checked.kwargs)


async def tasks(
    dataset: str,
    task_names: list[str] | None,
    where: dict[str, list[str]],
    exclude: list[str],
    count: int,
    seed: int,
    withhold: bool,
    drawn: list[str],
) -> list[dict[str, Any]]:
    """Downloads in the order of the draw, and no further than it needs.

    With `withhold`, a security task is marked and not counted, unless it is named or `drawn`.
    """
    listed = await _dataset(dataset).get_task_configs()
    configs = {config.get_task_id().get_name(): config for config in listed}
    excluded = {e: {n for n in configs if n == e or fnmatchcase(n, e)} for e in exclude}
    unmatched = {pattern for pattern, names in excluded.items() if not names}
    if unknown := sorted({*(task_names or ()), *unmatched} - configs.keys()):
        raise LookupError(f"No task is named {unknown[:5]}. Names look like {sorted(configs)[:3]}.")
    names = set(task_names or configs).difference(*excluded.values())
    waiting = sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
    if task_names:
        count, where, withhold = len(names), {}, False
    chosen: list[dict[str, Any]] = []
    missing = count
    while waiting and missing:
        batch, waiting = [configs[name] for name in waiting[:count]], waiting[count:]
        downloads = await TaskClient().download_tasks([config.get_task_id() for config in batch])
        for config, path in zip(batch, downloads.paths, strict=True):
            task = Task(path)
            metadata = task.config.metadata
            fits = all(str(metadata.get(key, "")).startswith(tuple(where[key])) for key in where)
            if fits and missing:
                left_out = withhold and is_security(metadata) and task.name not in drawn
                missing -= not left_out
                # A job that names a source must also list that dataset, and would run all of it.
                place = config.model_dump(mode="json", exclude={"source"}, exclude_defaults=True)
                described = {"metadata": metadata, "instruction": task.instruction.strip()}
                chosen.append(
                    {"task_id": task.name, "config": place, "left_out": left_out, **described}
                )
    return chosen


def _dataset(dataset: str) -> Any:
    if (folder := Path(dataset).expanduser()).is_dir():
        return DatasetConfig(path=folder.resolve())
    if dataset.startswith(("/", ".", "~")):
        raise LookupError(f"{dataset} is not a folder.")
    name, _, version = dataset.partition("@")
    return DatasetConfig(name=name, version=version or None)


def main(question: str, answer_file: str) -> None:
    questions: dict[str, Any] = {"agent": agent, "environment": environment, "tasks": tasks}
    try:
        answer = {"value": asyncio.run(questions[question](**json.load(sys.stdin)))}
    except (Exception, SystemExit) as error:
        answer = {"problem": str(error) or type(error).__name__}
    Path(answer_file).write_text(json.dumps(answer, default=str), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
