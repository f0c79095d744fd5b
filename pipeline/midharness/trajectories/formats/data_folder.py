"""Our own data folders and recordings, whose runs bring their transcripts along."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from midharness.core.errors import DataError
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable
from midharness.trajectories.failures import Unreadable, reading
from midharness.trajectories.files import read_file
from midharness.trajectories.found import Found
from midharness.trajectories.recorded.folder import RecordingFolder, is_recording
from midharness.trajectories.recorded.steps import JOURNAL
from midharness.trajectories.records import Recording, Transcript


def read_own(path: Path) -> Found | None:
    data = DataFolder(path)
    if data.runs.is_file() and data.stage_record("import").parent.is_dir():
        path = data.runs  # Its other runs are evaluations, on tasks that must stay unseen.
    data = DataFolder(path.parent)
    if _is_recorded(path):
        return _read_recording(data)
    return _read_listed(data) if path == data.runs and not path.is_dir() else None


def is_repeated(path: Path) -> bool:
    """Transcripts and a recording's runs.jsonl are read with the file beside them.

    Beside Harbor's jobs, the trials have a recording's runs.
    """
    folder, data = path.parent, DataFolder(path.parent)
    if path == data.transcripts:
        return data.runs.is_file()
    if not _is_recorded(path):
        return False
    return path.name != JOURNAL or (folder.name == "proxy" and any(folder.parent.glob("job-*/")))


def _is_recorded(path: Path) -> bool:
    is_named_so = path.name == JOURNAL or path == DataFolder(path.parent).runs
    return is_named_so and is_recording(path.parent)


def _read_recording(data: DataFolder) -> Found:
    listed = _read_listed(data) if data.runs.exists() else iter(())
    try:
        recording = RecordingFolder(data.root)
    except DataError as error:
        yield Unreadable(data.root / JOURNAL, str(error))
        yield from listed
    else:
        yield from recording.runs(listed)


def _read_listed(data: DataFolder) -> Found:
    with reading(data.runs):
        runs = read_file(data.runs)
        yield from _with_transcripts(runs, data.transcripts) if data.transcripts.is_file() else runs


def _with_transcripts(runs: Found, path: Path) -> Found:
    with ExitStack() as stack:
        try:
            with reading(path):
                transcripts = stack.enter_context(RunTable(path, Transcript))
                usable = {run_id for run_id, _ in transcripts.items()}
        except DataError as error:
            yield Unreadable(path, f"its runs come without transcripts ({error})")
            usable = set()
        for found in runs:
            if isinstance(found, Recording) and found.run.run_id in usable:
                found = replace(found, transcript=transcripts[found.run.run_id])
            yield found
