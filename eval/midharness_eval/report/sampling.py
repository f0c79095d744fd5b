"""Choosing the states that fit in the page, and making their text safe to hand on."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.judging.pairing import resolve
from midharness.masking.masker import Masker
from midharness.recipe.recipe import Recipe
from midharness.store.run_table import RunTable
from midharness_eval.report.states import (
    ANALYSIS,
    CorpusState,
    Json,
    corpus_states,
    describe_tournament,
)
from midharness_eval.results import load_online, load_tournaments

STATE_BYTES = 16_000_000
ANALYSIS_SHARE = 0.8
TEXT_CHARS = 4_000


@dataclass
class ShownStates:
    runs: dict[str, Json] = field(default_factory=dict)
    """Each with its steps up to its last state here, so that states share their history."""
    states: list[Json] = field(default_factory=list)
    offered: Counter[str] = field(default_factory=Counter)
    """States by source."""
    outdated: int = 0
    """States whose run has changed since they were judged."""
    texts_shortened: int = 0
    size: int = 0

    @property
    def total(self) -> int:
        return self.offered.total()

    @property
    def shown(self) -> Counter[str]:
        return Counter(state["source"] for state in self.states)

    def as_json(self) -> Markup:
        return _embedded({"runs": self.runs, "states": self.states})

    def add(self, source: str, run: Run, step: int, state: Json, limit: float) -> bool:
        """False, with nothing added, if the state and its history would pass `limit` bytes."""
        key = digest(source, run.run_id)[:12]
        offered = state.get("candidates", run.steps[step].candidates)
        text = _Cleaner(_masker(run).learn(*filter(None, offered)))
        stored = self.runs.get(key) or {
            "id": text(run.run_id),
            "taskId": text(run.task_id),
            "task": text(run.task),
            "reward": "unknown" if run.reward is None else f"{run.reward:g}",
            "steps": [],
        }
        unseen = run.steps[len(stored["steps"]) : step + 1]
        steps = [list(map(text, (new.command, new.observation, *new.follow_ups))) for new in unseen]
        for answer in (a for c in state["comparisons"] for a in c["answers"].values()):
            answer |= {name: text(answer[name]) for name in ("text", "note") if name in answer}
        candidates = list(map(text, offered))
        state |= {"source": source, "run": key, "step": step, "candidates": candidates}

        size = len(_embedded([key, key in self.runs or stored, steps, state]).encode())
        if self.size + size > limit:
            return False
        self.runs.setdefault(key, stored)["steps"] += steps
        self.states.append(state)
        self.size += size
        self.texts_shortened += text.shortened
        return True


def sample_states(recipe: Recipe) -> ShownStates:
    """Analysis states first, disagreements before the rest; then online and training states."""
    sample, states = ShownStates(), corpus_states(recipe)
    # Among equals, whole runs in a seeded order, which share their history.
    states.sort(key=lambda state: digest(recipe.seed, state.pairs[0].run_id))
    states.sort(key=CorpusState.urgency, reverse=True)
    analysis = [state for state in states if state.source == ANALYSIS]
    _add_corpus(sample, recipe, analysis, ANALYSIS_SHARE * STATE_BYTES)
    settings = [result.setting for result in load_online(recipe)]
    allowance = (STATE_BYTES - sample.size) / (len(settings) + 1)
    for setting in settings:
        _add_online(sample, recipe, setting, sample.size + allowance)
    _add_corpus(sample, recipe, [s for s in states if s.source != ANALYSIS], STATE_BYTES)
    return sample


def _add_corpus(
    sample: ShownStates, recipe: Recipe, states: list[CorpusState], limit: float
) -> None:
    sample.offered.update(state.source for state in states)
    with RunTable(recipe.corpus_source.runs, Run) as runs:
        load = lru_cache(maxsize=8)(runs.get)
        for state in states:
            first = state.pairs[0]
            run = load(first.run_id)
            if run is None or not _is_current(run, state):
                sample.outdated += 1
            elif not sample.add(state.source, run, first.step, state.describe(), limit):
                return


def _is_current(run: Run, state: CorpusState) -> bool:
    try:
        return any(resolve([run], state.pairs))
    except DataError:
        return False


def _add_online(sample: ShownStates, recipe: Recipe, setting: str, limit: float) -> None:
    source, has_room = f"online: {setting}", True
    with RunTable(recipe.data.online(setting).runs, Run) as runs:
        load = lru_cache(maxsize=1)(runs.get)
        for tournament in filter(lambda t: t.calls, load_tournaments(recipe, setting)):
            sample.offered[source] += 1
            if not has_room:
                continue
            run = load(tournament.run_id)
            if run is None or tournament.step >= len(run.steps):
                sample.outdated += 1
            else:
                state = describe_tournament(tournament) | {"candidates": tournament.candidates}
                has_room = sample.add(source, run, tournament.step, state, limit)


@lru_cache(maxsize=64)
def _masker(run: Run) -> Masker:
    """Knows the whole run, so a credential is masked even before the step that gives it away."""
    executed = [text for step in run.steps for text in (step.command, step.observation)]
    offered = [candidate for step in run.steps for candidate in step.candidates]
    said = [text for step in run.steps for text in step.follow_ups]
    return Masker().learn(run.task, *said, *filter(None, [*executed, *offered]))


@dataclass
class _Cleaner:
    masker: Masker
    shortened: int = 0

    def __call__(self, text: str | None) -> str | tuple[str, int, str] | None:
        """A long text becomes its start, the count of characters left out, and its end."""
        if text is None:
            return None
        # Masking comes first: half a credential would no longer be recognised.
        self.masker = self.masker.learn(text)
        text, half = self.masker.mask(text), TEXT_CHARS // 2
        if len(text) <= TEXT_CHARS:
            return text
        self.shortened += 1
        return text[:half], len(text) - 2 * half, text[-half:]


def _embedded(value: object) -> Markup:
    return htmlsafe_json_dumps(value, ensure_ascii=False, separators=(",", ":"))
