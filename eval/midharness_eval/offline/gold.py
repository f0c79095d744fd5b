"""eval gold: the candidates, the teacher and the verifiers against gold labels."""

import asyncio
from collections.abc import Mapping

from midharness.core.errors import DataError
from midharness.judging.gold import BranchedState
from midharness.recipe.recipe import Recipe
from midharness.stages.pairs import MAKES_RUNS
from midharness.store.files import read_jsonl, saved_json, write_json
from midharness.store.label_file import read_judgments
from midharness.store.labels import MAKES_GOLD, corpus_labels
from midharness.store.manifests import MANIFEST
from midharness.store.stage import Counts, Stage, StageResult, saved_settings
from midharness_eval.offline.agreement import VERIFIERS
from midharness_eval.offline.gold_measures import (
    GoldResult,
    GoldState,
    JudgeAnswers,
    coverage,
    gold_winners,
    measure_judge,
)
from midharness_eval.offline.stage import (
    analysis_states,
    answer_identity,
    ask_verifiers,
    measured_verifier,
)


def evaluate_gold(recipe: Recipe) -> StageResult:
    return gold_stage(recipe).run(lambda: _measure(recipe))


def gold_stage(recipe: Recipe) -> Stage:
    source = recipe.corpus_source
    variants = {variant: measured_verifier(recipe, variant) for variant in recipe.train.variants}
    inputs = {
        source.runs: MAKES_RUNS,
        source.pairs: "`midharness pairs`",
        source.gold.branches: MAKES_GOLD,
        source.split: "`midharness balance`",
        **{
            recipe.checkpoints.export(variant) / MANIFEST: "`midharness export`"
            for variant in variants
        },
    }
    if _has_teacher(recipe):
        inputs[source.judgments] = "`midharness judge`"
    return Stage(
        "eval gold",
        recipe.data.stage_record("eval-gold"),
        settings={
            **{variant: answer_identity(each) for variant, each in variants.items()},
            "seed": recipe.seed,
            "eval": {"states": recipe.eval.states},
        },
        inputs=inputs,
        outputs=[recipe.data.gold.result],
    )


def load_gold(recipe: Recipe) -> GoldResult | None:
    return saved_json(recipe.data.gold.result, GoldResult)


def _has_teacher(recipe: Recipe) -> bool:
    return corpus_labels(recipe.corpus_source) != "gold" or recipe.corpus_source.judgments.exists()


def _measure(recipe: Recipe) -> Counts:
    branched, trained_on = _branched_states(recipe)
    teacher: JudgeAnswers = (
        read_judgments(recipe.corpus_source.judgments) if _has_teacher(recipe) else {}
    )
    with_a_choice = [state for state in branched if state.paired.pairs]
    judged = [s for s in with_a_choice if any(pair.pair_id in teacher for pair in s.paired.pairs)]
    # Every judge meets the same states, and `eval offline` has asked about the first of them.
    eligible = judged or with_a_choice
    states = eligible[: recipe.eval.states]

    judges = [measure_judge("first_valid", None, states, None)]
    if judged:
        judges.append(measure_judge("teacher", None, states, teacher))
    for variant in recipe.train.variants:
        answers = asyncio.run(
            ask_verifiers(measured_verifier(recipe, variant), [state.paired for state in states])
        )
        for name in VERIFIERS:
            own = {pair_id: both[name] for pair_id, both in answers.items()}
            judges.append(measure_judge(name, variant, states, own))

    winners = [winner for _, winner in gold_winners(states).values()]
    teacher_kind = saved_settings(recipe.corpus_source.stage_record("judge")).get("kind")
    result = GoldResult(
        candidates=coverage(branched),
        tasks=len({state.task_id for state in states}),
        states=len(states),
        decisive_states=sum(state.is_decisive for state in states),
        pairs=len(winners),
        decisive_pairs=len(winners) - winners.count("TIE"),
        teacher_is_execution=bool(judged) and teacher_kind == "execution",
        judges=judges,
    )
    write_json(recipe.data.gold.result, result)
    return {
        "branched_states": len(branched),
        "trained_on_states_left_out": trained_on,
        "states_without_a_choice": len(branched) - len(with_a_choice),
        "states_the_teacher_did_not_judge": len(with_a_choice) - len(eligible),
        "states_beyond_eval_states": len(eligible) - len(states),
        **_headline(result),
    }


def _branched_states(recipe: Recipe) -> tuple[list[GoldState], int]:
    """Of the analysis tasks; and how many were refused as trained on."""
    path = recipe.corpus_source.gold.branches
    stored = {s.state_id: s.by_command() for s in read_jsonl(path, BranchedState) if not s.dropped}
    found, trained_on = analysis_states(
        recipe, lambda paired: bool(paired.candidates) and paired.state.state_id in stored
    )
    if not found:
        raise DataError(
            f"{path} holds no state of an analysis task, so there is nothing to measure. Raise "
            f"gold.max_states or set gold.tasks to analysis, and run {MAKES_GOLD} again."
        )
    try:
        return [GoldState.of(p, stored[p.state.state_id]) for p in found], trained_on
    except KeyError:
        raise DataError(
            f"{path} lacks candidates that {recipe.corpus_source.runs} has now. "
            f"Run {MAKES_GOLD} again."
        ) from None


def _headline(result: GoldResult) -> Mapping[str, float]:
    figures = {"coverage_rate": result.candidates.coverage}
    for judge in result.judges:
        name = "_".join(filter(None, (judge.judge, judge.variant)))
        figures |= {f"{name}_pair_accuracy": judge.pair_accuracy, f"{name}_regret": judge.regret}
    counts = result.model_dump(include={"states", "decisive_states", "decisive_pairs"})
    if result.teacher_is_execution:
        counts["states_where_the_teacher_is_not_independent_of_gold"] = result.states
    return counts | {name: figure.mean for name, figure in figures.items() if figure}
