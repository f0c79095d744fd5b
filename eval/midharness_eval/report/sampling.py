"""Choosing the runs and states that fit in the page."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, lru_cache

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Pair, Run
from midharness.judging.pairing import resolve
from midharness.masking.masker import Masker
from midharness.recipe.recipe import Recipe
from midharness.store.run_table import RunTable
from midharness_eval.report.changes import BASE, TaskChange
from midharness_eval.report.choices import describe_choice
from midharness_eval.report.findings import Findings
from midharness_eval.report.recording import ProxyRecording
from midharness_eval.report.shown import ShownStates, run_key, state_id
from midharness_eval.report.states import ANALYSIS, CorpusState, corpus_states
from midharness_eval.report.tables import change_row
from midharness_eval.results import load_tournaments

STATE_BYTES = 16_000_000
# Each is a share of the room that is still free.
RECORDING_SHARE, CHANGES_SHARE, ANALYSIS_SHARE = 0.5, 0.3, 0.8
RECORDING = "the recording"


def sample_states(findings: Findings | None, recording: ProxyRecording | None) -> ShownStates:
    """A recording, tasks lost and won, analysis states, then online and training states."""
    sample = ShownStates()

    def room(share: float) -> float:
        return sample.size + share * (STATE_BYTES - sample.size)

    if recording:
        _add_recording(sample, recording, room(RECORDING_SHARE if findings else 1))
    if findings is None:
        return sample
    recipe, states = findings.recipe, corpus_states(findings.recipe)
    _add_changes(sample, recipe, findings.changes, room(CHANGES_SHARE))
    # Disagreements first. Among equals, whole runs in a seeded order, which share their history.
    states.sort(key=lambda state: digest(recipe.seed, state.pairs[0].run_id))
    states.sort(key=CorpusState.urgency, reverse=True)
    _add_corpus(sample, recipe, [s for s in states if s.source == ANALYSIS], room(ANALYSIS_SHARE))
    allowance = (STATE_BYTES - sample.size) / (len(findings.online) + 1)
    for setting in findings.online:
        _add_online(sample, recipe, setting, sample.size + allowance)
    _add_corpus(sample, recipe, [s for s in states if s.source != ANALYSIS], STATE_BYTES)
    return sample


def _add_recording(sample: ShownStates, recording: ProxyRecording, limit: float) -> None:
    sample.offered.update(RECORDING for _ in recording.steps())
    texts: dict[str | int, list[str]] = defaultdict(list)
    for thread in recording.threads:
        texts[thread.family] += thread.texts()
    # A credential may be given away in a part of the history that was dropped later.
    masker = cache(lambda family: Masker().learn(*texts[family]))
    for thread in sorted(recording.threads, key=lambda thread: -thread.answers[-1].number):
        run, answers = thread.read()
        sample.learn(RECORDING, run, masker(thread.family))
        for answer, step, is_used in answers:
            own = {"id": f"step-{answer.number}", "unused": not is_used}
            if not sample.add(RECORDING, run, step, describe_choice(answer.step) | own, limit):
                return


def _add_changes(
    sample: ShownStates, recipe: Recipe, changes: Iterable[TaskChange], limit: float
) -> None:
    """Every task is listed. Lost ones are the first to get their runs."""
    changed = sorted((c for c in changes if c.outcome != "unchanged"), key=lambda c: c.outcome)
    with ExitStack() as stack:

        @cache
        def runs_of(setting: str) -> RunTable[Run]:
            return stack.enter_context(RunTable(recipe.data.online(setting).runs, Run))

        has_room = True
        for change in changed:
            base, own, parting = change.telling_runs()
            sides = (BASE, base), (change.setting, own)
            has_room = has_room and all(
                sample.add_run(_online(setting), runs_of(setting)[run_id], limit)
                for setting, run_id in sides
            )
            shown = {
                "base": run_key(_online(BASE), base),
                "own": run_key(_online(change.setting), own),
                "parting": parting,
                "state": state_id(_online(change.setting), own, parting),
            }
            sample.changes.append(
                change_row(change) | {"id": change.id, "shown": shown if has_room else None}
            )


def _add_corpus(
    sample: ShownStates, recipe: Recipe, states: list[CorpusState], limit: float
) -> None:
    sample.offered.update(state.source for state in states)
    pairs: dict[str, list[Pair]] = defaultdict(list)
    for state in states:
        pairs[state.pairs[0].run_id] += state.pairs
    with RunTable(recipe.corpus_source.runs, Run) as runs:
        load = lru_cache(maxsize=8)(runs.get)

        @cache
        def is_current(run_id: str) -> bool:
            try:
                return any(resolve(filter(None, [load(run_id)]), pairs[run_id]))
            except DataError:
                return False

        for state in states:
            first = state.pairs[0]
            if not (is_current(first.run_id) and (run := load(first.run_id))):
                sample.outdated += 1
                continue
            described = state.describe() | {"candidates": run.steps[first.step].candidates}
            if not sample.add(state.source, run, first.step, described, limit):
                return


def _add_online(sample: ShownStates, recipe: Recipe, setting: str, limit: float) -> None:
    """First the runs of tasks that were won or lost, since their views link here."""
    source = _online(setting)
    partings = {change["shown"]["state"] for change in sample.changes if change["shown"]}
    tournaments = [t for t in load_tournaments(recipe, setting) if t.calls or t.fallback]
    urgent = {t.run_id for t in tournaments if state_id(source, t.run_id, t.step) in partings}
    tournaments.sort(key=lambda tournament: tournament.run_id not in urgent)
    sample.offered.update(source for _ in tournaments)
    with RunTable(recipe.data.online(setting).runs, Run) as runs:
        load = lru_cache(maxsize=1)(runs.get)
        for tournament in tournaments:
            run = load(tournament.run_id)
            if run is None or tournament.step >= len(run.steps):
                sample.outdated += 1
            elif not sample.add(source, run, tournament.step, describe_choice(tournament), limit):
                return


def _online(setting: str) -> str:
    return f"online: {setting}"
