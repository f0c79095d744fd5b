"""judge: have the teacher label every pair."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from midharness.core.allocator import holding_many_records
from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import Failure, Judgment, Pair, Verdict
from midharness.environments.embedded.families import TASKS_VERSION
from midharness.judging.variants.table import VARIANTS
from midharness.judging.verdicts import REASONING_WORDS
from midharness.llm.chat_template import require_verifier_template
from midharness.llm.sources import sampling_identity
from midharness.recipe.recipe import Recipe
from midharness.stages.judge_given import check_scores, given_labels
from midharness.stages.judge_questions import (
    Questions,
    TeacherAnswer,
    only,
    parse_answer,
    questions_for,
    spread_over_tasks,
)
from midharness.stages.pairs import MAKES_RUNS, paired_runs, pairs_stage, withheld_tasks
from midharness.stages.teacher_address import adopt_record, with_address
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.folders import DataFolder
from midharness.store.label_file import LabelFile
from midharness.store.stage import Counts, Stage, StageResult
from midharness.teacher.answers import Answers
from midharness.teacher.buying import Confirm
from midharness.teacher.estimate import Quote, estimate_from
from midharness.teacher.ledger import Ledger, open_ledger, read_ledger
from midharness.teacher.prices import BilledTokens
from midharness.teacher.purchase import MIN_VALID_SHARE
from midharness.teacher.replies import Unusable

log = logging.getLogger(__name__)

Labelled = dict[str, Judgment | Failure]


def judge(
    recipe: Recipe,
    *,
    limit: int | None = None,
    retry_failed: bool = False,
    confirm: Confirm | None = None,
    abandon_batches: bool = False,
) -> StageResult:
    """Buys the pending pairs, or with `retry_failed` the failed ones; at most `limit` calls.

    A paid run with no budget needs `confirm` to approve its estimate. A halt still writes the
    labels so far. The stage is current only once no pair is pending.
    """
    require_teachable_variants(recipe)
    data, kind = recipe.data, recipe.teacher.kind
    if kind == "openai":
        adopt_record(data.stage_record("judge"), data, recipe.teacher)
    stage, halts, file = judge_stage(recipe), list[BaseException](), judgments_file(data)

    def ask_teacher() -> Counts:
        require_verifier_template(recipe.model)
        questions = _questions(recipe)
        with open_ledger(data.ledger, parse_answer) as ledger:
            answers = Answers(questions, ledger)
            file.start_tracking(partial(_teachers_own, questions, answers, file))
            calls_before = _calls(ledger)
            choose = partial(_choose, recipe, limit, _settled(answers, file.corrections()))
            try:
                answers.buy(confirm, choose, failed=retry_failed, abandon_batches=abandon_batches)
            except (ModelError, KeyboardInterrupt) as halt:
                halts.append(halt)
            counts = _write_labels(data, _labels(questions, answers), answers.items)
            return {**counts, "new_calls": _calls(ledger) - calls_before, **spending(ledger)}

    def execute() -> Counts:
        pairs = list(read_jsonl(data.pairs, Pair))
        file.start_tracking(partial(_executed_again, recipe, stage, pairs))
        labels = _executed_before(data, stage)
        chosen = _to_execute(recipe, pairs, labels, limit, retry_failed)
        labels |= {label.pair_id: label for label in _execute(recipe, chosen)}
        counts = _write_labels(data, labels.values(), pairs)
        # This teacher's reasoning is filled into a template, so its length says nothing.
        return {**counts, "reasoning_of_unusual_length": 0}

    @holding_many_records()
    def read_given() -> Counts:
        disputed = check_scores(data)
        file.start_tracking(partial(given_labels, data))
        counts = _write_labels(data, given_labels(data), read_jsonl(data.pairs, Pair))
        return {**counts, "candidates_scored_differently_by_runs": disputed}

    choice = recipe.teacher.other_answers and "teacher.other_answers is set"
    result = stage.run(
        {"openai": ask_teacher, "execution": execute, "given": read_given}[kind],
        redo=_why_unfinished(stage, retry_failed) or choice,
    )
    if result.seconds is not None and not recipe.teacher.gives_reasoning:
        log.info("These labels are scores alone, so the reasoning variant is left out.")
    if halts:
        raise halts[0]
    _require_success(recipe, result.counts, partial_run=limit is not None or retry_failed)
    return result


@holding_many_records()
def estimate_judging(
    recipe: Recipe, *, limit: int | None = None, retry_failed: bool = False
) -> Quote:
    """What `judge` would buy with the same arguments. Needs no key, and writes nothing."""
    require_teachable_variants(recipe)
    stage = judge_stage(recipe)
    stage.require_inputs()
    if recipe.teacher.kind == "given":
        check_scores(recipe.data)
        return Quote("the scores given with the runs", calls=0)
    if recipe.teacher.kind == "execution":
        pairs, labels = read_jsonl(recipe.data.pairs, Pair), _executed_before(recipe.data, stage)
        chosen = _to_execute(recipe, pairs, labels, limit, retry_failed)
        return Quote("the execution teacher", calls=len(chosen))
    require_verifier_template(recipe.model)
    ledger = read_ledger(recipe.data.ledger, parse_answer)
    questions, file = _questions(recipe), judgments_file(recipe.data)
    questions.keeps_sizes = True
    answers = Answers(questions, ledger, dry_run=True)
    corrected = file.corrections(partial(_teachers_own, questions, answers, file))
    choose = partial(_choose, recipe, limit, _settled(answers, corrected))
    sizes = questions.sizes(answers.chosen(choose, failed=retry_failed))
    return estimate_from(sizes, questions.requests, ledger)


def require_teachable_variants(recipe: Recipe) -> None:
    """Said before anything is paid for."""
    teacher = recipe.teacher
    writers = [variant for variant in recipe.train.variants if VARIANTS[variant].writes]
    if writers and not teacher.gives_reasoning and recipe.balance.labels != "gold":
        cause = "teacher.kind is given" if teacher.kind == "given" else "teacher.mode is listwise"
        raise RecipeError(
            f"{cause}, so the labels are scores with no reasoning about each pair, and the "
            f"{writers[0]} variant cannot learn from them. Set train.variants to [decision, "
            "score] or to one of those, or use a pairwise teacher."
        )


def judgments_file(data: DataFolder) -> LabelFile:
    return LabelFile(data.judgments, data.stage_record("judge"))


def judge_stage(recipe: Recipe) -> Stage:
    if recipe.teacher.kind == "execution":
        settings: dict[str, object] = {
            **sampling_identity(recipe.generator_spec()),
            "rollouts": recipe.teacher.rollouts,
            "tasks_version": TASKS_VERSION,
        }
    else:
        settings = {} if recipe.teacher.kind == "given" else _questions(recipe).settings
    stage = Stage(
        "judge",
        recipe.data.stage_record("judge"),
        settings={"kind": recipe.teacher.kind, **settings},
        inputs={recipe.data.runs: MAKES_RUNS, recipe.data.pairs: "`midharness pairs`"},
        outputs=[recipe.data.judgments, recipe.data.failures],
    )
    if recipe.teacher.kind == "openai":
        stage = with_address(stage, recipe.teacher)
    return replace(stage, unfinished=_why_unfinished(stage, retry_failed=False))


def spending(ledger: Ledger[TeacherAnswer]) -> Counts:
    """Over all runs on the data folder."""
    usage = sum((tally.usage for tally in ledger.tallies.values()), BilledTokens())
    return {
        "calls": _calls(ledger),
        "input_tokens": usage.input,
        "cached_tokens": usage.cache_read,
        "output_tokens": usage.output,
        "spent_usd": round(ledger.spent_usd, 9),
        "assumed_usd": round(ledger.assumed_usd, 9),
    }


def _calls(ledger: Ledger[TeacherAnswer]) -> int:
    return sum(tally.calls for tally in ledger.tallies.values())


def _questions(recipe: Recipe) -> Questions:
    return questions_for(recipe, partial(paired_runs, recipe.data))


def _settled(answers: Answers[Pair, TeacherAnswer], corrected: Collection[str]) -> set[str]:
    """The corrected pairs, but for those whose call another pair still needs."""
    needed = {key for pair, key in answers.items.items() if pair.pair_id not in corrected}
    return {pair.pair_id for pair, key in answers.items.items() if key not in needed}


def _choose(
    recipe: Recipe, limit: int | None, corrected: Collection[str], pairs: Iterable[Pair]
) -> set[Pair]:
    withheld = withheld_tasks(recipe)
    open_pairs = (p for p in pairs if p.pair_id not in corrected and p.task_id not in withheld)
    return spread_over_tasks(open_pairs, limit, recipe.seed)


def _to_execute(
    recipe: Recipe, pairs: Iterable[Pair], done: Labelled, limit: int | None, failed: bool
) -> set[Pair]:
    kind = Failure if failed else type(None)
    wanted = (pair for pair in pairs if isinstance(done.get(pair.pair_id), kind))
    return _choose(recipe, limit, judgments_file(recipe.data).corrections(), wanted)


def _execute(recipe: Recipe, pairs: Collection[Pair]) -> list[Judgment | Failure]:
    from midharness.environments.embedded.teacher import judge_by_execution

    states = only(pairs, chain.from_iterable(paired_runs(recipe.data)))
    return (
        judge_by_execution(recipe.generator_spec(), recipe.teacher.rollouts, states)
        if states
        else []
    )


def _executed_before(data: DataFolder, stage: Stage) -> Labelled:
    """A pair's id stands for its content, so its label holds while the settings do."""
    saved = stage.saved()
    if saved is None or stage.changed_settings(saved):
        return {}
    failures = read_jsonl(data.failures, Failure) if data.failures.exists() else ()
    return {**{failure.pair_id: failure for failure in failures}, **judgments_file(data).read()}


def _executed_again(recipe: Recipe, stage: Stage, pairs: list[Pair]) -> Iterator[Judgment]:
    """The labels that an untracked file held before it was edited."""
    saved = stage.saved()
    done = saved and len(pairs) - int(saved.counts["pairs_pending"] or 0)
    labels = _execute(recipe, spread_over_tasks(pairs, done or 0, recipe.seed))
    return (label for label in labels if isinstance(label, Judgment))


def _teachers_own(
    questions: Questions, answers: Answers[Pair, TeacherAnswer], file: LabelFile
) -> Iterator[Judgment]:
    """The labels that an untracked file held before it was edited, perhaps another teacher's."""
    given = {o for source in answers.ledger.sources.values() for o in source.outcomes.values()}
    for label in file.read().values():
        if Verdict(**label.model_dump(exclude={"pair_id"})) in given:
            yield label
    yield from (label for label in _labels(questions, answers) if isinstance(label, Judgment))


def _labels(
    questions: Questions, answers: Answers[Pair, TeacherAnswer]
) -> Iterator[Judgment | Failure]:
    for pair, outcome in answers.outcomes():
        if isinstance(outcome, Unusable):
            yield Failure(pair_id=pair.pair_id, cause=outcome.cause, detail=outcome.detail)
        else:
            yield Judgment(pair_id=pair.pair_id, **questions.verdict(pair, outcome).model_dump())


def _write_labels(
    data: DataFolder, labels: Iterable[Judgment | Failure], pairs: Iterable[Pair]
) -> Counts:
    ids = {pair.pair_id for pair in pairs}
    made = sorted((label for label in labels if label.pair_id in ids), key=lambda j: j.pair_id)
    written = judgments_file(data).write(label for label in made if isinstance(label, Judgment))
    judgments = [label for label in written.labels if label.pair_id in ids]
    failures = [f for f in made if isinstance(f, Failure) and f.pair_id not in written.corrected]
    winners = Counter(judgment.winner for judgment in judgments)
    return {
        "pairs": len(ids),
        "pairs_judged": len(judgments),
        "pairs_failed": write_jsonl(data.failures, failures),
        "pairs_pending": len(ids - {label.pair_id for label in made} - written.corrected),
        **written.counts,
        **Counter(sorted(f"failed_{failure.cause}" for failure in failures)),
        "a_wins": winners["A"],
        "b_wins": winners["B"],
        "ties": winners["TIE"],
        "reasoning_of_unusual_length": sum(
            len(j.reasoning.split()) not in REASONING_WORDS for j in judgments if j.reasoning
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


def _require_success(recipe: Recipe, counts: Counts, *, partial_run: bool) -> None:
    data = recipe.data
    if _nearly_all_failed(counts):
        raise ModelError(
            f"The teacher failed on {counts['pairs_failed']:,} pairs and judged "
            f"{counts['pairs_judged']:,}. See {data.failures} for the causes, correct the "
            "teacher's settings, and run this again with --retry-failed."
        )
    if counts["pairs_pending"] and not partial_run:
        if withheld := pairs_stage(recipe).unfinished:
            raise DataError(
                f"In {data.pairs}, {withheld}, and were not sent. Run `pairs` again to leave "
                "them out, or set security_tasks to true if the provider allows them."
            )
        raise ModelError(
            f"{counts['pairs_pending']:,} pairs got no reply from the teacher, and are still "
            f"pending. The others are in {data.judgments}. Run this again to ask for the rest."
        )
