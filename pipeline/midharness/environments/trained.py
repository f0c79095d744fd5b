"""The tasks that the adapters have seen, on which no measure may be taken."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from midharness.core.errors import DataError
from midharness.core.records import Run, Variant
from midharness.environments.embedded.tasks import load_task
from midharness.store.files import saved_jsonl
from midharness.store.folders import CheckpointFolder
from midharness.store.manifests import exported_manifest, is_exported


def trained_task_ids(checkpoints: CheckpointFolder) -> set[str]:
    """Of every adapter, so that all settings meet the same tasks."""
    exported = [variant for variant in get_args(Variant) if is_exported(checkpoints, variant)]
    return {task for v in exported for task in exported_manifest(checkpoints, v).task_ids}


def collected_texts(*runs: Path) -> set[tuple[str, str]]:
    """The id and text of each task in these files, where they are at hand."""
    return {(run.task_id, run.task) for path in runs for run in saved_jsonl(path, Run)}


@dataclass(frozen=True)
class TrainedTasks:
    ids: set[str]
    texts: set[str]

    @classmethod
    def of(cls, checkpoints: CheckpointFolder, *runs: Path) -> Self:
        ids = trained_task_ids(checkpoints)
        texts = [text for task_id, text in collected_texts(*runs) if task_id in ids]
        texts += [task.instruction for task in map(load_task, ids) if task]
        return cls(ids, set(map(_words, texts)) - {""})

    def holds(self, task_id: str, text: str) -> bool:
        return task_id in self.ids or _words(text) in self.texts

    def refuse(self, tasks: Iterable[tuple[str, str]]) -> None:
        if seen := sorted(task_id for task_id, text in tasks if self.holds(task_id, text)):
            raise DataError(
                f"The verifier was trained on {len(seen)} of these tasks, by name or by text, so "
                f"its score on them would mean nothing: {', '.join(seen[:5])}. "
                "List them in eval.harbor.exclude, or choose another dataset."
            )


def _words(text: str) -> str:
    return " ".join(text.split())
