"""Replacing a folder of ours, in which the user may have put or edited files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from pydantic import RootModel

from midharness.core.errors import DataError
from midharness.store.files import atomic, file_hash, read_json, remove, write_json

log = logging.getLogger(__name__)

_Hashes = dict[str, str | None]
_Listing = RootModel[list[_Hashes]]


@contextmanager
def replacing(folder: Path, record: Path, editable: tuple[str, ...] = ()) -> Iterator[Path]:
    """An empty folder to fill, which replaces `folder` if the block succeeds.

    Only what this function wrote is ever deleted. The user's files stay in place while they still
    fit: an `editable` one if ours is the same as before, and an added one if all the rest are.
    Otherwise the former folder is kept beside the new one. `record` is the stage's record.
    """
    # Outside the folder, so that one copied from elsewhere is never taken for ours.
    listing = record.with_suffix(".files")
    with atomic(folder) as draft:
        draft.mkdir()
        yield draft
        found, now = _hashes(folder), _hashes(draft)
        before = max(_listed(listing), key=lambda one: len(one.items() & found.items()), default={})
        theirs = sorted(name for name, _ in found.items() - before.items())
        # After a kill in the next lines, either may be in place.
        write_json(listing, _Listing([before, now]))
        kept = kept_name(folder)
        if theirs:
            folder.rename(kept)
    write_json(listing, _Listing([now]))

    is_same = bool(before) and {name for name, _ in before.items() - now.items()} <= {*editable}
    fitting = {name for name in editable if before.get(name) == now[name]}
    fitting |= {name for name in theirs if is_same and name not in now}
    if left := [name for name in theirs if name not in fitting]:
        shown = ", ".join(left[:5]) + (" and more" if left[5:] else "")
        log.warning(
            "The former %s is kept as %s, since it may hold your work: %s.", folder, kept, shown
        )
    for name in fitting.intersection(theirs):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).replace(folder / name)
        log.info("Your %s stays as it is.", folder / name)
    if theirs and not left:
        remove(kept)


def kept_name(path: Path) -> Path:
    """A free name beside it, for what may hold the user's work."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _listed(listing: Path) -> list[_Hashes]:
    """Without a listing, any file may be the user's."""
    try:
        return read_json(listing, _Listing).root
    except (FileNotFoundError, DataError):
        return []


def _hashes(folder: Path) -> _Hashes:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in found}
