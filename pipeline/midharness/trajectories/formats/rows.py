"""A row of a data set: a trajectory in one column, with its ids and reward in others."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from midharness.trajectories.dialects import messages, responses
from midharness.trajectories.dialects.chat import Tool
from midharness.trajectories.dialects.lists import from_json_text
from midharness.trajectories.formats.message_lists import is_message_list, read_messages
from midharness.trajectories.records import Recording

_TRAJECTORIES = ("messages", "trajectory", "conversations", "conversation", "history", "events")
_TASK_IDS = ("instance_id", "task_id", "task_name")
_RUN_IDS = ("trial_name", "trajectory_id", "traj_id")
_REWARDS = ("reward", "resolved", "success", "passed", "target")


def read_row(row: Any, read_cell: Callable[[Any], Recording | None]) -> Recording | None:
    """`read_cell` reads a trajectory of any other format."""
    if not isinstance(row, dict):
        return None
    for column in filter(row.__contains__, _TRAJECTORIES):
        cell = _cell(row, column)
        if is_message_list(cell):
            system = [{"role": "system", "content": row["system"]}] if row.get("system") else []
            return _described(read_messages([*system, *cell], _tools(row)), row)
        if recording := read_cell(cell):
            return _described(recording, row)
    return None


def _cell(row: dict[str, Any], column: str) -> Any:
    try:
        return from_json_text(row.get(column))
    except ValueError as error:
        raise ValueError(f"{column}: its text is not valid JSON ({error})") from None


def _tools(row: dict[str, Any]) -> list[Tool]:
    """Some data sets list only the names."""
    listed = _cell(row, "tools")
    tools = []
    for tool in listed if isinstance(listed, list) else ():
        match tool:
            case {"function": _}:
                tools.append(tool)
            case {"input_schema": _}:
                tools += messages.chat_tools([tool])
            case dict():
                tools += responses.chat_tools([{"type": "function"} | tool])
    return tools


def _described(recording: Recording, row: dict[str, Any]) -> Recording:
    run = recording.run
    task_id = _first_id(row, _TASK_IDS) or run.task_id
    # These may number the job or the task, and then many rows share them.
    mark = _first_id(row, ("run_id", "id")) or run.run_id.rpartition("__")[2]
    run_id = _first_id(row, _RUN_IDS) or (mark if task_id in mark else f"{task_id}__{mark}")
    reward = _reward(row)
    return recording.described(
        task_id=task_id, run_id=run_id, reward=run.reward if reward is None else reward
    )


def _first_id(row: dict[str, Any], columns: tuple[str, ...]) -> str:
    ids = (str(row[column]) for column in columns if isinstance(row.get(column), str | int))
    return next(filter(None, ids), "")


def _reward(row: Any) -> float | None:
    if not isinstance(row, dict):
        return None
    for text in (str(row[column]).lower() for column in _REWARDS if column in row):
        with suppress(ValueError):
            return None if text == "nan" else float({"true": 1, "false": 0}.get(text, text))
    # OpenHands' evaluations keep theirs in a report.
    return _reward(row.get("report") or row.get("test_result"))
