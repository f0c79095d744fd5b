"""pairs: choose which candidates the teacher compares."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from midharness.core.allocator import holding_many_records
from midharness.core.errors import DataError
from midharness.core.processes import spare_workers
from midharness.core.progress import progress_bar
from midharness.core.records import Pair, Run
from midharness.environments.harbor.tasks import known_tasks
from midharness.judging.pairing import PairedState, distinct_valid, pair_up, resolve
from midharness.recipe.recipe import Recipe
from midharness.store.files import file_hash, read_jsonl, saved_jsonl, write_jsonl
from midharness.store.folders import DataFolder
from midharness.store.label_file import read_judgments
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult, saved_record
from midharness.store.user_files import kept_name

log = logging.getLogger(__name__)

MAKES_RUNS = "`midharness import` or `midharness collect`"


def pairs(recipe: Recipe) -> StageResult:
    return pairs_stage(recipe).run(lambda: _write_pairs(recipe))


def pairs_stage(recipe: Recipe) -> Stage:
    data, withheld = recipe.data, withheld_tasks(recipe)
    stored = saved_jsonl(data.pairs, Pair) if withheld else ()
    exposed = _unjudged(data, stored, withheld)
    withholding = {"withheld_tasks": sorted(withheld) or None}
    return Stage(
        "pairs",
        data.stage_record("pairs"),
        settings={"seed": recipe.seed, "pairs": recipe.pairs, **withholding},
        inputs={data.runs: MAKES_RUNS},
        outputs=[data.pairs],
        unfinished=f"{len(exposed)} pairs are of security tasks" if exposed else None,
        defaults=withholding,
    )


def withheld_tasks(recipe: Recipe) -> set[str]:
    """The collected tasks that the teacher must not be sent."""
    if recipe.tasks_to_collect().security != "withheld":
        return set()
    known = known_tasks(recipe.data.harbor)
    return {task.task_id for task in known if task.is_security and not task.left_out}


def _unjudged(data: DataFolder, pairs: Iterable[Pair], tasks: set[str]) -> set[str]:
    """The ids of those tasks' pairs, but for those whose answers are already paid for."""
    ids = {pair.pair_id for pair in pairs if pair.task_id in tasks}
    return ids - read_judgments(data.judgments).keys() if ids and data.judgments.exists() else ids


def paired_runs(data: DataFolder) -> Iterator[list[PairedState]]:
    """The stored pairs with their states, a run at a time, in the order of the runs' ids."""
    with RunTable(data.runs, Run) as runs:
        yield from resolve(runs.values(), read_jsonl(data.pairs, Pair))


def rendering_workers(data: DataFolder) -> int:
    """Below some 10,000 pairs, starting other processes takes longer than it saves."""
    return spare_workers() if data.pairs.stat().st_size > 1_000_000 else 0


def _replace_pairs(data: DataFolder, new: Iterable[Pair]) -> int:
    """A file that is neither the last one written nor the new one is the user's, and is kept."""
    saved, found = saved_record(data.stage_record("pairs")), file_hash(data.pairs)
    if found is None or (saved and found in saved.outputs.values()):
        return write_jsonl(data.pairs, new)
    kept = data.pairs.replace(kept_name(data.pairs))
    written = write_jsonl(data.pairs, new)
    if file_hash(data.pairs) == found:
        kept.unlink()
    else:
        log.warning("The former %s is kept as %s, since it may hold your edits.", data.pairs, kept)
    return written


@holding_many_records()
def _write_pairs(recipe: Recipe) -> Counts:
    counts: Counter[str] = Counter()
    drawn: list[Pair] = []
    with RunTable(recipe.data.runs, Run) as runs, progress_bar("pairs", len(runs)) as bar:
        for run in runs.values():
            counts["runs"] += 1
            for paired in pair_up(run, recipe.pairs, recipe.seed):
                invalid, kept = (
                    paired.candidates.count(None),
                    len(distinct_valid(paired.candidates)),
                )
                counts.update(
                    states=1,
                    candidates=len(paired.candidates),
                    invalid_candidates=invalid,
                    repeated_candidates=len(paired.candidates) - invalid - kept,
                    states_without_a_choice=int(kept < 2),
                )
                drawn += paired.pairs
            bar.advance()
    if not drawn:
        fix = (
            "Run `midharness resample` to add some."
            if recipe.data.transcripts.exists()
            else "Import runs with `candidates`, or the agent's own trajectory files, whose "
            "messages `midharness resample` needs (docs/importing.md)."
        )
        raise DataError(
            f"No state in {recipe.data.runs} has two distinct, valid candidates, so there is "
            f"nothing to compare. {fix}"
        )
    # Runs of one task can meet in the same state. Its first run, by name, keeps the pair.
    unique: dict[str, Pair] = {}
    for pair in sorted(drawn, key=lambda pair: (pair.task_id, pair.run_id, pair.step)):
        unique.setdefault(pair.pair_id, pair)
    if left_out := _unjudged(recipe.data, unique.values(), withheld_tasks(recipe)):
        counts["security_pairs_left_out"] = len(left_out)
        advice = (
            "are of security tasks, over which a hosted teacher's provider may suspend an account. "
            "Set security_tasks to true to send them anyway."
        )
        if len(left_out) == len(unique):
            raise DataError(f"All {len(unique)} pairs {advice}")
        log.warning("%d pairs are left out. They %s", len(left_out), advice)
    sent = (pair for pair in unique.values() if pair.pair_id not in left_out)
    written = _replace_pairs(recipe.data, sent)
    return {
        **counts,
        "repeated_pairs": len(drawn) - len(unique),
        "pairs": written,
    }
