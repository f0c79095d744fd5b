"""The order of the stages, for both `midharness run` and `midharness status`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from midharness.core.errors import RecipeError
from midharness.environments.harbor.collect import collect_with_harbor, harbor_settings
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance, balance_stage
from midharness.stages.branch import branch, branch_stage, require_usable_labels
from midharness.stages.collect import collect, collect_stage, embedded_settings
from midharness.stages.export import export_stage, export_variant
from midharness.stages.judge import judge, judge_stage
from midharness.stages.pairs import pairs, pairs_stage
from midharness.stages.resample import needs_resampling, resample, resample_stage
from midharness.stages.train import train_variant, training_stage
from midharness.store.stage import Stage, StageResult
from midharness.teacher.buying import Confirm
from midharness.workflow import saved_work
from midharness.workflow.needs import Compute, generator_needs, teacher_needs, verifier_needs
from midharness.workflow.plan import Planned
from midharness_eval.later_rounds import (
    collect_with_verifier,
    verified_settings,
    with_last_verifier,
)
from midharness_eval.offline.gold import evaluate_gold, gold_stage
from midharness_eval.offline.stage import distilled_recipes, evaluate_variant, offline_stage
from midharness_eval.online.stage import BASE, OnlineEvaluation, harbor_tasks, recipe_for
from midharness_eval.report.stage import report_stage, write_report


def collect_anywhere(recipe: Recipe) -> StageResult:
    if recipe.round > 1:
        return collect_with_verifier(recipe)
    return collect_with_harbor(recipe) if _harbor(recipe) else collect(recipe)


def branch_anywhere(recipe: Recipe) -> StageResult:
    if _harbor(recipe):
        from midharness.environments.harbor.branching import roll_out_with_harbor

        return branch(recipe, roll_out_with_harbor)
    return branch(recipe)


def plan_rounds(rounds: Sequence[Recipe], confirm: Confirm) -> list[Planned]:
    for earlier, later in pairwise(rounds):
        _require_adapters(earlier, later)
    plan: list[Planned] = []
    exports: list[Planned] = []
    for recipe in rounds:
        data = [] if recipe.corpus_from else _corpus(recipe, confirm, after=exports)
        corpus = [planned for planned in data if planned.name == "balance"]
        trainings, exports = _adapters(recipe, after=corpus or exports)
        stages = [*data, *trainings, *exports, *_measures(recipe, data, exports)]
        if recipe.eval.uses_harbor or (recipe.collect and not recipe.collect.harbor):
            stages += _online(recipe, after=exports)
        report = partial(report_stage, recipe), partial(write_report, recipe)
        for planned in [*stages, Planned("report", *report, after=stages)]:
            planned.name += f", round {recipe.round}" if recipe.round > 1 else ""
            plan.append(planned)
    return plan


def _require_adapters(earlier: Recipe, later: Recipe) -> None:
    """Said now, not after the hours of the earlier round."""
    variant = later.verifier.variant
    is_made = variant in earlier.train.variants or earlier.checkpoints.export(variant).exists()
    if not is_made:
        raise RecipeError(
            f"Round {later.round} collects with the {variant} adapter, which round {earlier.round} "
            f"does not train. Set verifier.variant to {earlier.train.variants[0]}."
        )
    for variant in later.train.variants:
        if (
            variant not in earlier.train.variants
            and not earlier.checkpoints.adapter(variant).exists()
        ):
            raise RecipeError(
                f"Round {later.round} trains the {variant} adapter further, which round "
                f"{earlier.round} does not train. Give both the same train.variants."
            )


def _harbor(recipe: Recipe) -> Harbor | None:
    return recipe.collect.harbor if recipe.collect else None


def _corpus(recipe: Recipe, confirm: Confirm, after: list[Planned]) -> list[Planned]:
    require_usable_labels(recipe)
    plan = [_collecting(recipe, after)] if recipe.collect else []
    # Runs on the bundled tasks have no transcripts to replay.
    if _harbor(recipe) or recipe.data.transcripts.exists():
        plan.append(
            Planned(
                "resample",
                partial(resample_stage, recipe),
                partial(resample, recipe),
                after=plan[:],
                needs=generator_needs(recipe),
                is_wanted=partial(needs_resampling, recipe),
            )
        )
    pairing = Planned("pairs", partial(pairs_stage, recipe), partial(pairs, recipe), plan)
    return [*plan, pairing, *plan_labelling(recipe, confirm, after=[pairing])]


def _collecting(recipe: Recipe, after: list[Planned]) -> Planned:
    is_later = recipe.round > 1
    used = with_last_verifier(recipe) if is_later else recipe
    harbor = _harbor(used)
    settings = verified_settings if is_later else harbor_settings if harbor else embedded_settings

    def stage() -> Stage:
        return collect_stage(used, settings(used))

    needs = generator_needs(used, harbor)
    if is_later or (harbor and harbor.verify):
        needs += verifier_needs(used)
    run, trials = partial(collect_anywhere, recipe), partial(saved_work.trials, recipe)
    return Planned("collect", stage, run, after, needs, saved_work=trials)


def plan_labelling(recipe: Recipe, confirm: Confirm, after: list[Planned]) -> list[Planned]:
    """From pairs to a corpus."""
    judging = Planned(
        "judge",
        partial(judge_stage, recipe),
        partial(judge, recipe, confirm=confirm),
        after,
        teacher_needs(recipe),
        saved_work=partial(saved_work.replies, recipe),
    )
    branching = Planned(
        "branch",
        partial(branch_stage, recipe),
        partial(branch_anywhere, recipe),
        after,
        generator_needs(recipe, _harbor(recipe)),
    )
    sources = {"teacher": [judging], "gold": [branching], "mixed": [judging, branching]}
    labels = sources[recipe.balance.labels]
    balancing = Planned("balance", partial(balance_stage, recipe), partial(balance, recipe), labels)
    if branching in labels or not recipe.gold:
        return [*labels, balancing]
    if recipe.gold.tasks == "analysis":
        branching.after = [balancing]  # Only then are the analysis tasks known.
    return [*labels, balancing, branching]


def _adapters(recipe: Recipe, after: list[Planned]) -> tuple[list[Planned], list[Planned]]:
    """Each variant's training, and its export."""
    trainings, exports = [], []
    for variant in dict.fromkeys(recipe.train.variants):
        training = Planned(
            f"train {variant}",
            partial(training_stage, recipe, variant),
            partial(train_variant, recipe, variant),
            after,
            [Compute()],
            saved_work=partial(saved_work.checkpoint, recipe, variant),
        )
        export = partial(export_stage, recipe, variant), partial(export_variant, recipe, variant)
        trainings.append(training)
        exports.append(Planned(f"export {variant}", *export, [training], [Compute()]))
    return trainings, exports


def _measures(recipe: Recipe, data: list[Planned], exports: list[Planned]) -> list[Planned]:
    plan = [
        Planned(
            f"eval offline {each.verifier.variant}",
            partial(offline_stage, each),
            partial(evaluate_variant, each),
            [export],
            verifier_needs(each),
        )
        for each, export in zip(distilled_recipes(recipe), exports, strict=True)
    ]
    if recipe.gold:
        gold = partial(gold_stage, recipe), partial(evaluate_gold, recipe)
        plan.append(Planned("eval gold", *gold, [*data, *exports], plan[0].needs))
    return plan


def _online(recipe: Recipe, after: list[Planned]) -> Iterator[Planned]:
    """Even `base` comes after the exports, whose training tasks it must avoid."""
    harbor = harbor_tasks(recipe)[0] if recipe.eval.uses_harbor else None
    for evaluation in OnlineEvaluation.all_of(recipe):
        base: list[Planned] = []
        for setting in evaluation.settings:
            verifier = verifier_needs(recipe_for(recipe, setting)) if setting.verifier else []
            planned = Planned(
                f"eval online {setting.name}{evaluation.ending}",
                partial(evaluation.stage, setting),
                partial(evaluation.run, setting),
                [*after, *base],
                [*generator_needs(recipe, harbor), *verifier],
            )
            base = [planned] if setting == BASE else base
            yield planned
