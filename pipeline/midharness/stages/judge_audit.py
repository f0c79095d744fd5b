"""The swap audit: does the teacher give the same verdict when A and B change places?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.ids import digest
from midharness.core.records import Pair, Record, Verdict, Winner
from midharness.judging.pairing import PairedState
from midharness.recipe.recipe import Recipe
from midharness.stages.dataset_card import refresh_card
from midharness.stages.judge import judge_stage, judgments_file, spending
from midharness.stages.judge_questions import (
    Questions,
    TeacherAnswer,
    only,
    parse_answer,
    questions_for,
)
from midharness.stages.pairs import paired_runs, withheld_tasks
from midharness.stages.teacher_address import adopt_record
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.stage import Counts, Stage, StageResult
from midharness.teacher.answers import Answers
from midharness.teacher.buying import Confirm
from midharness.teacher.estimate import Quote
from midharness.teacher.ledger import open_ledger, read_ledger
from midharness.teacher.replies import Unusable

_MIRRORED: dict[Winner, Winner] = {"A": "B", "B": "A", "TIE": "TIE"}


class Swap(Record):
    """Each verdict is in the order that its own call showed."""

    pair_id: str
    original: Verdict
    swapped: Verdict


def audit_swaps(
    recipe: Recipe, size: int, *, confirm: Confirm | None = None, abandon_batches: bool = False
) -> StageResult:
    """Makes `size` calls again, in the other order. The corpus keeps its labels."""
    _judged(recipe)
    for name in "judge", "audit":
        adopt_record(recipe.data.stage_record(name), recipe.data, recipe.teacher)
    judged, output = _judged(recipe), recipe.data.root / "audit.jsonl"

    def work() -> Counts:
        originals, questions = _sample(recipe, size)
        with open_ledger(recipe.data.ledger, parse_answer) as ledger:
            answers = Answers(questions, ledger)
            answers.buy(confirm, abandon_batches=abandon_batches)
        if pending := len(answers.unanswered()):
            raise ModelError(f"{pending:,} swapped pairs got no reply. Run this again to ask them.")
        swaps = [
            _swap(questions, pair, originals[pair.pair_id], answer)
            for pair, answer in answers.outcomes()
            if not isinstance(answer, Unusable)
        ]
        return {
            "pairs_audited": write_jsonl(output, sorted(swaps, key=lambda swap: swap.pair_id)),
            "pairs_failed": len(originals) - len(swaps),
            **_measures(swaps),
            "spent_usd": spending(ledger)["spent_usd"],
        }

    result = Stage(
        "audit",
        recipe.data.stage_record("audit"),
        settings={**judged.settings, "size": size, "seed": recipe.seed},
        inputs={**judged.inputs, recipe.data.judgments: "`midharness judge`"},
        outputs=[output],
    ).run(work)
    refresh_card(recipe)
    return result


def estimate_audit(recipe: Recipe, size: int) -> Quote:
    _judged(recipe)
    questions, ledger = _sample(recipe, size)[1], read_ledger(recipe.data.ledger, parse_answer)
    return Answers(questions, ledger, dry_run=True).estimate()


def _judged(recipe: Recipe) -> Stage:
    if (kind := recipe.teacher.kind) != "openai":
        raise RecipeError(
            f"The {kind} teacher scores each candidate alone, so it has no order to audit. "
            "Leave out --swap-audit."
        )
    stage = judge_stage(recipe)
    if reason := stage.why_stale():
        raise DataError(
            f"{recipe.data.judgments} is not this teacher's current work ({reason}), so there is "
            "nothing to compare with. Run `midharness judge` first; a pilot is enough."
        )
    return stage


def _sample(recipe: Recipe, size: int) -> tuple[Mapping[str, Verdict], Questions]:
    """Uniform over the teacher's own labels. A larger sample holds every smaller one."""
    file = judgments_file(recipe.data)
    corrected = file.corrections()
    labels = {pair_id: label for pair_id, label in file.read().items() if pair_id not in corrected}

    def swapped_runs() -> Iterator[list[PairedState]]:
        for run in paired_runs(recipe.data):
            yield [replace(s, pairs=tuple(map(_swapped, s.pairs))) for s in only(chosen, run)]

    questions = questions_for(recipe, swapped_runs, swapped=True)
    stored, withheld = read_jsonl(recipe.data.pairs, Pair), withheld_tasks(recipe)
    judged = (pair for pair in stored if pair.pair_id in labels and pair.task_id not in withheld)
    calls = {pair: questions.call_for(pair) for pair in judged}
    sample = set(sorted({*calls.values()}, key=lambda call: digest(recipe.seed, call))[:size])
    chosen = {pair for pair, call in calls.items() if call in sample}
    originals = {
        pair.pair_id: Verdict(**labels[pair.pair_id].model_dump(exclude={"pair_id"}))
        for pair in chosen
    }
    return originals, questions


def _swap(questions: Questions, pair: Pair, original: Verdict, answer: TeacherAnswer) -> Swap:
    verdicts = [original, questions.verdict(pair, answer)]
    first, second = verdicts if questions.shows_a_first(pair) else map(_mirrored, verdicts)
    return Swap(pair_id=pair.pair_id, original=first, swapped=second)


def _mirrored(verdict: Verdict) -> Verdict:
    scores = {"score_a": verdict.score_b, "score_b": verdict.score_a}
    return verdict.model_copy(update={"winner": _MIRRORED[verdict.winner], **scores})


def _swapped(pair: Pair) -> Pair:
    return pair.model_copy(update={"a": pair.b, "b": pair.a})


def _measures(swaps: Sequence[Swap]) -> Counts:
    winners = [(swap.original.winner, swap.swapped.winner) for swap in swaps]
    decisive = [winner for both in winners for winner in both if winner != "TIE"]
    score_changes = [
        abs(before - after)
        for swap in swaps
        for before, after in [
            (swap.original.score_a, swap.swapped.score_b),
            (swap.original.score_b, swap.swapped.score_a),
        ]
    ]
    return {
        "self_agreement": _mean([_MIRRORED[first] == second for first, second in winners]),
        # Every candidate was shown in both places, so a teacher with no bias gives one half.
        "first_position_share": _mean([winner == "A" for winner in decisive]),
        "first_won_both_times": winners.count(("A", "A")),
        "second_won_both_times": winners.count(("B", "B")),
        "mean_score_change": _mean(score_changes),
    }


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None
