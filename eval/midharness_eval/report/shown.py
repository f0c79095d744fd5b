"""The runs and states that the page holds. All of their text is masked and bounded here."""

from collections import Counter
from dataclasses import dataclass, field

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.masking.masker import Masker
from midharness.trajectories.endings import Ending
from midharness_eval.report.states import Json

TEXT_CHARS = 4_000


def run_key(source: str, run_id: str) -> str:
    return digest(source, run_id)[:12]


def state_id(source: str, run_id: str, step: int) -> str:
    """For links, so it stays the same when the report is written again."""
    return f"{run_key(source, run_id)}-{step + 1}"


@dataclass
class ShownStates:
    runs: dict[str, Json] = field(default_factory=dict)
    """Each with its steps up to its last state here, so that states share their history."""
    states: list[Json] = field(default_factory=list)
    changes: list[Json] = field(default_factory=list)
    """The tasks that were won or lost."""
    offered: Counter[str] = field(default_factory=Counter)
    """States by source."""
    outdated: int = 0
    """States whose run has changed since they were judged."""
    texts_shortened: int = 0
    size: int = 0
    _maskers: dict[str, Masker] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return self.offered.total()

    @property
    def shown(self) -> Counter[str]:
        return Counter(state["source"] for state in self.states)

    def as_json(self) -> Markup:
        return _embedded({"runs": self.runs, "states": self.states, "changes": self.changes})

    def learn(self, source: str, run: Run, known: Masker | None = None) -> Masker:
        """The whole run, so a credential is masked even before the step that gives it away."""
        if (key := run_key(source, run.run_id)) not in self._maskers:
            said = [text for step in run.steps for text in step.follow_ups]
            executed = [text for step in run.steps for text in (step.command, step.observation)]
            offered = [candidate for step in run.steps for candidate in step.candidates]
            texts = filter(None, [run.task, *said, *executed, *offered])
            self._maskers[key] = (known or Masker()).learn(*texts)
        return self._maskers[key]

    def add(self, source: str, run: Run, step: int, state: Json, limit: float) -> bool:
        """False, with nothing added, if the state and its history would pass `limit` bytes."""
        offered = state["candidates"]
        text = _Cleaner(self.learn(source, run).learn(*filter(None, offered)))
        said = [answer for c in state["comparisons"] for answer in c["answers"].values()]
        for part in *said, *state["judges"].values():
            part |= {k: text(part[k]) for k in ("text", "note", "fallback") if k in part}
        state.setdefault("id", state_id(source, run.run_id, step))
        state |= {"source": source, "run": run_key(source, run.run_id), "step": step}
        state["candidates"] = list(map(text, offered))
        if fits := self._extend(source, run, step + 1, text, limit, state):
            self.states.append(state)
        return fits

    def add_run(self, source: str, run: Run, limit: float) -> bool:
        return self._extend(source, run, len(run.steps), _Cleaner(self.learn(source, run)), limit)

    def _extend(
        self, source: str, run: Run, end: int, text: "_Cleaner", limit: float, state: object = None
    ) -> bool:
        key = run_key(source, run.run_id)
        stored = self.runs.get(key) or {
            "id": text(run.run_id),
            "taskId": text(run.task_id),
            "task": text(run.task),
            "reward": "unknown" if run.reward is None else f"{run.reward:g}",
            "passed": Ending(run.task_id, run.reward).passed,
            "error": text(run.error),
            "steps": [],
        }
        unseen = run.steps[len(stored["steps"]) : end]
        steps = [list(map(text, (new.command, new.observation, *new.follow_ups))) for new in unseen]
        size = len(_embedded([key, key in self.runs or stored, steps, state]).encode())
        if self.size + size > limit:
            return False
        self.runs.setdefault(key, stored)["steps"] += steps
        self.size += size
        self.texts_shortened += text.shortened
        return True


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
