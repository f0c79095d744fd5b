"""The report's figures as named lists of rows, for the page, report.json and wandb."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from midharness.core.estimates import Estimate
from midharness.core.figures import duration, number, points, score_change, share, usd, words
from midharness.core.tracking import avoid_login_prompt, wandb_project
from midharness.masking.masker import Masker
from midharness.recipe.recipe import Recipe
from midharness_eval.report.changes import TaskChange
from midharness_eval.report.choices import asked, differs_from_first
from midharness_eval.report.findings import Findings
from midharness_eval.report.funnel import funnel
from midharness_eval.report.recording import ProxyRecording

TableRow = dict[str, Any]
Tables = dict[str, list[TableRow]]

# By a row's key: its heading, and how its values are spelled. Other keys hold plain numbers.
COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "setting": ("Setting", str),
    "group": ("Group", str),
    "model": ("Model", str),
    "purpose": ("Purpose", words),
    "variant": ("Variant", words),
    "verifier": ("Verifier", words),
    "breakdown": ("By", words),
    "category": ("Category", words),
    "cause": ("Cause", str),
    "zero_shot": ("Zero-shot", str),
    "rows": ("Rows available", number),
    "turns": ("Turns", str),
    "pass_at_1": ("Pass@1", share),
    "pass_at_k": ("Pass@k", share),
    "k": ("k", number),
    "difference": ("Points over base", points),
    "reference_usd": ("Reference price", usd),
    "parallel_output_tokens": ("Parallelized output tokens", number),
    "seconds": ("Wall time", duration),
    "choice_gain": ("Choice gain", score_change),
    "pairwise_agreement": ("Pairwise agreement", share),
    "verification_agreement": ("Verification agreement", share),
    "score_mae": ("Score MAE", number),
    "invalid_rate": ("Invalid replies", share),
    "position_bias": ("Bias to A, points", points),
    "order_consistency": ("Same when swapped", share),
    "self_agreement": ("Same when swapped", share),
    "first_position_share": ("Wins for the first shown", share),
    "judge": ("Judge", words),
    "coverage": ("Some candidate succeeds", share),
    "first_valid_coverage": ("The first valid one does", share),
    "improvable": ("Another beats the first", share),
    "pair_accuracy": ("Pair accuracy", share),
    "choice_accuracy": ("Choice accuracy", share),
    "regret": ("Regret", share),
    "regret_saved": ("Regret saved, points", points),
}


def tables(findings: Findings) -> Tables:
    spend, online = findings.spend, findings.online.values()
    verifiers = [
        ({"variant": variant, "verifier": name}, measures)
        for variant, result in findings.offline.items()
        for name, measures in result.verifiers.items()
    ]
    audit, branched, gold = findings.counts("audit"), findings.counts("branch"), findings.gold
    return {
        "stages": [asdict(stage) for stage in findings.stages],
        "funnel": [asdict(level) for level in funnel(findings)],
        "spend": [{k: v for k, v in vars(spend).items() if k.endswith("_usd")}] if spend else [],
        "teacher_calls": [
            {
                "purpose": purpose,
                "model": model,
                "calls": tally.calls,
                "input_tokens": tally.usage.input,
                "cached_tokens": tally.usage.cache_read,
                "output_tokens": tally.usage.output,
            }
            for purpose, model, tally in (spend.tallies if spend else ())
        ],
        "swap_audit": [{k: v for k, v in audit.items() if k != "spent_usd"}] if audit else [],
        "training": [
            {"variant": variant, **record.counts, "seconds": record.seconds}
            | {"rows_trained_on": findings.rows_trained_on(variant)}
            | {"epochs": findings.epochs[variant]}
            for variant in findings.recipe.train.variants
            if (record := findings.records.get(f"train {variant}"))
        ],
        "training_curves": [
            {"variant": variant, **dict(entry)}
            for variant, curve in findings.curves.items()
            for entry in curve
        ],
        "choice_gain": [
            who
            | {"choice_gain": measures.choice_gain, "states": measures.choice_states}
            | {"tasks": measures.choice_tasks}
            for who, measures in verifiers
        ],
        "agreement": [who | dict(measures.shared) for who, measures in verifiers],
        "agreement_alone": [
            who
            | dict(measures.alone)
            | {
                k: getattr(measures, k)
                for k in ("invalid_rate", "position_bias", "order_consistency")
            }
            for who, measures in verifiers
        ],
        "agreement_by_turn": [
            who | {"turns": turns, **dict(agreement)}
            for who, measures in verifiers
            for turns, agreement in measures.by_turn.items()
        ],
        "failure_review": list(_review_rows(findings)),
        "branching": [dict(branched)] if branched else [],
        "gold_coverage": [dict(gold.candidates)] if gold else [],
        "gold_accuracy": [
            dict(measures)
            | {"variant": measures.variant or ""}
            | gold.model_dump(exclude={"candidates", "judges"})
            for measures in gold.judges
        ]
        if gold
        else [],
        "online": [
            {"setting": r.setting, **dict(r.scores), "difference": r.difference, **dict(r.cost)}
            | {name: r.counts.get(name) for name in ("invalid_replies", "fallbacks")}
            for r in online
        ],
        "online_breakdowns": [
            {"breakdown": by, "group": name, "setting": result.setting, **dict(group)}
            for result in online
            for by, groups in result.breakdowns.items()
            for name, group in groups.items()
        ],
        "tasks_won_and_lost": list(_outcome_rows(findings.changes)),
        "changed_tasks": [change_row(c) for c in findings.changes if c.outcome != "unchanged"],
    }


def recording_tables(recording: ProxyRecording) -> Tables:
    steps = list(recording.steps())
    calls = [call for step in steps for call in asked(step)]
    causes = Counter(step.fallback for step in steps if step.fallback)
    totals = {
        "runs": len(recording.threads),
        "steps": len(steps),
        "changed_steps": sum(map(differs_from_first, steps)),
        "fallbacks": causes.total(),
        "verifier_calls": len(calls),
        "failed_verifier_calls": sum(call.failure is not None for call in calls),
    }
    rows = [{"cause": Masker().mask(cause), "steps": n} for cause, n in causes.most_common()]
    return {"recording": [totals], "recorded_fallbacks": rows}


def change_row(change: TaskChange) -> TableRow:
    task_id = Masker().mask(change.task_id)
    return {
        "setting": change.setting,
        "task_id": task_id,
        "outcome": change.outcome,
        **change.counts,
    }


def _outcome_rows(changes: list[TaskChange]) -> Iterator[TableRow]:
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for change in changes:
        outcomes[change.setting][change.outcome] += 1
    for setting, counts in outcomes.items():
        named = {outcome: counts[outcome] for outcome in ("won", "lost", "unchanged")}
        yield {"setting": setting, **named, "tasks": counts.total()}


def _review_rows(findings: Findings) -> Iterator[TableRow]:
    for review in findings.reviews:
        for name, counts in review.verifiers.items():
            others = counts.model_dump(include={"teacher_not_clearly_right", "unanswered"})
            for category, cases in [*counts.categories.items(), *others.items()]:
                who = {"variant": review.variant, "verifier": name}
                yield who | {"category": category, "cases": cases, "model": review.model}


def log_to_wandb(recipe: Recipe, named: Tables) -> None:
    avoid_login_prompt()
    import wandb

    name = f"{recipe.checkpoint_dir.name}-report"
    with wandb.init(project=wandb_project(), name=name, dir=recipe.data_dir) as run:
        for title, rows in named.items():
            if flat := [dict(_cells(row)) for row in rows]:
                columns = list(dict.fromkeys(key for row in flat for key in row))
                data = [[row.get(key) for key in columns] for row in flat]
                run.log({title: wandb.Table(columns=[*columns], data=data)})


def _cells(row: TableRow) -> Iterator[tuple[str, object]]:
    for key, value in row.items():
        if isinstance(value, Estimate):
            yield from {key: value.mean, f"{key}_low": value.low, f"{key}_high": value.high}.items()
        elif key == "remarks":
            yield key, " ".join(f"{remark['count']} {remark['why']}" for remark in value)
        else:
            yield key, value
