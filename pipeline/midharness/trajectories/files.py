"""The runs in one file, be it one JSON value, an array, JSON lines or Parquet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from midharness.trajectories.documents import (
    Document,
    numbered_lines,
    parquet_rows,
    parse_document,
    read_document,
)
from midharness.trajectories.failures import NOT_A_TRAJECTORY, Unreadable, reading
from midharness.trajectories.formats.table import Log, log_of, read_log, read_trajectories
from midharness.trajectories.found import Found, Untrainable
from midharness.trajectories.records import Recording

SUFFIXES = (".json", ".jsonl", ".traj", ".parquet")

_Part = tuple[str, Document] | Unreadable
"""A line, a row or an element, with the name of its place."""


def read_file(path: Path) -> Found:
    """Nothing for data of another kind. What `failures.reading` names may be raised."""
    return _with_a_step(path, _read_file(path))


def read_entry_files(folder: Path, log: Log, paths: Iterable[Path]) -> Found:
    items = (_item(path, partial(read_document, path)) for path in paths)
    return _with_a_step(folder, _read_log(log, items))


def _read_file(path: Path) -> Found:
    if path.suffix.lower() == ".parquet":
        return _read_items(_numbered(f"{path}, row", parquet_rows(path)))
    if path.suffix.lower() != ".jsonl":
        try:
            return _read_value(path, read_document(path))
        except JSONDecodeError as error:
            # More JSON after a first line that is complete means JSON lines.
            if error.msg != "Extra data" or "\n" in error.doc[: error.pos].strip():
                raise
    return _read_items(
        _item(f"{path}, line {number}", partial(parse_document, line.rstrip()))
        for number, line in numbered_lines(path)
    )


def _read_value(path: Path, document: Document) -> Found:
    if (runs := _placed(path, document)) or not isinstance(document.value, list):
        return iter(runs)
    replaced = iter([document.surrogates_replaced])
    elements = (Document(value, next(replaced, 0)) for value in document.value)
    return _read_items(_numbered(f"{path}, item", elements))


def _numbered(name: str, documents: Iterable[Document]) -> Iterator[_Part]:
    return ((f"{name} {number}", document) for number, document in enumerate(documents, start=1))


def _item(place: Path | str, read: Callable[[], Document]) -> _Part:
    try:
        with reading(place):
            return str(place), read()
    except Unreadable as problem:
        return Unreadable(place, problem.cause)  # Without the line in its traceback.


def _read_items(items: Iterator[_Part]) -> Found:
    """Each is a run, unless they turn out to be the entries of a log."""
    skipped: list[Unreadable] = []
    holds_runs = False
    for item in items:
        runs = item if isinstance(item, Unreadable) else _runs_of(*item)
        if isinstance(runs, list):
            holds_runs = True
            yield from runs
        elif not holds_runs and isinstance(item, tuple) and (log := log_of(item[1].value)):
            yield from _read_log(log, chain(_damaged(skipped), [item], items))
            return
        else:
            skipped.append(runs)
    # Records of another kind pass in silence, and a file that is wholly damaged is named once.
    yield from skipped if holds_runs else _damaged(skipped)[:1]


def _runs_of(place: str, document: Document) -> list[Recording] | Unreadable:
    try:
        with reading(place):
            return _placed(place, document) or Unreadable(place, NOT_A_TRAJECTORY)
    except Unreadable as problem:
        return Unreadable(place, problem.cause)


def _placed(place: Path | str, document: Document) -> list[Recording]:
    return [replace(found, place=str(place)) for found in read_trajectories(document)]


def _damaged(skipped: list[Unreadable]) -> list[Unreadable]:
    return [problem for problem in skipped if problem.cause != NOT_A_TRAJECTORY]


def _read_log(log: Log, items: Iterable[_Part]) -> Found:
    damage: list[Unreadable] = []
    surrogates = 0

    def entries() -> Iterator[dict[str, Any]]:
        nonlocal surrogates
        for item in items:
            if isinstance(item, Unreadable):
                damage.append(Untrainable(item.place, item.cause))
            elif isinstance(item[1].value, dict):
                surrogates += item[1].surrogates_replaced
                yield item[1].value
            else:
                damage.append(Untrainable(item[0], "not an object"))

    runs = read_log(log, entries())
    runs[0].counts["surrogates_replaced"] += surrogates
    yield from runs
    yield from damage


def _with_a_step(path: Path, results: Found) -> Found:
    """Conversations without a step wait for a run that has one. If none comes, that is an error."""
    waiting: list[Recording] = []
    for found in results:
        if isinstance(found, Unreadable):
            yield found
        elif found.counts["runs_without_a_command"]:
            waiting.append(found)
        else:
            yield from chain(waiting, [found], results)
            return
    if waiting:
        yield Untrainable(path, f"gives no step: {_why_no_step(waiting)}", waiting)


def _why_no_step(runs: list[Recording]) -> str:
    if replies := sum(run.counts["turns_without_a_command"] for run in runs):
        return (
            f"none of the agent's replies ({replies}) holds a tool call or a command that we know"
        )
    if any(run.counts["copied_turns"] for run in runs):
        return "every turn is copied from another file"
    return "the agent never replied"
