"""A recording's folder. Its journal has every step, and its runs.jsonl may have been edited."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import RootModel

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.store.files import read_json
from midharness.store.folders import DataFolder
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.first_reading import is_first_reading
from midharness.trajectories.recorded.runs import recorded_runs
from midharness.trajectories.recorded.steps import JOURNAL, RecordedStep, read_steps
from midharness.trajectories.records import Recording

WRITTEN = ".written.json"
Written = RootModel[dict[str, str]]
"""By id, the fingerprint of each run as the proxy last wrote it to runs.jsonl."""


def is_recording(folder: Path) -> bool:
    if not (folder / JOURNAL).is_file():
        return False
    with (folder / JOURNAL).open("rb") as journal:
        return b'"action_format"' in journal.read(4_096)


def fingerprint(run: Run) -> str:
    return digest(run.model_dump())


class RecordingFolder:
    def __init__(self, folder: Path) -> None:
        self._steps: list[RecordedStep] = []
        self.damage: Unreadable | None = None
        try:
            for step in read_steps(folder):
                self._steps.append(step.model_copy(update={"calls": ()}))
        except DataError as error:
            self.damage = Unreadable(folder / JOURNAL, f"only its start was read ({error})")
        self.recorded = {found.run.run_id: found for found in recorded_runs(self._steps)}
        self._superseded = {id_ for found in self.recorded.values() for id_ in found.earlier_ids}
        self._has_pairs = DataFolder(folder).pairs.exists()
        is_noted = (folder / WRITTEN).exists() and DataFolder(folder).runs.exists()
        self.written = read_json(folder / WRITTEN, Written).root if is_noted else {}

    def is_outdated(self, run: Run) -> bool:
        """Whether the journal has all that this line of runs.jsonl has, and perhaps more."""
        if run.run_id not in self.recorded and run.run_id not in self._superseded:
            return False
        mark, found = fingerprint(run), self.recorded.get(run.run_id)
        if found and self._has_pairs and is_first_reading(run, found):
            return False
        if mark == self.written.get(run.run_id) or (found and found.run == run):
            return not self.damage
        return not self.damage and not self.written and mark in self._one_run_a_name

    def was_written(self, run: Run) -> bool:
        """If runs.jsonl no longer has it as it was, the user changed or removed it."""
        return self.written.get(run.run_id) == fingerprint(run)

    def runs(self, listed: Iterable[Recording | Unreadable]) -> Iterator[Recording | Unreadable]:
        """Those `listed` in runs.jsonl with the user's changes, and all steps recorded since."""
        outdated: set[str] = set()
        lengths: dict[str, int] = {}
        for found in listed:
            if isinstance(found, Unreadable):
                yield found
            elif self.is_outdated(found.run):
                outdated.add(found.run.run_id)
            else:
                lengths[found.run.run_id] = len(found.run.steps)
                yield self._with_transcript(found)
        for run_id, found in self.recorded.items():
            is_longer = len(found.run.steps) > lengths.get(run_id, -1)
            if run_id in outdated or (is_longer and not self.was_written(found.run)):
                yield found
        if self.damage:
            yield self.damage

    def _with_transcript(self, found: Recording) -> Recording:
        """Not if its text was edited, or `resample` would send what the user took out."""
        recorded = self.recorded.get(found.run.run_id)
        if found.transcript or not recorded or _text(recorded.run) != _text(found.run):
            return found
        return replace(found, transcript=recorded.transcript)

    @cached_property
    def _one_run_a_name(self) -> set[str]:
        """How a runs.jsonl with no note of what was written holds the journal's runs."""
        return {fingerprint(f.run) for f in recorded_runs(self._steps, one_run_a_name=True)}


def _text(run: Run) -> object:
    return run.task, [(step.command, step.observation) for step in run.steps]
