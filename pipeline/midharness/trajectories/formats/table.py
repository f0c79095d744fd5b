"""Telling the formats apart by content, and what is done to a run of any of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from midharness.core.letter_case import in_any_case
from midharness.trajectories.documents import Document
from midharness.trajectories.formats.atif import read_atif
from midharness.trajectories.formats.message_lists import read_message_list
from midharness.trajectories.formats.mini_swe_agent import read_converted, read_native
from midharness.trajectories.formats.plain import read_plain
from midharness.trajectories.leaks import without_leak
from midharness.trajectories.records import Recording


def read_trajectory(document: Document) -> Recording | None:
    """None for JSON of another kind. A damaged trajectory raises ValueError."""
    reader = _reader(document.value)
    if reader is None:
        return None
    recording = in_any_case(reader, document.value)
    run = recording.run
    if run.reward is not None and not math.isfinite(run.reward):
        raise ValueError(f"reward: {run.reward} is not a finite number")
    steps = tuple(map(without_leak, run.steps))
    recording.counts.update(
        surrogates_replaced=document.surrogates_replaced,
        reasoning_leaks_removed=sum(a is not b for a, b in zip(steps, run.steps, strict=True)),
    )
    return replace(recording, run=run.model_copy(update={"steps": steps}))


def _reader(value: Any) -> Callable[[Any], Recording] | None:
    match value:
        case list() if any(isinstance(item, dict) and "role" in item for item in value):
            return read_message_list
        case {"schema_version": str(version)} if version.lower().startswith("atif"):
            return read_atif
        case {"trajectory": {"schema_version": _}}:
            return read_converted
        case {"trajectory_format": _} | {"info": _, "messages": _}:
            return read_native
        case {"steps": _, "task": _} | {"steps": _, "task_id": _} | {"run_id": _, "task": _}:
            return read_plain
    return None
