"""Which of a dataset's tasks to run."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.records import Record
from midharness.environments.harbor.installation import Installation
from midharness.recipe.harbor_settings import Harbor
from midharness.store.files import read_jsonl, write_jsonl

log = logging.getLogger(__name__)


class HarborTask(Record):
    task_id: str
    """As its trials report it."""
    config: dict[str, Any]
    """Where Harbor finds it, at a fixed version."""
    metadata: dict[str, Any]
    instruction: str = ""


async def choose_tasks(
    harbor: Installation, settings: Harbor, count: int, seed: int, folder: Path
) -> list[HarborTask]:
    """The choice is saved in `folder`, so that it outlasts a new version of the dataset."""
    request = {**settings.choice(), "count": count, "seed": seed}
    path = folder / f"tasks-{digest(request)[:8]}.jsonl"
    if not path.exists():
        log.info("Choosing tasks from %s", settings.dataset)
        found = await harbor.ask(
            "tasks",
            request,
            subject=f"the dataset {settings.dataset}",
            fix="Check `dataset`, `task_names` and `exclude` in the recipe's harbor section.",
        )
        tasks = [HarborTask.model_validate(task) for task in found]
        if len(tasks) < (1 if settings.task_names else count):
            raise RecipeError(
                f"{settings.dataset} has {len(tasks)} tasks that fit, and the recipe asks for "
                f"{count}. Ask for fewer, or loosen `where` and `exclude` in its harbor section."
            )
        [(name, uses)] = Counter(task.task_id for task in tasks).most_common(1)
        if uses > 1:
            raise RecipeError(
                f"{uses} tasks of {settings.dataset} call themselves {name}, so their runs would "
                "be mixed up. Rename them in task.toml, or exclude all but one."
            )
        write_jsonl(path, tasks)
    return list(read_jsonl(path, HarborTask))
