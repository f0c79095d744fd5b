"""A Harbor trial folder: an agent's trajectory, with the trial's task, reward and exception."""

from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from midharness.core.records import Run
from midharness.trajectories.documents import Document, read_document
from midharness.trajectories.failures import NOT_A_TRAJECTORY, Unreadable, reading
from midharness.trajectories.formats.table import read_trajectory
from midharness.trajectories.records import Recording

_TRAJECTORY_NAMES = ("trajectory.json", "*.trajectory.json", "*.traj.json")
_COPIED = "is_copied_context"

OUT_OF_TIME = "AgentTimeoutError"
"""The tests still grade the work of an agent that ran out of time, so this is no crash."""
NO_TRAJECTORY = "harbor"
"""The `source` of a trial without a trajectory. The proxy's record may still give it steps."""


class TrialResult(BaseModel):
    task_name: str | None = None
    rewards: dict[str, FiniteFloat | None] | None = Field(
        default=None, validation_alias=AliasPath("verifier_result", "rewards")
    )
    reward_valid: bool | None = Field(
        default=None,
        validation_alias=AliasChoices("reward_valid", AliasPath("verifier_result", "reward_valid")),
    )
    error: str | None = Field(
        default=None, validation_alias=AliasPath("exception_info", "exception_type")
    )

    @property
    def reward(self) -> float | None:
        if not self.rewards or self.reward_valid is False:
            return None
        first, *others = self.rewards.values()
        return self.rewards.get("reward") if others else first


def is_trial(folder: Path) -> bool:
    """A job folder has files of the same names, but they do not name a trial."""
    return (folder / "agent" / "trajectory.json").is_file() or any(
        "trial_name" in _peek(folder / name) for name in ("config.json", "result.json")
    )


def read_trial(folder: Path) -> Recording:
    """A trial that left no trajectory is a run without steps, so that it counts as a failure."""
    result = TrialResult()
    if (path := folder / "result.json").exists():
        with reading(path):
            result = TrialResult.model_validate(read_document(path).value)
    return _read_agent_folder(folder / "agent").described(
        run_id=folder.name,
        task_id=result.task_name or _configured_task(folder),
        reward=result.reward,
        error=result.error,
    )


def _read_agent_folder(folder: Path) -> Recording:
    path = next((path for name in _TRAJECTORY_NAMES for path in sorted(folder.glob(name))), None)
    if path is not None:
        with reading(path):
            document = _with_continuations(path)
            if recording := read_trajectory(document):
                return recording
        if document.value != []:
            raise Unreadable(path, NOT_A_TRAJECTORY)
    run = Run(run_id="", task_id="", task="", steps=(), source=NO_TRAJECTORY)
    return Recording(run, None, Counter(trials_without_a_trajectory=1))


def _with_continuations(path: Path) -> Document:
    """Terminus-2 can go on in a new file each time it summarises."""
    whole = part = read_document(path)
    seen = {path.name}
    while isinstance(part.value, dict) and (name := part.value.get("continued_trajectory_ref")):
        path = path.with_name(PurePosixPath(str(name)).name)
        with reading(path):
            if path.name in seen:
                raise ValueError("its continuations lead back to it")
            seen.add(path.name)
            part = read_document(path)
            match whole.value, part.value:
                case {"steps": list(earlier)}, {"steps": list(later)}:
                    new = [s for s in later if not (isinstance(s, dict) and s.get(_COPIED))]
                    replaced = whole.surrogates_replaced + part.surrogates_replaced
                    whole = Document({**whole.value, "steps": earlier + new}, replaced)
                case _:
                    raise ValueError("a continuation must be ATIF with a list of steps")
    return whole


def _configured_task(folder: Path) -> str:
    """For a trial that has no result yet. The folder's name may hold a shortened task name."""
    match _peek(folder / "config.json"):
        case {"task": {"name": str(name)}}:
            return name
        case {"task": {"path": str(path)}}:
            return PurePosixPath(path).name
    return folder.name.rsplit("__", 1)[0]


def _peek(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if path.is_file() and isinstance(value := read_document(path).value, dict):
            return value
    return {}
