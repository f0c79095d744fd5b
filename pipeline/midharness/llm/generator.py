"""A generator, with every answer saved so that none is sampled twice."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

from midharness.core.ids import digest
from midharness.core.records import Record
from midharness.llm.model import Model, Request, Sample
from midharness.llm.sources import note_source, source_number
from midharness.recipe.specs import GeneratorSpec
from midharness.store.journal import Journal
from midharness.store.model_identity import model_identity


class SavedSamples(Record):
    key: str
    samples: list[Sample]


class SavingModel:
    def __init__(
        self,
        model: Model,
        identity: object,
        journal: Journal[SavedSamples],
        before_saving: Callable[[], None],
    ) -> None:
        self._before_saving = before_saving
        self._model, self._identity, self._journal = model, identity, journal
        self._saved = {entry.key: entry.samples for entry in journal}
        self._in_flight: dict[str, asyncio.Future[list[Sample]]] = {}

    async def sample(self, request: Request) -> list[Sample]:
        key = self._key(request)
        if key in self._saved:
            return self._saved[key]
        if key not in self._in_flight:
            self._in_flight[key] = asyncio.ensure_future(self._sample_and_save(key, request))
        return await self._in_flight[key]

    async def _sample_and_save(self, key: str, request: Request) -> list[Sample]:
        try:
            return await self._draw(key, request)
        finally:
            del self._in_flight[key]

    async def _draw(self, key: str, request: Request) -> list[Sample]:
        self._save(key, await self._model.sample(request))
        return self._saved[key]

    def _save(self, key: str, samples: list[Sample]) -> None:
        self._before_saving()
        self._saved[key] = samples
        self._journal.append(SavedSamples(key=key, samples=samples))

    def _key(self, request: Request) -> str:
        return digest(self._identity, request.model_dump(exclude_defaults=True))


class SavingEachSample(SavingModel):
    """In process, sample k has the seed plus k, so requests for different numbers can share it.

    Drawn again in another batch, rounding could change it, and settings would differ by luck.
    """

    async def sample(self, request: Request) -> list[Sample]:
        keys = self._keys(request)
        if all(key in self._saved for key in keys):
            return [self._saved[key][0] for key in keys]
        return await super().sample(request)

    async def _draw(self, key: str, request: Request) -> list[Sample]:
        keys = self._keys(request)
        first = next((k for k, key in enumerate(keys) if key not in self._saved), request.n - 1)
        rest = request.model_copy(update={"n": request.n - first, "seed": request.seed + first})
        for own_key, sample in zip(keys[first:], await self._model.sample(rest), strict=True):
            if own_key not in self._saved:
                self._save(own_key, [sample])
        return [self._saved[own_key][0] for own_key in keys]

    def _keys(self, request: Request) -> list[str]:
        singles = ({"n": 1, "seed": request.seed + k} for k in range(request.n))
        return [self._key(request.model_copy(update=single)) for single in singles]


@asynccontextmanager
async def open_generator(
    spec: GeneratorSpec, in_process: Model | None = None
) -> AsyncIterator[Model]:
    """`in_process` is its model, where the caller already has it."""
    async with AsyncExitStack() as stack:
        model: Model
        if spec.server:
            from midharness.llm.server import connected

            opening = connected(spec.server, timeout=3600, max_retries=5)
            model, name = await stack.enter_async_context(opening), spec.name
        else:
            from midharness.llm.local import LocalModel

            model, name = in_process or LocalModel(spec.weights), model_identity(spec.weights)
        journal = stack.enter_context(Journal(spec.data.samples, SavedSamples))
        number = source_number(spec)
        saving = SavingModel if spec.server else SavingEachSample
        yield saving(
            model, [name, number] if number else name, journal, cache(lambda: note_source(spec))
        )
