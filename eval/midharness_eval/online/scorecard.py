"""eval score: the scores of any runs that can be imported."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_jsonable_python

from midharness.core.errors import DataError
from midharness.core.estimates import Estimate
from midharness.environments.task_labels import bundled_labels, folder_labels
from midharness.trajectories.discovery import read_runs
from midharness.trajectories.documents import read_document
from midharness.trajectories.endings import Ending
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.formats.harbor import TrialResult, is_trial
from midharness_eval.online import scoring
from midharness_eval.results import Group, Scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scorecard:
    scores: Scores
    counts: dict[str, int]
    against: Scores | None
    difference: Estimate | None
    breakdowns: dict[str, dict[str, Group]]

    def as_json(self) -> str:
        card = {**_flat(self.scores), **self.counts, "breakdowns": self.breakdowns}
        if self.against:
            card |= {"difference": self.difference, "against": _flat(self.against)}
        return json.dumps(to_jsonable_python(card), indent=2)

    def as_text(self) -> str:
        scores = self.scores
        rows = [("Pass@1", _percent(scores.pass_at_1))]
        if scores.k > 1 and scores.pass_at_k:
            rows.append((f"Pass@{scores.k}", _percent(scores.pass_at_k)))
        if self.against and self.difference:
            rows.append(("Against", _percent(self.against.pass_at_1)))
            rows.append(("Difference", _points(self.difference)))
        counts = scores.model_dump(exclude={"pass_at_1", "pass_at_k", "k"}) | self.counts
        if self.against:
            counts["runs_without_reward_against"] = self.against.runs_without_reward
        rows += [(_title(name), f"{count:,}") for name, count in counts.items() if count]
        for facet, groups in self.breakdowns.items():
            rows.append((f"\nPass@1 by {_title(facet).lower()}", ""))
            for name, group in groups.items():
                gain = f", {_points(group.difference)}" if group.difference else ""
                rows.append((f"  {name} ({group.tasks})", _percent(group.pass_at_1) + gain))
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:<{width}}  {value}".rstrip() for name, value in rows)


def score_paths(path: Path, against: Path | None = None, tasks: Path | None = None) -> Scorecard:
    endings, unreadable = _read(path)
    base, base_unreadable = _read(against) if against else ([], 0)
    ours, theirs = ({ending.task_id for ending in side} for side in (endings, base))
    counts = {
        "unreadable_runs": unreadable,
        "runs_without_steps": sum(not ending.steps for ending in endings) - unreadable,
    }
    if against:
        if not ours & theirs:
            raise DataError(
                f"{path} and {against} share no task ({min(ours)} against {min(theirs)}), so they "
                "cannot be compared. Give runs of the same dataset."
            )
        _require_a_reward(path, endings)
        _require_a_reward(against, base)
        counts |= {"unreadable_runs_against": base_unreadable, "unpaired_tasks": len(ours ^ theirs)}
        if ours != theirs:
            log.warning("The difference leaves out %d tasks of one side only.", len(ours ^ theirs))
    labels = folder_labels(tasks) if tasks else {task: bundled_labels(task) for task in ours}
    return Scorecard(
        scoring.scores(endings),
        counts,
        scoring.scores(base) if base else None,
        scoring.difference(endings, base),
        scoring.breakdowns(endings, base, labels),
    )


def _require_a_reward(path: Path, endings: list[Ending]) -> None:
    """Runs that crashed have failed. Runs that nobody graded say nothing."""
    if all(ending.reward is None and not ending.crashed for ending in endings):
        raise DataError(
            f"No run in {path} has a reward, so there is nothing to compare. Agents' logs and "
            "recordings hold none. Grade the runs, and give a .jsonl file with a line such as "
            '{"task": "...", "reward": 1, "steps": []} for each.'
        )


def _read(path: Path) -> tuple[list[Ending], int]:
    """Every run's ending, and how many of them stand for something unreadable."""
    endings, problems, task_of_stem = [], [], {}
    for found in read_runs([path]):
        if isinstance(found, Unreadable):
            problems.append(found)
        else:
            endings.append(Ending.of(found.run))
            task_of_stem[_stem(found.run.run_id)] = found.run.task_id
    if not endings:
        raise DataError(f"Found no run to score. {problems[0]}. See docs/importing.md for formats.")
    for problem in problems:
        endings.append(ending := _ending_of(problem, task_of_stem))
        log.warning("Counted as a %s: %s", "success" if ending.passed else "failure", problem)
    return endings, len(problems)


def _ending_of(problem: Unreadable, task_of_stem: dict[str, str]) -> Ending:
    """A trial's reward outlives its trajectory. A run that names no task is a task of its own."""
    place = Path(problem.place)
    trial = next(filter(is_trial, [place, *place.parents[:2]]), None)
    if trial is None:
        return Ending(problem.place)
    try:
        result = TrialResult.model_validate(read_document(trial / "result.json").value)
    except (OSError, ValueError):
        result = TrialResult()
    stem = _stem(trial.name)
    return Ending(result.task_name or task_of_stem.get(stem, stem), result.reward)


def _stem(trial_name: str) -> str:
    return trial_name.rsplit("__", 1)[0]


def _flat(scores: Scores) -> dict[str, object]:
    flat = dict(scores)
    for name in "pass_at_1", "pass_at_k":
        estimate = flat[name]
        interval = None if estimate.low is None else {"low": estimate.low, "high": estimate.high}
        flat |= {name: estimate.mean, f"{name}_interval": interval}
    return flat


def _percent(estimate: Estimate) -> str:
    return f"{estimate.mean:.2%}{_interval(estimate)}"


def _points(estimate: Estimate) -> str:
    return f"{100 * estimate.mean:+.2f} points{_interval(estimate)}"


def _interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f" ({100 * estimate.low:.2f} to {100 * estimate.high:.2f})"


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
