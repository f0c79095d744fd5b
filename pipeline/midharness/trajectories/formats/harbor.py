"""A Harbor trial folder: an agent's trajectories, with the trial's task, reward and exception."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from midharness.core.records import Run
from midharness.trajectories.documents import Document, peek, read_document
from midharness.trajectories.failures import NOT_A_TRAJECTORY, Unreadable, reading
from midharness.trajectories.files import read_file
from midharness.trajectories.formats.table import read_trajectories
from midharness.trajectories.found import Found, Untrainable, as_side_run
from midharness.trajectories.records import Recording

_TRAJECTORY_NAMES = ("trajectory.json", "*.trajectory.json", "*.traj.json", "*.traj")
_PART_OF_ANOTHER = re.compile(r"\.(cont|summarization)-")
_NESTS = ("steps", "attempts")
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
    return (
        (folder / "agent" / "trajectory.json").is_file()
        or any("trial_name" in peek(folder / name) for name in ("config.json", "result.json"))
        or any((agent / "trajectory.json").is_file() for agent in _nested_agent_folders(folder))
    )


def trial_around(path: Path) -> Path:
    """A trial's trajectory stands for the trial, which has the name and the reward."""
    if not (path.absolute().match("agent/trajectory.json") and path.exists()):
        return path
    folder = path.absolute().parents[1]
    while folder.parent.name in _NESTS:
        folder = folder.parents[1]
    return folder


def read_trial_folder(folder: Path) -> Found | None:
    return _every_trajectory(folder.resolve()) if folder.is_dir() and is_trial(folder) else None


def read_trial(folder: Path) -> Recording:
    """Its last trajectory. Without one it is a run without steps."""
    if isinstance(found := next(_every_trajectory(folder)), Unreadable):
        raise found
    return found


def _every_trajectory(folder: Path) -> Found:
    """The last comes first, under the trial's name, and it alone has the reward."""
    paths = [path for agent in _agent_folders(folder) for path in _trajectory_files(agent)]
    main, *_ = first = _read_main(folder, paths[0] if paths else None)
    result = _result(folder, paths[0].parents[1] if paths else folder)
    task_id = result.task_name or _configured_task(folder)
    yield main.described(
        run_id=folder.name, task_id=task_id, reward=result.reward, error=result.error
    )

    read = [main.run]
    for path in paths:
        name = f"{folder.name}/{path.relative_to(folder).with_suffix('').as_posix()}"
        try:
            runs = first if path == paths[0] else _read_runs(path)
        except Unreadable as problem:
            yield Untrainable(problem.place, problem.cause)
            continue
        for number, found in enumerate(runs):
            if found.run.steps and not any(_starts(found.run, other) for other in read):
                read.append(found.run)
                run_id = f"{name}/{number}" if number else name
                yield as_side_run(found, run_id=run_id, task_id=task_id)


def _starts(run: Run, other: Run) -> bool:
    """A step that resumes the one before repeats its turns, and a last attempt may be a copy."""
    return run.task == other.task and run.steps == other.steps[: len(run.steps)]


def _result(folder: Path, attempt: Path) -> TrialResult:
    for path in folder / "result.json", attempt / "result.json":
        if path.exists():
            with reading(path):
                return TrialResult.model_validate(read_document(path).value)
    return TrialResult()


def _agent_folders(folder: Path) -> list[Path]:
    """The latest first."""
    nested = sorted(_nested_agent_folders(folder))
    if nested and isinstance(results := peek(folder / "result.json").get("step_results"), list):
        order = {str(r.get("step_name")): n for n, r in enumerate(results) if isinstance(r, dict)}
        nested.sort(key=lambda agent: (agent.parents[1], order.get(agent.parent.name, -1)))
    return [folder / "agent", *reversed(nested)]


def _nested_agent_folders(folder: Path) -> list[Path]:
    patterns = "steps/*/agent", "attempts/*/agent", "attempts/*/steps/*/agent"
    return [agent for pattern in patterns for agent in folder.glob(pattern)]


def _trajectory_files(agent: Path) -> list[Path]:
    """The main one first. Harbor converts the agent's own log only if the trial gets that far."""
    named = [path for name in _TRAJECTORY_NAMES for path in sorted(agent.glob(name))]
    if not named:
        logs = sorted(agent.rglob("*.jsonl"), key=lambda path: (len(path.parts), path))
        return list(filter(_holds_a_run, logs))
    others = sorted(agent.glob("trajectory.*.json"))
    return [named[0], *(path for path in others if not _PART_OF_ANOTHER.search(path.name))]


def _holds_a_run(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return any(isinstance(found, Recording) for found in read_file(path))
    return False


def _read_main(folder: Path, path: Path | None) -> list[Recording]:
    try:
        runs = _read_runs(path) if path else []
    except Unreadable as problem:
        if path and path.parents[1] != folder:  # Scores look for the trial just above the place.
            raise Unreadable(folder, str(problem)) from None
        raise
    run = Run(run_id="", task_id="", task="", steps=(), source=NO_TRAJECTORY)
    return runs or [Recording(run, None, Counter(trials_without_a_trajectory=1))]


def _read_runs(path: Path) -> list[Recording]:
    with reading(path):
        if path.suffix != ".jsonl":
            document = _with_continuations(path)
            if (runs := read_trajectories(document)) or document.value == []:
                return runs
        if runs := [found for found in read_file(path) if isinstance(found, Recording)]:
            return runs
    raise Unreadable(path, NOT_A_TRAJECTORY)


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
    match peek(folder / "config.json"):
        case {"task": {"name": str(name)}}:
            return name
        case {"task": {"path": str(path)}}:
            return PurePosixPath(path).name
    return folder.name.rsplit("__", 1)[0]
