"""judge: have the teacher label every pair."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from midharness.agents.embedded.families import TASKS_VERSION
from midharness.core.errors import ModelError
from midharness.core.files import read_jsonl, write_jsonl
from midharness.core.folder import DataFolder
from midharness.core.recipe import Recipe
from midharness.core.records import Failure, Judgment, Pair, Verdict
from midharness.core.stage import Counts, Stage, StageResult
from midharness.judging.pairing import PairedState
from midharness.judging.verdicts import REASONING_WORDS, parse_verdict
from midharness.llm.teacher.buying import Confirm, buy, collect_batches
from midharness.llm.teacher.estimate import Estimate, estimate
from midharness.llm.teacher.ledger import Ledger, open_ledger, read_ledger
from midharness.llm.teacher.prices import Usage
from midharness.llm.teacher.purchase import MIN_VALID_SHARE
from midharness.llm.teacher.replies import Unusable
from midharness.stages.judge_questions import Questions, only, spread_over_tasks
from midharness.stages.pairs import MAKES_RUNS, paired_runs


def judge(
    recipe: Recipe,
    *,
    limit: int | None = None,
    retry_failed: bool = False,
    confirm: Confirm | None = None,
    abandon_batches: bool = False,
) -> StageResult:
    """Buys the pending pairs, or with `retry_failed` the failed ones; at most `limit` of them.

    A paid run with no budget needs `confirm` to approve its estimate. A halt still writes the
    labels so far. The stage is current only once no pair is pending.
    """
    stage, halts = judge_stage(recipe), list[BaseException]()

    def ask_teacher() -> Counts:
        questions = _questions(recipe)
        with open_ledger(recipe.data.ledger, parse_verdict) as ledger:
            calls_before = _calls(ledger)
            try:
                collect_batches(questions.requests, ledger, abandon_missing=abandon_batches)
                chosen = questions.to_ask(ledger, failed=retry_failed, limit=limit)
                buy(partial(questions.first_calls, chosen), questions.requests, ledger, confirm)
            except (ModelError, KeyboardInterrupt) as halt:
                halts.append(halt)
            counts = _write_labels(recipe.data, _labels(questions, ledger), len(questions.keys))
            return {**counts, "new_calls": _calls(ledger) - calls_before, **spending(ledger)}

    def execute() -> Counts:
        from midharness.agents.execution_teacher import judge_by_execution

        states, total = _states_to_execute(recipe, limit)
        counts = _write_labels(recipe.data, judge_by_execution(recipe, states), total)
        # This teacher's reasoning is filled into a template, so its length says nothing.
        return {**counts, "reasoning_of_unusual_length": 0}

    result = stage.run(
        execute if recipe.teacher.kind == "execution" else ask_teacher,
        redo=_why_unfinished(stage, retry_failed),
    )
    if halts:
        raise halts[0]
    _require_success(recipe.data, result.counts, partial_run=limit is not None or retry_failed)
    return result


def estimate_judging(
    recipe: Recipe, *, limit: int | None = None, retry_failed: bool = False
) -> Estimate:
    """What `judge` would buy with the same arguments. Needs no key, and writes nothing."""
    stage = judge_stage(recipe)
    stage.require_inputs()
    if recipe.teacher.kind == "execution":
        to_do = stage.why_stale() or _why_unfinished(stage, retry_failed)
        states = _states_to_execute(recipe, limit)[0] if to_do else []
        return Estimate("the execution teacher", calls=sum(len(paired.pairs) for paired in states))
    questions, ledger = _questions(recipe), read_ledger(recipe.data.ledger, parse_verdict)
    chosen = questions.to_ask(ledger, failed=retry_failed, limit=limit)
    return estimate(questions.first_calls(chosen), questions.requests, ledger)


def judge_stage(recipe: Recipe) -> Stage:
    if recipe.teacher.kind == "execution":
        settings: dict[str, object] = {
            **recipe.generation(),
            "rollouts": recipe.teacher.rollouts,
            "tasks_version": TASKS_VERSION,
        }
    else:
        settings = _questions(recipe).settings
    stage = Stage(
        "judge",
        recipe.data.stage_record("judge"),
        settings={"kind": recipe.teacher.kind, **settings},
        inputs={recipe.data.runs: MAKES_RUNS, recipe.data.pairs: "`midharness pairs`"},
        outputs=[recipe.data.judgments, recipe.data.failures],
    )
    return replace(stage, unfinished=_why_unfinished(stage, retry_failed=False))


def spending(ledger: Ledger[Verdict]) -> Counts:
    """Over all runs on the data folder."""
    usage = sum((tally.usage for tally in ledger.tallies.values()), Usage())
    return {
        "calls": _calls(ledger),
        "input_tokens": usage.input,
        "cached_tokens": usage.cache_read,
        "output_tokens": usage.output,
        "spent_usd": round(ledger.spent_usd, 9),
        "assumed_usd": round(ledger.assumed_usd, 9),
    }


def _calls(ledger: Ledger[Verdict]) -> int:
    return sum(tally.calls for tally in ledger.tallies.values())


def _questions(recipe: Recipe) -> Questions:
    return Questions(recipe, partial(paired_runs, recipe.data))


def _states_to_execute(recipe: Recipe, limit: int | None) -> tuple[list[PairedState], int]:
    pairs = list(read_jsonl(recipe.data.pairs, Pair))
    chosen = spread_over_tasks(pairs, limit, recipe.seed)
    return only(chosen, chain.from_iterable(paired_runs(recipe.data))), len(pairs)


def _labels(questions: Questions, ledger: Ledger[Verdict]) -> Iterator[Judgment | Failure]:
    for pair, key in questions.keys.items():
        outcome = ledger.outcomes.get(key)
        if isinstance(outcome, Unusable):
            yield Failure(pair_id=pair.pair_id, cause=outcome.cause, detail=outcome.detail)
        elif outcome:
            yield Judgment(pair_id=pair.pair_id, **outcome.model_dump())


def _write_labels(data: DataFolder, labels: Iterable[Judgment | Failure], pairs: int) -> Counts:
    ordered = sorted(labels, key=lambda label: label.pair_id)
    judgments = [label for label in ordered if isinstance(label, Judgment)]
    failures = [label for label in ordered if isinstance(label, Failure)]
    winners = Counter(judgment.winner for judgment in judgments)
    return {
        "pairs": pairs,
        "pairs_judged": write_jsonl(data.judgments, judgments),
        "pairs_failed": write_jsonl(data.failures, failures),
        "pairs_pending": pairs - len(ordered),
        **Counter(sorted(f"failed_{failure.cause}" for failure in failures)),
        "a_wins": winners["A"],
        "b_wins": winners["B"],
        "ties": winners["TIE"],
        "reasoning_of_unusual_length": sum(
            len(judgment.reasoning.split()) not in REASONING_WORDS for judgment in judgments
        ),
    }


def _why_unfinished(stage: Stage, retry_failed: bool) -> str | None:
    if (saved := stage.saved()) is None:
        return None
    counts = saved.counts
    if counts["pairs_pending"]:
        return f"{counts['pairs_pending']:,} pairs are pending"
    if counts["pairs_failed"] and (retry_failed or _nearly_all_failed(counts)):
        return f"{counts['pairs_failed']:,} pairs failed"
    return None


def _nearly_all_failed(counts: Counts) -> bool:
    judged, failed = counts["pairs_judged"] or 0, counts["pairs_failed"] or 0
    return failed > 0 and judged <= MIN_VALID_SHARE * (judged + failed)


def _require_success(data: DataFolder, counts: Counts, *, partial_run: bool) -> None:
    if _nearly_all_failed(counts):
        raise ModelError(
            f"The teacher failed on {counts['pairs_failed']:,} pairs and judged "
            f"{counts['pairs_judged']:,}. See {data.failures} for the causes, correct the "
            "teacher's settings, and run this again with --retry-failed."
        )
    if counts["pairs_pending"] and not partial_run:
        raise ModelError(
            f"{counts['pairs_pending']:,} pairs got no reply from the teacher, and are still "
            f"pending. The others are in {data.judgments}. Run this again to ask for the rest."
        )
