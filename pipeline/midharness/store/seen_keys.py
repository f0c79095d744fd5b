"""A key of unknown shape is masked only while its variable is set, so the folder remembers it."""

from pydantic import RootModel

from midharness.core.api_keys import keys_by_variable
from midharness.core.errors import DataError
from midharness.store.files import read_json, write_json
from midharness.store.folders import DataFolder

_Variables = RootModel[list[str]]


def require_seen_keys(data: DataFolder) -> None:
    """Before any of the runs' text is shown. Only the variables' names are stored."""
    noted = set(read_json(data.seen_keys, _Variables).root) if data.seen_keys.exists() else set()
    found: set[str] = set()
    if (keys := keys_by_variable()) and data.runs.exists():
        with data.runs.open("rb") as lines:
            for line in lines:
                found.update(name for name, spelt in keys.items() if spelt in line)
    if unset := sorted(noted - keys.keys()):
        raise DataError(
            f"{data.runs} holds the key from {', '.join(unset)}, which cannot be masked while that "
            f"is not set. Export it again, or revoke the key and delete {data.seen_keys}."
        )
    if found - noted:
        write_json(data.seen_keys, _Variables(sorted(noted | found)))
