"""pairs: choose which candidates the teacher compares."""

from collections import Counter
from collections.abc import Iterator

from midharness.core.errors import DataError
from midharness.core.progress import progress_bar
from midharness.core.records import Pair, Run
from midharness.judging.pairing import PairedState, distinct_valid, pair_up, resolve
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.folders import DataFolder
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult

MAKES_RUNS = "`midharness import` or `midharness collect`"


def pairs(recipe: Recipe) -> StageResult:
    return pairs_stage(recipe).run(lambda: _write_pairs(recipe))


def pairs_stage(recipe: Recipe) -> Stage:
    return Stage(
        "pairs",
        recipe.data.stage_record("pairs"),
        settings={"seed": recipe.seed, "pairs": recipe.pairs},
        inputs={recipe.data.runs: MAKES_RUNS},
        outputs=[recipe.data.pairs],
    )


def paired_runs(data: DataFolder) -> Iterator[list[PairedState]]:
    """The stored pairs with their states, a run at a time, in the order of the runs' ids."""
    with RunTable(data.runs, Run) as runs:
        yield from resolve(runs.values(), read_jsonl(data.pairs, Pair))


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
    written = write_jsonl(recipe.data.pairs, unique.values())
    return {
        **counts,
        "repeated_pairs": len(drawn) - written,
        "pairs": written,
    }
