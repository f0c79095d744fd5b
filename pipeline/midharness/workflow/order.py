"""The order of the stages, for `run`, `status` and the report."""

from collections.abc import Iterator, Sequence
from functools import partial

from midharness.environments.table import environment_for
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance, balance_stage
from midharness.stages.branch import branch, branch_stage, require_usable_labels
from midharness.stages.collect import collect, collect_stage
from midharness.stages.export import export_stage, export_variant
from midharness.stages.judge import judge, judge_stage
from midharness.stages.pairs import pairs, pairs_stage
from midharness.stages.resample import needs_resampling, resample, resample_stage
from midharness.stages.train import train_variant, training_stage
from midharness.teacher.buying import Confirm
from midharness.workflow import saved_work
from midharness.workflow.needs import Compute, generator_needs, teacher_needs, verifier_needs
from midharness.workflow.plan import Planned
from midharness_eval.offline.gold import evaluate_gold, gold_stage
from midharness_eval.offline.stage import evaluate_variant, measured_verifier, offline_stage
from midharness_eval.online.stage import BASE, OnlineEvaluation


def plan_round(recipe: Recipe, confirm: Confirm, after: Sequence[Planned] = ()) -> list[Planned]:
    """All but the report. `after` are the last round's exports."""
    data = [] if recipe.corpus_from else _corpus(recipe, confirm, after)
    corpus = [planned for planned in data if planned.name == "balance"]
    trainings, exports = _adapters(recipe, after=corpus or list(after))
    plan = [*data, *trainings, *exports, *_measures(recipe, data, exports)]
    if recipe.eval.uses_harbor or (recipe.collect and not recipe.collect.harbor):
        plan += _online(recipe, after=exports)
    return plan


def _corpus(recipe: Recipe, confirm: Confirm, after: Sequence[Planned]) -> list[Planned]:
    require_usable_labels(recipe)
    generator, environment = recipe.generator_spec(), environment_for(recipe.tasks_to_collect())
    plan = []
    if recipe.collect:
        needs = generator_needs(generator, environment) + verifier_needs(
            recipe.collecting_verifier()
        )
        work = partial(collect_stage, recipe), partial(collect, recipe)
        trials = partial(saved_work.trials, recipe)
        plan.append(Planned("collect", *work, after, needs, saved_work=trials))
    if environment.shows_transcripts or recipe.data.transcripts.exists():
        plan.append(
            Planned(
                "resample",
                partial(resample_stage, recipe),
                partial(resample, recipe),
                after=plan[:],
                needs=generator_needs(generator),
                is_wanted=partial(needs_resampling, recipe),
            )
        )
    pairing = Planned("pairs", partial(pairs_stage, recipe), partial(pairs, recipe), plan)
    return [*plan, pairing, *plan_labelling(recipe, confirm, after=[pairing])]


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
        partial(branch, recipe),
        after,
        generator_needs(recipe.generator_spec(), environment_for(recipe.tasks_to_collect())),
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
    for variant in recipe.train.variants:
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
            f"eval offline {variant}",
            partial(offline_stage, recipe, variant),
            partial(evaluate_variant, recipe, variant),
            [export],
            verifier_needs(measured_verifier(recipe, variant)),
        )
        for variant, export in zip(recipe.train.variants, exports, strict=True)
    ]
    if recipe.gold:
        gold = partial(gold_stage, recipe), partial(evaluate_gold, recipe)
        plan.append(Planned("eval gold", *gold, [*data, *exports], plan[0].needs))
    return plan


def _online(recipe: Recipe, after: list[Planned]) -> Iterator[Planned]:
    """Even `base` comes after the exports, whose training tasks it must avoid."""
    for evaluation in OnlineEvaluation.all_of(recipe):
        base: list[Planned] = []
        for setting in evaluation.settings:
            player = evaluation.player(setting)
            place = generator_needs(player.generator, evaluation.environment)
            planned = Planned(
                f"eval online {setting.name}{evaluation.ending}",
                partial(evaluation.stage, setting),
                partial(evaluation.run, setting),
                [*after, *base],
                [*place, *verifier_needs(player.verifier)],
            )
            base = [planned] if setting == BASE else base
            yield planned
