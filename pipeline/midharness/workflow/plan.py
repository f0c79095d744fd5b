"""Stages in order. `run` carries a plan out, and `status` says what that would do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from midharness.core.errors import MidharnessError
from midharness.store.stage import Stage, StageResult
from midharness.workflow.needs import Need

StageState = Literal["done", "stale", "partly done", "not run", "waiting", "blocked"]


@dataclass(eq=False)
class Planned:
    name: str
    stage: Callable[[], Stage]
    """Called only once `after` is done, since a stage's settings may come from their files."""
    run: Callable[[], StageResult | None]
    after: Sequence["Planned"] = ()
    """The stages whose files it reads, but for those that they in turn come after."""
    needs: Sequence[Need] = ()
    is_wanted: Callable[[], bool] = lambda: True
    saved_work: Callable[[Stage], str | None] = lambda stage: None
    """Describes what an interrupted try left behind."""


@dataclass(frozen=True)
class Standing:
    planned: Planned
    state: StageState
    detail: str = ""
    seconds: float | None = None


def run_plan(plan: Iterable[Planned]) -> Iterator[StageResult]:
    for planned in plan:
        if planned.is_wanted() and (result := planned.run()):
            yield replace(result, name=planned.name)


def survey(plan: Iterable[Planned]) -> Iterator[Standing]:
    """Only reads. A waiting stage is redone if its inputs then turn out to have changed."""
    to_do: set[Planned] = set()
    for planned in plan:
        standing: Standing | None
        if earlier := [each for each in planned.after if each in to_do]:
            standing = Standing(planned, "waiting", f"for {earlier[-1].name}")
        else:
            try:
                standing = _standing(planned)
            except MidharnessError as error:
                standing = Standing(planned, "blocked", str(error))
        if standing:
            yield standing
            if standing.state != "done":
                to_do.add(planned)


def _standing(planned: Planned) -> Standing | None:
    stage = planned.stage()
    stage.require_inputs()
    saved, reason = stage.saved(), stage.why_stale()
    if saved and not reason:
        if stage.unfinished:
            return Standing(planned, "partly done", stage.unfinished)
        return Standing(planned, "done", seconds=saved.seconds)
    if not planned.is_wanted():
        return None
    if work := planned.saved_work(stage):
        return Standing(planned, "partly done", f"{reason}; {work}" if saved else work)
    return Standing(planned, "stale", str(reason)) if saved else Standing(planned, "not run")
