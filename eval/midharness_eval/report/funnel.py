"""From runs to training rows: how many reached each level, and why the others did not."""

from collections.abc import Iterator
from dataclasses import dataclass

from midharness.core.records import Run, Variant
from midharness.store.run_table import RunTable
from midharness.store.stage import Counts
from midharness_eval.report.findings import Findings

EXPLANATIONS = {
    "unreadable": "files of the last import could not be read, and gave no run.",
    "trials_left_out": "Harbor trials were unfinished, repeated or not asked for, and gave no run.",
    "trials_without_records": "Harbor trials have no recorded candidates, and so no pairs.",
    "crashed_runs": "collected runs crashed. Their steps up to the crash are kept.",
    "runs_without_a_transcript": "runs lack the generator's messages, and cannot be resampled.",
    "states_too_long": "states were too long for the generator to resample.",
    "states_without_a_choice": "had fewer than two distinct, valid candidates to compare.",
    "invalid_candidates": "held no command that parses.",
    "repeated_candidates": "repeated an earlier candidate of their state.",
    "repeated_pairs": "were met again in another run of the task, and are judged once.",
    "pairs_pending": "still wait for the teacher.",
    "pairs_without_a_judgment": "have no judgment.",
    "failed_invalid_reply": "got a reply that was no valid verdict.",
    "failed_refusal": "were refused by the teacher.",
    "failed_max_output_tokens": "got a reply that was cut off at the output limit.",
    "failed_incomplete": "got a reply that ended early.",
    "failed_prompt_too_long": "were too long for the teacher's context.",
    "failed_not_a_bundled_task": "are from tasks that the execution teacher cannot run.",
    "judgments_without_a_pair": "others belong to pairs that no longer exist.",
    "labels_from_teacher": "are the teacher's, where branching saw no difference or did not run.",
    "labels_from_both": "are the teacher's, and branching named the same winner.",
    "labels_from_gold_against_teacher": "are gold labels that overrule the teacher.",
    "labels_from_gold": "are gold labels that stand alone.",
    "below_min_gap": "were left out because their two scores are closer than balance.min_gap.",
    "dropped_to_balance": "were left out so that A and B win equally often in each split.",
    "reasoning_analysis_rows": "are on analysis tasks, which are held out from training.",
    "states_with_steps_omitted": "states lose their oldest steps to the history limit.",
    "states_with_text_shortened": "states have a long command or output shortened.",
    "states_with_credentials_masked": "states have credentials masked.",
    "decision_analysis_rows": "are on analysis tasks, which are held out from training.",
    "ties": "are ties, which the decision-only corpus leaves out.",
    "pairs_implied_by_scores": "more pairs, in both splits, follow from their states' scores.",
    "train_ties": "are ties, which the decision-only corpus leaves out.",
    "rows_too_long": "are longer than the verifier's context, and were not trained on.",
    "rows_not_reached": "or so were not trained on, since training ended within its first epoch.",
}


@dataclass(frozen=True)
class Remark:
    name: str
    count: float
    is_drop: bool
    """Whether it is taken from its level's count."""
    why: str


@dataclass(frozen=True)
class FunnelLevel:
    level: str
    unit: str
    count: float | None
    """None until its stage has run."""
    remarks: list[Remark]


def funnel(findings: Findings) -> Iterator[FunnelLevel]:
    paired, judged, kept = map(findings.counts, ("pairs", "judge", "balance"))
    if findings.labels != "teacher":
        judged = {}  # The teacher's counts describe a part of the labels at most.
    arrived = {
        k: v for s in ("collect", "import", "resample") for k, v in findings.counts(s).items()
    }

    path = findings.recipe.corpus_source.runs
    with RunTable(path, Run) as runs:
        stored = len(runs) if path.exists() else None
    lost = "unreadable", "trials_left_out", "trials_without_records", "crashed_runs"
    yield FunnelLevel("Runs", "runs", stored, _notes(arrived, *lost, "runs_without_a_transcript"))
    remarks = _drops(paired, "states_without_a_choice") + _notes(arrived, "states_too_long")
    yield FunnelLevel("States", "states", paired.get("states"), remarks)
    remarks = _drops(paired, "invalid_candidates", "repeated_candidates")
    yield FunnelLevel("Candidates", "candidates", paired.get("candidates"), remarks)

    failed = [name for name in judged if name.startswith("failed_")]
    remarks = _drops(paired, "repeated_pairs") + (
        _drops(judged, *failed, "pairs_pending")
        if judged
        else _drops(kept, "pairs_without_a_judgment")
    )
    yield FunnelLevel("Pairs", "pairs", _total(paired, "pairs", "repeated_pairs"), remarks)
    remarks = _drops(kept, "below_min_gap", "dropped_to_balance")
    remarks += _notes(kept, "judgments_without_a_pair")
    remarks += _notes(kept, *(name for name in EXPLANATIONS if name.startswith("labels_from_")))
    yield FunnelLevel(
        "Judged pairs", "pairs", judged.get("pairs_judged", kept.get("judgments")), remarks
    )
    has_reasoning = not kept.get("judgments_without_reasoning")
    aside = ["reasoning_analysis_rows"] if has_reasoning else ["ties", "decision_analysis_rows"]
    remarks = _drops(kept, *aside)
    remarks += _notes(kept, *(name for name in EXPLANATIONS if name.startswith("states_with_")))
    balanced = _total(
        kept, "reasoning_train_rows" if has_reasoning else "decision_train_rows", *aside
    )
    yield FunnelLevel("Balanced pairs", "pairs", balanced, remarks)

    reasoning, decision = kept.get("reasoning_train_rows"), kept.get("decision_train_rows")
    if has_reasoning:
        remarks = _drops({"train_ties": (reasoning or 0) - (decision or 0)}, "train_ties")
        remarks += _untrained(findings, "reasoning")
        yield FunnelLevel("Reasoning training rows", "pairs", reasoning, remarks)
    remarks = _untrained(findings, "decision")
    yield FunnelLevel("Decision-only training rows", "pairs", decision, remarks)
    if "score" in findings.recipe.train.variants:
        remarks = _untrained(findings, "score")
        remarks += _notes(kept, "pairs_implied_by_scores")
        yield FunnelLevel("Scorer's training rows", "pairs", kept.get("score_train_rows"), remarks)


def _untrained(findings: Findings, variant: Variant) -> list[Remark]:
    counts, reached = findings.counts(f"train {variant}"), findings.rows_trained_on(variant)
    missed = None if reached is None else (counts["rows"] or 0) - reached
    return _notes({**counts, "rows_not_reached": missed}, "rows_too_long", "rows_not_reached")


def _total(counts: Counts, *names: str) -> float | None:
    return sum(counts.get(name) or 0 for name in names) if counts else None


def _drops(counts: Counts, *names: str, is_drop: bool = True) -> list[Remark]:
    return [
        Remark(name, count, is_drop, _explanation(name))
        for name in names
        if (count := counts.get(name))
    ]


def _notes(counts: Counts, *names: str) -> list[Remark]:
    return _drops(counts, *names, is_drop=False)


def _explanation(name: str) -> str:
    cause = name.removeprefix("failed_").replace("_", " ")
    return EXPLANATIONS.get(name, f"got no verdict from the teacher ({cause}).")
