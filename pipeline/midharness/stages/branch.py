"""branch: run every candidate of the stored states, roll out, and write gold labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from midharness.core.errors import DataError, RecipeError
from midharness.core.ids import digest
from midharness.core.records import Judgment, Pair, Run, State
from midharness.environments.interface import Fork
from midharness.environments.table import environment_for
from midharness.judging.gold import Branch, BranchedState, gold_judgment
from midharness.recipe.gold_settings import Gold
from midharness.recipe.recipe import Recipe
from midharness.stages.pairs import MAKES_RUNS, paired_runs
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl, saved_jsonl, write_jsonl
from midharness.store.label_file import LabelFile
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts, Stage, StageResult


def branch(recipe: Recipe) -> StageResult:
    return branch_stage(recipe).run(lambda: _branch(recipe))


def branch_stage(recipe: Recipe) -> Stage:
    require_usable_labels(recipe)
    data, gold, files = recipe.data, recipe.gold or Gold(), recipe.data.gold
    environment = environment_for(recipe.tasks_to_collect())
    settings = {**environment.branching(recipe.generator_spec()), **gold.model_dump()}
    inputs = {data.runs: MAKES_RUNS, data.pairs: "`midharness pairs`"}
    if gold.tasks == "analysis":
        inputs[data.split] = "`midharness balance`"
    return Stage(
        "branch", data.stage_record("branch"), settings, inputs, [files.branches, files.labels]
    )


def require_usable_labels(recipe: Recipe) -> None:
    if recipe.gold and recipe.gold.tasks == "analysis" and recipe.balance.labels != "teacher":
        raise RecipeError(
            f"balance.labels is {recipe.balance.labels}, but with gold.tasks at analysis no "
            "training task gets a gold label. Set gold.tasks to all, and limit the cost with "
            "gold.max_states."
        )


def sampling_order(recipe: Recipe, state: State) -> str:
    """Branching and evaluation both take states in this order, so that their samples overlap."""
    return digest(recipe.seed, state.state_id)


def _branch(recipe: Recipe) -> Counts:
    gold, files = recipe.gold or Gold(), recipe.data.gold
    file = LabelFile(files.labels, recipe.data.stage_record("branch"))
    file.start_tracking(lambda: _labels(recipe, list(saved_jsonl(files.branches, BranchedState))))
    forks = wanted = _forks(recipe)
    if gold.tasks == "analysis":
        split = read_split(recipe.data.split)
        wanted = [fork for fork in forks if split.get(fork.state.task_id) == "analysis"]
    chosen = wanted[: gold.max_states]
    if not (runnable := [fork for fork in chosen if fork.commands]):
        raise DataError(
            f"None of the {len(chosen)} chosen states of {recipe.data.runs} has a valid candidate "
            "to run. Raise gold.max_states, or set gold.tasks to all."
        )
    environment = environment_for(recipe.tasks_to_collect())
    rolled_out, counts = environment.branch(recipe.generator_spec(), runnable, gold)
    if all(state.dropped for state in rolled_out):
        raise DataError(
            f"All {len(rolled_out)} states of {recipe.data.runs} were dropped, so there are no "
            f"gold labels. The first, of {rolled_out[0].task_id}: {rolled_out[0].detail}"
        )
    # A state without a valid candidate is kept, since it counts against coverage.
    states = [*rolled_out, *(fork.branched(()) for fork in chosen if not fork.commands)]
    write_jsonl(files.branches, sorted(states, key=lambda state: (state.task_id, state.state_id)))
    labels = list(_labels(recipe, states))
    written = file.write(labels)
    winners = Counter(label.winner for label in written.labels)
    branches = [branch for state in states for branch in state.branches]
    return {
        "states": len(forks),
        "states_of_training_tasks_skipped": len(forks) - len(wanted),
        "states_beyond_max_states": len(wanted) - len(chosen),
        "states_without_a_valid_candidate": len(chosen) - len(runnable),
        **Counter(sorted(f"states_dropped_{state.dropped}" for state in states if state.dropped)),
        "states_branched": sum(bool(state.branches) for state in states),
        "branches": len(branches),
        "settled_branches": sum(branch.settled for branch in branches),
        "rollouts": sum(branch.rollouts for branch in branches if not branch.settled),
        **counts,
        "pairs_labelled": len(written.labels),
        **written.counts,
        "pairs_not_branched": sum(1 for _ in read_jsonl(recipe.data.pairs, Pair)) - len(labels),
        "a_wins": winners["A"],
        "b_wins": winners["B"],
        "ties": winners["TIE"],
    }


def _forks(recipe: Recipe) -> list[Fork]:
    """Runs that meet in a state share its fork, so no candidate is rolled out twice."""
    forks: dict[str, Fork] = {}
    with RunTable(recipe.data.runs, Run) as runs:
        for run in runs.values():
            for index, (state, step) in enumerate(zip(run.states(), run.steps, strict=True)):
                if step.candidates:
                    fork = forks.get(state.state_id) or Fork(state, run.run_id, index)
                    valid = [command for command in step.candidates if command is not None]
                    commands = tuple(dict.fromkeys([*fork.commands, *valid]))
                    forks[state.state_id] = replace(fork, commands=commands)
    return sorted(forks.values(), key=lambda fork: sampling_order(recipe, fork.state))


def _labels(recipe: Recipe, states: Sequence[BranchedState]) -> Iterator[Judgment]:
    by_state: Mapping[str, dict[str, Branch]] = {s.state_id: s.by_command() for s in states}
    for paired in chain.from_iterable(paired_runs(recipe.data)):
        branches = by_state.get(paired.state.state_id, {})
        for pair in paired.pairs:
            a, b = map(branches.get, paired.commands(pair))
            if a and b:  # A candidate may have been sampled since its state was branched.
                yield gold_judgment(pair.pair_id, a, b)
