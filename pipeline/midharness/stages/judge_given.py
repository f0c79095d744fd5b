"""Labels from the scores that came with the runs."""

from collections import defaultdict
from collections.abc import Iterator

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Judgment, Pair, Run, Step
from midharness.judging.pairing import distinct_valid
from midharness.judging.state_scores import scored_verdict
from midharness.stages.pairs import paired_runs
from midharness.store.files import parse_record, record_lines
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable


def why_unscored(run: Run) -> str | None:
    for index, step in enumerate(run.steps):
        if problem := _why_unscored(step):
            return f"steps.{index}.scores: {problem}"
    return None


def check_scores(data: DataFolder) -> int:
    """Returns how many candidates were scored differently by runs that met in their state."""
    seen: dict[str, set[int | None]] = defaultdict(set)
    with data.runs.open("rb") as file:
        for number, _, line in record_lines(file):
            run = parse_record(Run, line, data.runs, number)
            if problem := why_unscored(run):
                raise DataError(
                    f"{data.runs}, line {number} (run {run.run_id}): {problem}. With teacher.kind "
                    "given, each candidate needs one score from 1 to 10. Correct that line, or "
                    "import the run again with its scores."
                )
            for state, step in zip(run.states(), run.steps, strict=True):
                for command, score in zip(step.candidates, step.scores, strict=False):
                    if command is not None and score is not None:
                        seen[digest(state.state_id, command)].add(score)
    return sum(len(scores) > 1 for scores in seen.values())


def given_labels(data: DataFolder) -> Iterator[Judgment]:
    """For runs that have passed `check_scores`."""
    with RunTable(data.runs, Run) as runs:
        for states in paired_runs(data):
            steps = runs[states[0].pairs[0].run_id].steps
            yield from (_label(pair, steps[pair.step]) for s in states for pair in s.pairs)


def _label(pair: Pair, step: Step) -> Judgment:
    scores = filter(None, (step.scores[pair.a], step.scores[pair.b]))
    return Judgment(pair_id=pair.pair_id, **scored_verdict(*scores).model_dump())


def _why_unscored(step: Step) -> str | None:
    """A step with nothing to choose between makes no pair, and so needs none."""
    if len(distinct_valid(step.candidates)) < 2:
        return None
    if not step.scores:
        return "missing"
    first: dict[str, int] = {}
    for place, (command, score) in enumerate(zip(step.candidates, step.scores, strict=True)):
        if command is None:
            continue
        if score is None:
            return f"missing for candidates.{place}"
        if step.scores[twin := first.setdefault(command, place)] != score:
            return (
                f"candidates.{twin} and candidates.{place} are the same command, but score "
                f"{step.scores[twin]} and {score}"
            )
    return None
