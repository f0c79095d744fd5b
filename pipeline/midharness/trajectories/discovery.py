"""Finding the runs under any files and folders, one run in memory at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from json import JSONDecodeError
from pathlib import Path

from midharness.core.errors import DataError
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable
from midharness.trajectories.documents import numbered_lines, parse_document, read_document
from midharness.trajectories.failures import NOT_A_TRAJECTORY, Unreadable, reading
from midharness.trajectories.formats.harbor import is_trial, read_trial
from midharness.trajectories.formats.table import read_trajectory
from midharness.trajectories.recorded.folder import RecordingFolder, is_recording
from midharness.trajectories.recorded.steps import JOURNAL
from midharness.trajectories.records import Recording, Transcript

Found = Iterator[Recording | Unreadable]


def read_runs(paths: Iterable[Path]) -> Found:
    """Each run, or in its place the reason why it cannot be read. Bad input never raises."""
    for path in paths:
        empty = True
        for found in _visit(_whole_trial(path), set()):
            empty = False
            yield found
        if empty:
            yield Unreadable(path, "holds no trajectories" if path.is_dir() else NOT_A_TRAJECTORY)


def _whole_trial(path: Path) -> Path:
    """A trial's trajectory stands for the trial, which has the name and the reward."""
    if path.absolute().match("agent/trajectory.json"):
        return path.absolute().parents[1] if path.exists() else path
    return path


def _visit(path: Path, seen: set[Path]) -> Found:
    try:
        with reading(path):
            if not path.is_dir():
                yield from _read_file(path)
            elif (real := path.resolve()) not in seen:
                seen.add(real)
                yield from _read_folder(path, seen)
    except Unreadable as problem:
        yield problem


def _read_folder(folder: Path, seen: set[Path]) -> Found:
    data = DataFolder(folder)
    if is_trial(folder):
        yield read_trial(folder.resolve())
    elif data.runs.is_file() and data.stage_record("import").parent.is_dir():
        # One of our data folders. Its other runs are evaluations, on tasks that must stay unseen.
        yield from _visit(data.runs, seen)
    else:
        paths = set(folder.iterdir())
        if is_recording(folder):
            # Its two files are read as one. Beside Harbor's jobs, the trials have the same runs.
            paths -= {folder / JOURNAL, data.runs}
            if not (folder.name == "proxy" and any(folder.parent.glob("job-*/"))):
                yield from _visit(data.runs, seen)
        for path in sorted(paths):
            is_json = path.suffix.lower() in (".json", ".jsonl") and path.is_file()
            if not path.name.startswith(".") and (is_json or path.is_dir()):
                yield from _visit(path, seen)


def _read_file(path: Path) -> Found:
    if path.suffix.lower() != ".jsonl":
        try:
            if recording := read_trajectory(read_document(path)):
                yield recording
            return
        except JSONDecodeError as error:
            # More JSON after a first line that is complete means JSON lines.
            if error.msg != "Extra data" or "\n" in error.doc[: error.pos].strip():
                raise
    data = DataFolder(path.parent)
    if path in (data.runs, data.root / JOURNAL) and is_recording(data.root):
        yield from _read_recording(data)
    else:
        yield from _read_listed(data) if path == data.runs else _read_lines(path)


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
    runs = _read_lines(data.runs)
    return _with_transcripts(runs, data.transcripts) if data.transcripts.is_file() else runs


def _read_lines(path: Path) -> Found:
    skipped: list[Unreadable] = []
    holds_runs = False
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        try:
            with reading(place):
                if (recording := read_trajectory(parse_document(line.rstrip()))) is None:
                    raise ValueError(NOT_A_TRAJECTORY)
        except Unreadable as problem:
            skipped.append(Unreadable(place, problem.cause))  # Without the line in its traceback.
        else:
            holds_runs = True
            yield recording
    if holds_runs:
        yield from skipped
    else:
        # Records of another kind pass in silence, and a file that is wholly damaged is named once.
        yield from [problem for problem in skipped if problem.cause != NOT_A_TRAJECTORY][:1]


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
