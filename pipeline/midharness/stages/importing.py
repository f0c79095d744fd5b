"""import: add runs that already exist, without ever adding one twice."""

import logging
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.progress import progress_bar
from midharness.core.records import Run, Step
from midharness.recipe.recipe import Recipe
from midharness.stages.judge_given import why_unscored
from midharness.store.stage import Stage, StageResult
from midharness.trajectories.discovery import find_trajectories
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.first_reading import has_samples, is_first_reading
from midharness.trajectories.records import Recording
from midharness.trajectories.run_on import CLOSE
from midharness.trajectories.run_store import RunStore, edit_runs

log = logging.getLogger(__name__)

KEPT = "runs_kept_as_first_read"
NEXT_STEP = (
    "Give Harbor job folders, agents' logs or a runs.jsonl; docs/importing.md lists the formats. "
    "Repair damaged files, or restore them from a copy, and import them again."
)


def import_runs(recipe: Recipe, paths: Sequence[Path]) -> StageResult:
    started = time.monotonic()
    counts = Counter(runs_read=0, runs_added=0, runs_updated=0, runs_unchanged=0, unreadable=0)
    problems: list[str] = []
    with edit_runs(recipe.data) as store, progress_bar("import", None) as bar:
        shelf = _Shelf(store)
        for found in find_trajectories(paths):
            if isinstance(found, Unreadable):
                problems.append(str(found))
                continue
            needs_scores = (recipe.teacher.kind, found.run.source) == ("given", "plain")
            if needs_scores and (problem := why_unscored(found.run)):
                problems.append(f"{found.place}: {problem}")
                continue
            steps = found.run.steps
            counts.update(
                +found.counts,
                runs_read=1,
                steps=len(steps),
                unanswered_steps=sum(step.observation is None for step in steps),
            )
            counts.update(shelf.put(found))
            bar.advance()
        if not counts["runs_read"]:
            raise DataError("\n  ".join(["Found no run to import.", *problems]) + f"\n{NEXT_STEP}")
        counts.update(unreadable=len(problems), runs_stored=len(store.runs))
        changed = store.runs.changed or store.transcripts.changed
    for problem in problems:
        log.warning("Could not read %s", problem)
    if problems:
        log.warning(NEXT_STEP)
    if counts[KEPT]:
        log.warning(
            "%d runs keep the steps that an earlier version read, because their samples and "
            "labels depend on those. For every action and instruction, import them into a new "
            "data_dir.",
            counts[KEPT],
        )

    outputs = [path for path in (recipe.data.runs, recipe.data.transcripts) if path.exists()]
    # A kill may have come between the runs and their record.
    if not changed and recipe.data.stage_record("import").exists():
        return StageResult("import", dict(counts), outputs, None)
    stage = Stage("import", recipe.data.stage_record("import"), settings={}, outputs=outputs)
    return stage.finish(counts, {}, time.monotonic() - started)


class _Shelf:
    """Finds each run its place. A different run under a known id is stored as `id~hash`."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for run_id in store.runs:
            self._namesakes[_given_id(run_id)].append(run_id)

    def put(self, found: Recording) -> list[str]:
        """Returns the names to count it under."""
        runs, transcripts = self._store.runs, self._store.transcripts
        run_id = found.run.run_id
        namesakes = self._namesakes[_given_id(run_id)]
        shorter = [known for known in reversed(found.earlier_ids) if known in runs]
        for known in [*sorted(namesakes, key=lambda known: known != run_id), *shorter]:
            stored = runs[known]
            if not _differ_in_result(stored, found.run) and is_first_reading(stored, found):
                return self._read_again(stored, found)
            if not _same_run(stored, found.run):
                continue
            merged = _merge(stored, found.run)
            grown = len(merged.steps) > len(stored.steps)
            takes_transcript = found.transcript and (grown or known not in transcripts)
            if merged == stored and not takes_transcript:
                return ["runs_unchanged"]
            runs[known] = merged
            if takes_transcript:
                self._put_transcript(found, known)
            return ["runs_updated", *["scores_changed"] * _changed_scores(stored, merged)]

        outcome = ["runs_added"]
        if run_id in runs:
            run_id = f"{_given_id(run_id)}~{digest(found.run.model_dump())[:8]}"
            log.warning("Another run is named %s, so this one is %s.", found.run.run_id, run_id)
            outcome.append("runs_renamed")
        namesakes.append(run_id)
        runs[run_id] = found.run.model_copy(update={"run_id": run_id})
        self._put_transcript(found, run_id)
        return outcome

    def _read_again(self, stored: Run, found: Recording) -> list[str]:
        """The new reading has other states, so it replaces only a run that nothing rests on."""
        result = {
            "reward": found.run.reward if stored.reward is None else stored.reward,
            "error": stored.error or found.run.error,
        }
        if has_samples(stored):
            if (kept := stored.model_copy(update=result)) == stored:
                return ["runs_unchanged", KEPT]
            self._store.runs[stored.run_id] = kept
            return ["runs_updated", KEPT]
        self._store.runs[stored.run_id] = found.described(run_id=stored.run_id, **result).run
        self._put_transcript(found, stored.run_id)
        return ["runs_updated"]

    def _put_transcript(self, found: Recording, run_id: str) -> None:
        if found.transcript:
            self._store.transcripts[run_id] = found.transcript.model_copy(update={"run_id": run_id})
        else:
            self._store.transcripts.pop(run_id, None)


def _changed_scores(old: Run, new: Run) -> int:
    return sum(
        was not in (None, score)
        for before, after in zip(old.steps, new.steps, strict=False)
        for was, score in zip(before.scores, after.scores, strict=False)
    )


def _given_id(run_id: str) -> str:
    return re.sub(r"~[0-9a-f]{8}$", "", run_id)


def _differ_in_result(old: Run, new: Run) -> bool:
    return None not in (old.reward, new.reward) and old.reward != new.reward


def _same_run(old: Run, new: Run) -> bool:
    """True unless they contradict each other. Either may be an earlier sight of the run."""
    # Harbor settles a task's name only with the result.
    graded = old.reward is not None and new.reward is not None
    if graded and (old.task_id, old.reward) != (new.task_id, new.reward):
        return False
    same_task = old.task == new.task if old.task and new.task else old.task_id == new.task_id
    return same_task and all(
        _is_cut_from(a.command, b.command)
        or (
            (a.command, a.follow_ups) == (b.command, b.follow_ups)
            and (a.observation == b.observation or None in (a.observation, b.observation))
        )
        for a, b in zip(old.steps, new.steps, strict=False)
    )


def _is_cut_from(stored: str | None, whole: str | None) -> bool:
    """A stored command may end at a quoted `</think>`. Its labels depend on its staying so."""
    if not (stored and whole and whole.startswith(stored)):
        return False
    return whole.removeprefix(stored).lstrip().startswith(CLOSE)


def _merge(old: Run, new: Run) -> Run:
    finished = new if old.reward is None and new.reward is not None else old
    fuller = old if old.task else new
    return Run(
        run_id=old.run_id,
        task_id=finished.task_id,
        task=fuller.task,
        reward=finished.reward,
        steps=tuple(
            _merge_steps(a, b) if a and b else a or b for a, b in zip_longest(old.steps, new.steps)
        ),
        source=fuller.source,
        error=old.error or new.error,
    )


def _merge_steps(old: Step, new: Step) -> Step:
    """Stored candidates keep their places, because pairs refer to them."""
    unmatched, added = Counter(old.candidates), []
    for candidate in new.candidates:
        unmatched[candidate] -= 1
        if unmatched[candidate] < 0 and not any(_is_cut_from(c, candidate) for c in old.candidates):
            added.append(candidate)
    candidates = *old.candidates, *added
    return Step(
        command=old.command,
        observation=new.observation if old.observation is None else old.observation,
        candidates=candidates,
        follow_ups=old.follow_ups,
        scores=_merge_scores(old, new, candidates),
    )


def _merge_scores(old: Step, new: Step, commands: tuple[str | None, ...]) -> tuple[int | None, ...]:
    """A new score replaces its command's stored one, which is how scores are corrected."""
    if commands == new.candidates and new.scores and all(new.scores):
        return new.scores
    given = dict(zip(new.candidates, new.scores, strict=False))
    scores = tuple(
        (command is not None and given.get(command)) or stored
        for command, stored in zip_longest(commands, old.scores)
    )
    return scores if old.scores or any(scores) else ()
