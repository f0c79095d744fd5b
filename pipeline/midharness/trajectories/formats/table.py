"""Telling the formats apart by content, and what is done to a run of any of them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from midharness.core.letter_case import in_any_case
from midharness.trajectories.documents import Document
from midharness.trajectories.formats import (
    atif,
    claude_code,
    codex,
    message_lists,
    mini_swe_agent,
    opencode,
    openhands,
    openhands_legacy,
    pi,
    plain,
    qwen_code,
    rows,
    swe_agent,
)
from midharness.trajectories.found import as_side_run
from midharness.trajectories.leaks import without_leak
from midharness.trajectories.records import Recording


@dataclass(frozen=True)
class Log:
    """Its entries are the lines of a file, the items of an array or the files in a folder."""

    is_entry: Callable[[Any], bool]
    read: Callable[[Iterable[dict[str, Any]]], Iterable[Recording]]
    entry_files: Callable[[Path], list[Path] | None] = lambda _: None
    """In order. None for a folder of another kind."""


# A run is one JSON value. Each reader gives None for a value of another format.
READERS: tuple[Callable[[Any], Recording | None], ...] = (
    message_lists.read_message_list,
    atif.read_atif,
    opencode.read_export,
    mini_swe_agent.read_mini_swe_agent,
    swe_agent.read_traj,
    lambda value: rows.read_row(value, _read_cell),
    plain.read_plain,
)
LOGS = (
    Log(qwen_code.is_entry, qwen_code.read_session),
    Log(claude_code.is_entry, claude_code.read_session),
    Log(codex.is_entry, codex.read_rollout),
    Log(pi.is_entry, pi.read_session),
    Log(openhands.is_event, openhands.read_events, openhands.event_files),
    Log(openhands_legacy.is_event, openhands_legacy.read_events, openhands_legacy.event_files),
    Log(message_lists.is_message, lambda lines: [message_lists.read_messages(list(lines))]),
)


def read_trajectory(document: Document) -> Recording | None:
    """None for JSON of another kind. A damaged trajectory raises ValueError."""
    if recording := _read(document.value):
        recording.counts.update(surrogates_replaced=document.surrogates_replaced)
    return recording and _checked(recording)


def read_trajectories(document: Document) -> list[Recording]:
    """A run, and then those of the subagents that it holds."""
    if (recording := read_trajectory(document)) is None:
        return []
    inner = (read_trajectories(Document(value, 0)) for value in atif.subagents_in(document.value))
    return [recording, *(as_side_run(run) for runs in inner for run in runs)]


def log_of(entry: Any) -> Log | None:
    return next((log for log in LOGS if log.is_entry(entry)), None)


def read_log(log: Log, entries: Iterable[dict[str, Any]]) -> list[Recording]:
    if not (runs := list(map(_checked, log.read(entries)))):
        raise ValueError("gives no step: it holds no request that the agent replied to")
    return runs


def _read(value: Any) -> Recording | None:
    return next(filter(None, (in_any_case(reader, value) for reader in READERS)), None)


def _read_cell(value: Any) -> Recording | None:
    """Old OpenHands results pair each action with its observation."""
    if not isinstance(value, list):
        return _read(value)
    flat = [entry for item in value for entry in (item if isinstance(item, list) else [item])]
    entries = [entry for entry in flat if isinstance(entry, dict)]
    log = next(filter(None, map(log_of, entries)), None)
    return next(iter(log.read(entries)), None) if log else None


def _checked(recording: Recording) -> Recording:
    run = recording.run
    if run.reward is not None and not math.isfinite(run.reward):
        raise ValueError(f"reward: {run.reward} is not a finite number")
    steps = tuple(map(without_leak, run.steps))
    recording.counts.update(
        reasoning_leaks_removed=sum(a is not b for a, b in zip(steps, run.steps, strict=True))
    )
    return replace(recording, run=run.model_copy(update={"steps": steps}))
