"""The one way to change runs.jsonl and transcripts.jsonl."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from midharness.core.records import Run
from midharness.store.files import exclusive
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable
from midharness.trajectories.records import Transcript


@dataclass(frozen=True)
class RunStore:
    runs: RunTable[Run]
    transcripts: RunTable[Transcript]


@contextmanager
def edit_runs(data: DataFolder) -> Iterator[RunStore]:
    """Changes are saved if the block succeeds. A file that did not change is not touched."""
    with (
        exclusive(data.runs),
        RunTable(data.runs, Run) as runs,
        RunTable(data.transcripts, Transcript) as transcripts,
    ):
        yield RunStore(runs, transcripts)
        # In this order, a kill between the two leaves no new run without its transcript.
        transcripts.save()
        runs.save()
