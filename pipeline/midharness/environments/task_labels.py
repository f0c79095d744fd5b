"""A task's domain and difficulty, where it states them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from midharness.core.errors import DataError
from midharness.environments.embedded.tasks import family_of, load_task
from midharness.trajectories.failures import reading

TaskLabels = Mapping[str, str]


def bundled_labels(task_id: str) -> TaskLabels:
    if (task := load_task(task_id)) is None:
        return {}
    difficulty = "one step" if len(task.solution) == 1 else "several steps"
    return {"domain": family_of(task_id), "difficulty": difficulty}


def harbor_labels(metadata: Mapping[str, Any]) -> TaskLabels:
    # TMAX's tasks have no difficulty, but a sentence that starts with a word such as "complex".
    complexity = str(metadata.get("task_complexity", "")).partition(" ")[0]
    labels = {
        "domain": metadata.get("domain") or metadata.get("category"),
        "difficulty": metadata.get("difficulty") or complexity,
    }
    return {facet: str(value) for facet, value in labels.items() if value}


def folder_labels(folder: Path) -> dict[str, TaskLabels]:
    """Under both names that a trial may give its task: the folder's, and the one in task.toml."""
    labels: dict[str, TaskLabels] = {}
    for path in sorted(folder.rglob("task.toml")):
        with reading(path):
            task = tomllib.loads(path.read_text(encoding="utf-8"))
        names = path.parent.name, task.get("task", {}).get("name", path.parent.name)
        labels |= dict.fromkeys(names, harbor_labels(task.get("metadata", {})))
    if not labels:
        raise DataError(f"{folder} holds no task.toml. Give --tasks a folder of Harbor tasks.")
    return labels
