"""Finding the runs under any files and folders, one run in memory at a time."""

from collections.abc import Iterable
from pathlib import Path

from midharness.trajectories.failures import NOT_A_TRAJECTORY, Unreadable, reading
from midharness.trajectories.files import SUFFIXES, read_entry_files, read_file
from midharness.trajectories.formats.containers import CONTAINERS
from midharness.trajectories.formats.table import LOGS
from midharness.trajectories.found import Found, Untrainable, is_side_run


def find_trajectories(paths: Iterable[Path]) -> Found:
    """Each one, or in its place the reason why it cannot be used. Bad input never raises."""
    for path in paths:
        yield from _or_a_reason(path, _search(path))


def read_runs(paths: Iterable[Path]) -> Found:
    """Each attempt at a task once, whether or not it took a step, as a score needs them."""
    for path in paths:
        yield from _or_a_reason(path, _attempts(_search(path)))


def _attempts(results: Found) -> Found:
    for found in results:
        for one in found.runs if isinstance(found, Untrainable) else [found]:
            if isinstance(one, Unreadable) or not is_side_run(one.run):
                yield one


def _or_a_reason(path: Path, results: Found) -> Found:
    nothing = "holds no trajectories" if path.is_dir() else NOT_A_TRAJECTORY
    yield next(results, Unreadable(path, nothing))
    yield from results


def _search(path: Path) -> Found:
    for container in CONTAINERS:
        path = container.stood_for_by(path)
    return _visit(path, set())


def _visit(path: Path, seen: set[Path]) -> Found:
    try:
        with reading(path):
            if path.is_dir():
                if (real := path.resolve()) in seen:
                    return
                seen.add(real)
            yield from _read(path, seen)
    except Unreadable as problem:
        yield problem


def _read(path: Path, seen: set[Path]) -> Found:
    for container in CONTAINERS:
        if (found := container.read(path)) is not None:
            return found
    if not path.is_dir():
        return read_file(path)
    for log in LOGS:
        if (files := log.entry_files(path)) is not None:
            return read_entry_files(path, log, files) if files else iter(())
    children = filter(_is_searched, sorted(path.iterdir()))
    return (found for child in children for found in _visit(child, seen))


def _is_searched(path: Path) -> bool:
    if path.name.startswith(".") or any(container.covers(path) for container in CONTAINERS):
        return False
    return path.is_dir() or (path.suffix.lower() in SUFFIXES and path.is_file())
