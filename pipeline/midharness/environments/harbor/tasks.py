"""Which of a dataset's tasks to run."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.records import Record
from midharness.environments.harbor.plugin.midharness_harbor import is_security
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import TaskSet
from midharness.store.files import read_jsonl, write_jsonl

if TYPE_CHECKING:
    from midharness.environments.harbor.installation import Installation

log = logging.getLogger(__name__)


class HarborTask(Record):
    task_id: str
    """As its trials report it."""
    config: dict[str, Any]
    """Where Harbor finds it, at a fixed version."""
    metadata: dict[str, Any]
    instruction: str = ""
    left_out: bool = Field(default=False, exclude_if=lambda left_out: not left_out)
    """It would have been drawn, but for its domain."""

    @property
    def is_security(self) -> bool:
        return is_security(self.metadata)


def known_tasks(folder: Path) -> Iterator[HarborTask]:
    """Of every choice that was ever saved there."""
    for path in sorted(folder.glob("tasks-*.jsonl")):
        yield from read_jsonl(path, HarborTask)


@dataclass(frozen=True)
class TaskChoice:
    """It is saved in `folder`, so that it outlasts a new teacher, or version of the dataset."""

    settings: Harbor
    tasks: TaskSet
    folder: Path

    @property
    def is_redrawn(self) -> bool:
        """Whether security tasks are asked for, which the first draw left out."""
        if self.tasks.security != "asked" or not self._first.exists():
            return False
        return any(task.left_out for task in read_jsonl(self._first, HarborTask))

    @property
    def path(self) -> Path:
        return self._first.with_suffix(".security.jsonl") if self.is_redrawn else self._first

    def count_left_out(self) -> int:
        return sum(task.left_out for task in read_jsonl(self.path, HarborTask))

    async def draw(self, harbor: "Installation") -> list[HarborTask]:
        if not (path := self.path).exists():
            log.info("Choosing tasks from %s", self.settings.dataset)
            # Raising the count must keep the tasks that have run, whatever their domain.
            drawn = [task.task_id for task in known_tasks(self.folder) if not task.left_out]
            found = await harbor.ask(
                "tasks",
                {**self._request, "withhold": self.tasks.security == "withheld", "drawn": drawn},
                subject=f"the dataset {self.settings.dataset}",
                fix="Check `dataset`, `task_names` and `exclude` in the recipe's harbor section. "
                "A published dataset also needs the network.",
            )
            tasks = [HarborTask.model_validate(task) for task in found]
            self._require_enough(tasks)
            write_jsonl(path, tasks)
        return [task for task in read_jsonl(path, HarborTask) if not task.left_out]

    @property
    def _request(self) -> dict[str, Any]:
        return {**self.settings.choice(), "count": self.tasks.count, "seed": self.tasks.seed}

    @property
    def _first(self) -> Path:
        return self.folder / f"tasks-{digest(self._request)[:8]}.jsonl"

    def _require_enough(self, found: list[HarborTask]) -> None:
        dataset, count = self.settings.dataset, self.tasks.count
        tasks = [task for task in found if not task.left_out]
        if left_out := len(found) - len(tasks):
            log.warning(
                "%d security tasks are left out, since a hosted teacher's provider may suspend an "
                "account over them. Set security_tasks to true to include them.",
                left_out,
            )
        if len(tasks) < (1 if self.settings.task_names else count):
            raise RecipeError(
                f"{dataset} has {len(tasks)} tasks that fit, and the recipe asks for "
                f"{count}. Ask for fewer, or loosen `where` and `exclude` in its harbor section."
            )
        [(name, uses)] = Counter(task.task_id for task in tasks).most_common(1)
        if uses > 1:
            raise RecipeError(
                f"{uses} tasks of {dataset} call themselves {name}, so their runs would "
                "be mixed up. Rename them in task.toml, or exclude all but one."
            )
