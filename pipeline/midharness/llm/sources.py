"""Which model and server gave the stored samples, so that they never pass for another's."""

from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import RootModel

from midharness.core.addresses import is_loopback, plain_address
from midharness.core.errors import DataError
from midharness.core.records import Record
from midharness.recipe.specs import GeneratorSpec
from midharness.store.files import saved_json, write_json
from midharness.store.model_identity import model_identity
from midharness.store.stage import saved_settings


class Source(Record):
    model: str
    """Its name, or its folder's fingerprint."""
    served_as: str | None = None
    address: str | None = None
    """None in process, and where the address was not recorded."""

    @classmethod
    def of(cls, generator: GeneratorSpec) -> Self:
        model = model_identity(generator.weights)
        if not generator.server:
            return cls(model=model)
        address = plain_address(generator.server.base_url)
        return cls(model=model, served_as=generator.name, address=address)

    @classmethod
    def in_settings(cls, settings: dict[str, Any]) -> Self | None:
        """As much as a stage's settings tell."""
        match settings:
            case {"model": str(model), "generator": dict(generator)}:
                return cls(model=model_identity(model), served_as=generator.get("model") or model)
        return None

    @property
    def host(self) -> str | None:
        host = urlsplit(self.address or "").hostname
        return "localhost" if is_loopback(host or "") else host

    def __str__(self) -> str:
        return f"{self.model} at {self.address}" if self.address else self.model

    def require_kept_by(self, generator: GeneratorSpec, work: str, choices: str) -> None:
        """For work too costly to redo unasked. A new port on the same host is the same server."""
        now = Source.of(generator)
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


def source_number(generator: GeneratorSpec) -> int | None:
    """Tells apart the models and servers that shared a name. None for the first, and in process."""
    sources, place = _with_current(generator)
    if place is None:
        return None
    return sum(each.served_as == sources[place].served_as for each in sources[:place]) or None


def sampling_identity(generator: GeneratorSpec) -> dict[str, Any]:
    """Its settings, and which of the servers that shared a name it is."""
    source = {"generator_source": number} if (number := source_number(generator)) else {}
    return {**generator.identity(), **source}


def note_source(generator: GeneratorSpec) -> None:
    """Fixes the number. Called once the server has answered, so a mistyped address takes none."""
    sources, place = _with_current(generator)
    if place is not None and sources != _noted(generator):
        write_json(generator.data.sources, Sources(sources))


def _noted(generator: GeneratorSpec) -> list[Source]:
    return noted.root if (noted := saved_json(generator.data.sources, Sources)) else []


def _with_current(generator: GeneratorSpec) -> tuple[list[Source], int | None]:
    if not generator.server:
        return [], None
    now, sources = Source.of(generator), _noted(generator)
    if all(each.served_as != now.served_as for each in sources):
        sources += _unnoted(generator, now.served_as)
    for place, each in enumerate(sources):
        if each in (now, now.model_copy(update={"address": None})):
            return [*sources[:place], now, *sources[place + 1 :]], place
    return [*sources, now], len(sources)


def _unnoted(generator: GeneratorSpec, served_as: str | None) -> list[Source]:
    """Samples saved with no note of their source are of the model that a stage's record names."""
    for stage in "collect", "resample", "judge", "branch":
        source = Source.in_settings(saved_settings(generator.data.stage_record(stage)))
        if source and source.served_as == served_as:
            return [source]
    return []
