"""Which model and server gave the stored samples, so that they never pass for another's."""

from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import RootModel

from midharness.core.errors import DataError
from midharness.core.records import Record
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json, write_json
from midharness.store.model_identity import model_identity
from midharness.store.stage import StageRecord

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Source(Record):
    model: str
    """Its name, or its folder's fingerprint."""
    served_as: str | None = None
    address: str | None = None
    """None in process, and where the address was not recorded."""

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        model, generator = model_identity(recipe.model), recipe.generator
        if not generator.base_url:
            return cls(model=model)
        # A URL's user and query may hold a key.
        url = urlsplit(generator.base_url)
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path.rstrip('/')}"
        return cls(model=model, served_as=generator.model or recipe.model, address=address)

    @classmethod
    def in_record(cls, record: StageRecord) -> Self | None:
        """As much as a stage's settings tell."""
        match record.settings:
            case {"model": str(model), "generator": dict(generator)}:
                return cls(model=model_identity(model), served_as=generator.get("model") or model)
        return None

    @property
    def host(self) -> str | None:
        host = urlsplit(self.address or "").hostname
        return _LOOPBACK[0] if host in _LOOPBACK else host

    def __str__(self) -> str:
        return f"{self.model} at {self.address}" if self.address else self.model

    def require_kept_by(self, recipe: Recipe, work: str, choices: str) -> None:
        """For work too costly to redo unasked. A new port on the same host is the same server."""
        now = Source.of(recipe)
        is_elsewhere = self.host and now.host and self.host != now.host
        is_renamed = self.address and now.address and self._alias != now._alias
        if self.model != now.model or is_elsewhere or is_renamed:
            raise DataError(
                f"{work} came from {self}, but the recipe now names {now}"
                f"{f', served as {now.served_as}' if is_renamed else ''}. {choices}"
            )

    @property
    def _alias(self) -> str | None:
        """A folder that is served under its path may move."""
        return None if self.served_as and Path(self.served_as).is_absolute() else self.served_as


Sources = RootModel[list[Source]]


def source_number(recipe: Recipe) -> int | None:
    """Tells apart the models and servers that shared a name. None for the first, and in process."""
    sources, place = _with_current(recipe)
    if place is None:
        return None
    return sum(each.served_as == sources[place].served_as for each in sources[:place]) or None


def note_source(recipe: Recipe) -> None:
    """Fixes the number. Called once the server has answered, so a mistyped address takes none."""
    sources, place = _with_current(recipe)
    if place is not None and sources != _noted(recipe):
        write_json(recipe.data.sources, Sources(sources))


def _noted(recipe: Recipe) -> list[Source]:
    return read_json(recipe.data.sources, Sources).root if recipe.data.sources.exists() else []


def _with_current(recipe: Recipe) -> tuple[list[Source], int | None]:
    if not recipe.generator.base_url:
        return [], None
    now, sources = Source.of(recipe), _noted(recipe)
    if all(each.served_as != now.served_as for each in sources):
        sources += _unnoted(recipe, now.served_as)
    for place, each in enumerate(sources):
        if each in (now, now.model_copy(update={"address": None})):
            return [*sources[:place], now, *sources[place + 1 :]], place
    return [*sources, now], len(sources)


def _unnoted(recipe: Recipe, served_as: str | None) -> list[Source]:
    """Samples saved with no note of their source are of the model that a stage's record names."""
    for stage in "collect", "resample", "judge", "branch":
        if (path := recipe.data.stage_record(stage)).exists():
            source = Source.in_record(read_json(path, StageRecord))
            if source and source.served_as == served_as:
                return [source]
    return []
