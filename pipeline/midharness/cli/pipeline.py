"""The order of the stages in `midharness run`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from midharness.core.recipe import Recipe
from midharness.core.stage import StageResult
from midharness.llm.teacher.buying import Confirm
from midharness.stages.balance import balance
from midharness.stages.branch import branch, require_usable_labels
from midharness.stages.collect import collect
from midharness.stages.export import export
from midharness.stages.judge import judge
from midharness.stages.pairs import pairs
from midharness.stages.resample import needs_resampling, resample
from midharness.train.stage import train
from midharness_eval.gold import evaluate_gold
from midharness_eval.offline import evaluate_offline
from midharness_eval.online import evaluate_online
from midharness_eval.report import write_report


def collect_anywhere(recipe: Recipe) -> StageResult:
    if recipe.round > 1:
        from midharness_eval.later_rounds import collect_with_verifier

        return collect_with_verifier(recipe)
    if recipe.collect and recipe.collect.harbor:
        from midharness.harbor.collect import collect_with_harbor

        return collect_with_harbor(recipe)
    return collect(recipe)


def branch_anywhere(recipe: Recipe) -> StageResult:
    if recipe.collect and recipe.collect.harbor:
        from midharness.harbor.branching import roll_out_with_harbor

        return branch(recipe, roll_out_with_harbor)
    return branch(recipe)


def label_pairs(recipe: Recipe, confirm: Confirm) -> Iterator[StageResult]:
    """From pairs to a corpus."""
    labels = recipe.balance.labels
    if labels != "gold":
        yield judge(recipe, confirm=confirm)
    if labels != "teacher":
        yield branch_anywhere(recipe)
    yield balance(recipe)
    if labels == "teacher" and recipe.gold:
        yield branch_anywhere(recipe)  # Only now are the analysis tasks known.


def run_rounds(rounds: Sequence[Recipe], confirm: Confirm) -> Iterator[StageResult]:
    for recipe in rounds:
        ending = f", round {recipe.round}" if recipe.round > 1 else ""
        yield from (replace(done, name=done.name + ending) for done in run_stages(recipe, confirm))


def run_stages(recipe: Recipe, confirm: Confirm) -> Iterator[StageResult]:
    if recipe.corpus_from is None:
        require_usable_labels(recipe)
        if recipe.collect or recipe.round > 1:
            yield collect_anywhere(recipe)
        if needs_resampling(recipe):
            yield resample(recipe)
        yield pairs(recipe)
        yield from label_pairs(recipe, confirm)
    yield from train(recipe)
    yield from export(recipe)
    yield from evaluate_offline(recipe)
    if recipe.gold:
        yield evaluate_gold(recipe)
    if recipe.eval.uses_harbor or (recipe.collect and not recipe.collect.harbor):
        yield from evaluate_online(recipe)
    yield write_report(recipe)
