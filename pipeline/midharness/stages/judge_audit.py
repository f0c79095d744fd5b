"""The swap audit: does the teacher give the same verdict when A and B change places?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.ids import digest
from midharness.core.records import Pair, Record, Verdict
from midharness.judging.pairing import PairedState
from midharness.judging.verdicts import parse_verdict
from midharness.recipe.recipe import Recipe
from midharness.stages.dataset_card import refresh_card
from midharness.stages.judge import judge_stage, judgments_file, spending
from midharness.stages.judge_questions import Questions, only
from midharness.stages.pairs import paired_runs
from midharness.stages.teacher_address import adopt_record
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.stage import Counts, Stage, StageResult
from midharness.teacher.answers import Answers
from midharness.teacher.buying import Confirm
from midharness.teacher.estimate import Quote
from midharness.teacher.ledger import open_ledger, read_ledger

_MIRRORED = {"A": "B", "B": "A", "TIE": "TIE"}


class Swap(Record):
    """Each verdict is in the order that its own call showed."""

    pair_id: str
    original: Verdict
    swapped: Verdict


def audit_swaps(
    recipe: Recipe, size: int, *, confirm: Confirm | None = None, abandon_batches: bool = False
) -> StageResult:
    """Asks `size` judged pairs again. The corpus keeps its labels."""
    _judged(recipe)
    for name in "judge", "audit":
        adopt_record(recipe.data.stage_record(name), recipe.data, recipe.teacher)
    judged, output = _judged(recipe), recipe.data.root / "audit.jsonl"

    def work() -> Counts:
        originals, questions = _sample(recipe, size)
        with open_ledger(recipe.data.ledger, parse_verdict) as ledger:
            answers = Answers(questions, ledger)
            answers.buy(confirm, abandon_batches=abandon_batches)
        if pending := len(answers.unanswered()):
            raise ModelError(f"{pending:,} swapped pairs got no reply. Run this again to ask them.")
        swaps = [
            Swap(pair_id=pair.pair_id, original=originals[pair.pair_id], swapped=verdict)
            for pair, verdict in answers.outcomes()
            if isinstance(verdict, Verdict)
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
    questions, ledger = _sample(recipe, size)[1], read_ledger(recipe.data.ledger, parse_verdict)
    return Answers(questions, ledger, dry_run=True).estimate()


def _judged(recipe: Recipe) -> Stage:
    if recipe.teacher.kind == "execution":
        raise RecipeError(
            "The execution teacher scores each candidate alone, so it has no order to audit. "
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
    judgments = [label for label in file.read().values() if label.pair_id not in corrected]
    originals = {
        judgment.pair_id: Verdict(**judgment.model_dump(exclude={"pair_id"}))
        for judgment in sorted(judgments, key=lambda j: digest(recipe.seed, j.pair_id))[:size]
    }
    chosen = {pair for pair in read_jsonl(recipe.data.pairs, Pair) if pair.pair_id in originals}

    def swapped_runs() -> Iterator[list[PairedState]]:
        for run in paired_runs(recipe.data):
            yield [replace(s, pairs=tuple(map(_swapped, s.pairs))) for s in only(chosen, run)]

    return originals, Questions(recipe, swapped_runs)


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
