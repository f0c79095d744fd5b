"""Keeping a journal of the proxy's steps, and a runs.jsonl beside it."""

import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from midharness.store.files import write_json
from midharness.store.folders import DataFolder
from midharness.store.journal import Journal
from midharness.trajectories.recorded.folder import (
    WRITTEN,
    RecordingFolder,
    Written,
    fingerprint,
)
from midharness.trajectories.recorded.runs import read_recorded
from midharness.trajectories.recorded.steps import JOURNAL, RecordedStep, prefix_ids, read_steps
from midharness.trajectories.run_store import edit_runs

__all__ = ["RecordedStep", "Recorder", "read_recorded", "read_steps", "recording_to", "write_runs"]

log = logging.getLogger(__name__)

# A request that follows a forgotten one is only written out in full.
REMEMBERED_REQUESTS = 8_192


class Recorder:
    def __init__(self, journal: Journal[RecordedStep]) -> None:
        self._journal = journal
        self._known: OrderedDict[str, None] = OrderedDict()
        self._lock = Lock()  # Large steps are added from threads.

    def add(self, step: RecordedStep) -> None:
        ids = prefix_ids(step.run, step.messages)
        with self._lock:
            self._append(step, ids)

    def _append(self, step: RecordedStep, ids: list[str]) -> None:
        shared = next((n for n in reversed(range(len(ids))) if ids[n] in self._known), 0)
        if shared:
            rest = {"follows": ids[shared], "messages": step.messages[shared:], "tools": None}
            step = step.model_copy(update=rest)
        self._journal.append(step)
        self._known[ids[-1]] = None
        if len(self._known) > REMEMBERED_REQUESTS:
            self._known.popitem(last=False)


@contextmanager
def recording_to(folder: Path) -> Iterator[Recorder]:
    with Journal(folder / JOURNAL, RecordedStep) as journal:
        yield Recorder(journal)


def write_runs(folder: Path) -> int:
    """Brings runs.jsonl up to date, but for what others added, changed or removed there.

    Returns the number of recorded runs.
    """
    data, recording = DataFolder(folder), RecordingFolder(folder)
    if recording.damage:
        raise recording.damage
    written = dict(recording.written)
    with edit_runs(data) as store:
        outdated = {run_id for run_id, run in store.runs.items() if recording.is_outdated(run)}
        if others := len(store.runs) - len(outdated):
            log.info("%d runs in %s were added or changed since, and stay.", others, data.runs)
        for run_id in outdated - recording.recorded.keys():
            del store.runs[run_id]
        for run_id, found in recording.recorded.items():
            if run_id in outdated or not (run_id in store.runs or recording.was_written(found.run)):
                store.runs[run_id], written[run_id] = found.run, fingerprint(found.run)
    data.runs.open("a").close()
    write_json(folder / WRITTEN, Written(written))
    return len(recording.recorded)
