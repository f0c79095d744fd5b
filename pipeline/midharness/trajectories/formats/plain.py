"""Our own runs.jsonl, and the same form written by hand or by a script."""

from collections import Counter
from typing import Any

from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.trajectories.conversation import content_task_id
from midharness.trajectories.records import Recording


def read_plain(value: Any) -> Recording | None:
    match value:
        case {"steps": _, "task": _} | {"steps": _, "task_id": _} | {"run_id": _, "task": _}:
            return _read(value)
    return None


def _read(value: dict[str, Any]) -> Recording:
    task_id = value.get("task_id")
    task_id = content_task_id(value.get("task")) if task_id in (None, "") else task_id
    run_id = value.get("run_id")
    if run_id in (None, ""):
        run_id = f"{task_id}__{digest(_without_scores(value.get('steps')))[:12]}"
    ids = {"task_id": task_id, "run_id": run_id}
    ids = {key: str(name) if isinstance(name, int) else name for key, name in ids.items()}
    return Recording(Run.model_validate(value | ids), None, Counter())


def _without_scores(steps: Any) -> Any:
    """A run keeps its id when its scores are added or corrected."""
    if isinstance(steps, dict):
        return {key: field for key, field in steps.items() if key != "scores"}
    return list(map(_without_scores, steps)) if isinstance(steps, list) else steps
