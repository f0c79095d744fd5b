"""eval offline: the zero-shot and the distilled verifier against the teacher, on analysis tasks."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from midharness.core.addresses import plain_address
from midharness.core.concurrency import map_with_bar
from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Answer, Judgment, Pair, Record, Run, Variant, Verdict
from midharness.environments.trained import TrainedTasks
from midharness.judging.pairing import PairedState, with_stored_pairs
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.eval_settings import CHOOSERS
from midharness.recipe.recipe import Recipe
from midharness.recipe.specs import VerifierSpec
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.stages.branch import sampling_order
from midharness.stages.corpus import read_column
from midharness.stages.pairs import MAKES_RUNS
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl, write_json, write_jsonl
from midharness.store.folders import DataFolder
from midharness.store.journal import Journal
from midharness.store.label_file import read_judgments
from midharness.store.labels import corpus_labels, label_files
from midharness.store.manifests import MANIFEST, adapter_hash
from midharness.store.stage import Counts, Stage, StageResult
from midharness.verifier.identity import verifier_identity
from midharness_eval.offline.agreement import Ring, measure
from midharness_eval.results import OfflineResult, PairAnswers, VerifierName

STATES_AT_ONCE = 16
MEASURES = 2
"""Raised when a measure is added, so that results are worked out again from saved answers."""
BothAnswers = dict[VerifierName, Answer]


class _Saved(Record):
    pair_id: str
    answers: BothAnswers


def evaluate_offline(recipe: Recipe) -> list[StageResult]:
    return [evaluate_variant(recipe, variant) for variant in recipe.train.variants]


def measured_verifier(recipe: Recipe, variant: Variant) -> VerifierSpec:
    # The paper measures one plain answer a pair, whatever more the proxy is set to spend.
    plain = {"samples": 1, "thinking": False, "rubrics": ()}
    # Nor does it hold a tournament, so that tournament's settings must not make it stale.
    plain |= {key: VerifierSettings.model_fields[key].default for key in ("pivots", "step_seconds")}
    return recipe.verifier_spec(**plain, **(CHOOSERS[f"distilled-{variant}"] or {}))


def evaluate_variant(recipe: Recipe, variant: Variant) -> StageResult:
    return offline_stage(recipe, variant).run(lambda: _measure(recipe, variant))


def offline_stage(recipe: Recipe, variant: Variant) -> Stage:
    source, files = recipe.corpus_source, recipe.data.offline(variant)
    return Stage(
        f"eval offline {variant}",
        recipe.data.stage_record(f"offline-{variant}"),
        settings={
            **answer_identity(measured_verifier(recipe, variant)),
            "seed": recipe.seed,
            "measures": MEASURES,
            "eval": {"states": recipe.eval.states},
        },
        inputs={
            source.runs: MAKES_RUNS,
            source.pairs: "`midharness pairs`",
            **_reference(recipe),
            _balanced_corpus(source, variant): "`midharness balance`",
            recipe.checkpoints.export(variant) / MANIFEST: "`midharness export`",
        },
        outputs=[files.result, files.answers],
    )


def _balanced_corpus(source: DataFolder, variant: Variant) -> Path:
    """A scorer is measured on the decision variant's pairs, so that the two can be compared."""
    return source.corpus("decision" if VARIANTS[variant].scores_alone else variant, "analysis")


def _reference(recipe: Recipe) -> dict[Path, str]:
    """Gold labels stand in for the teacher's where the corpus was made without a teacher."""
    source = recipe.corpus_source
    return label_files(source, "gold" if corpus_labels(source) == "gold" else "teacher")


def answer_identity(spec: VerifierSpec) -> dict[str, object]:
    generator = spec.base.settings
    servers = [plain_address(url) for url in (generator.base_url, spec.settings.base_url) if url]
    source = {"servers": [*servers, generator.model]} if servers else {}
    return {"model": spec.base.weights, **source, **verifier_identity(spec)}


def _measure(recipe: Recipe, variant: Variant) -> Counts:
    source, files = recipe.corpus_source, recipe.data.offline(variant)
    judgments = read_judgments(*_reference(recipe))
    states, trained_on = analysis_states(
        recipe, lambda paired: any(pair.pair_id in judgments for pair in paired.pairs)
    )
    states = states[: recipe.eval.states]
    answers = asyncio.run(ask_verifiers(measured_verifier(recipe, variant), states))
    balanced = set(read_column(_balanced_corpus(source, variant), "pair_id"))
    rings = list(_rings(states, judgments, answers, balanced))
    result = measure(variant, rings).model_copy(
        update={"adapter_sha256": adapter_hash(recipe.checkpoints, variant)}
    )
    write_jsonl(files.answers, chain.from_iterable(rings))
    write_json(files.result, result)
    files.review.unlink(missing_ok=True)  # It was of other answers. The ledger keeps its replies.
    return {**_headline(result), "trained_on_states_left_out": trained_on}


def analysis_states(
    recipe: Recipe, is_labelled: Callable[[PairedState], bool]
) -> tuple[list[PairedState], int]:
    """With whole rings, from before balancing; and how many were refused as trained on."""
    split = read_split(recipe.corpus_source.split)
    trained = TrainedTasks.of(recipe.checkpoints, recipe.corpus_source.runs)
    stored = {pair.pair_id for pair in read_jsonl(recipe.corpus_source.pairs, Pair)}
    judged = [
        paired
        for run in read_jsonl(recipe.corpus_source.runs, Run)
        if split.get(run.task_id) == "analysis"
        for paired in with_stored_pairs(run, stored)
        if is_labelled(paired)
    ]
    unseen = [p for p in judged if not trained.holds(p.state.task_id, p.state.task)]
    if judged and not unseen:
        raise DataError(
            "The adapter was trained on every analysis task, so nothing is left to measure it on. "
            "Train it on this corpus with `midharness run`."
        )
    unseen.sort(key=lambda paired: sampling_order(recipe, paired.state))
    return unseen, len(judged) - len(unseen)


async def ask_verifiers(
    spec: VerifierSpec, states: Sequence[PairedState]
) -> dict[str, BothAnswers]:
    """Both verifiers' answers by pair id. They are saved as they come, and never asked twice."""
    from midharness.verifier.opening import open_verifier, without_adapter

    path = spec.data.root / "eval-work" / f"offline-{digest(answer_identity(spec))[:8]}.jsonl"
    with Journal(path, _Saved) as journal:
        saved = {entry.pair_id: entry.answers for entry in journal}
        waiting = [s for s in states if any(pair.pair_id not in saved for pair in s.pairs)]
        if not waiting:
            return saved
        async with (
            open_verifier(spec) as distilled,
            without_adapter(spec, distilled) as zero_shot,
        ):

            async def ask(paired: PairedState) -> None:
                pairs = [pair for pair in paired.pairs if pair.pair_id not in saved]
                commands = list(map(paired.commands, pairs))
                before = await zero_shot.compare(paired.state, commands)
                after = await distilled.compare(paired.state, commands)
                for pair, first, second in zip(pairs, before, after, strict=True):
                    saved[pair.pair_id] = {"zero_shot": first, "distilled": second}
                    journal.append(_Saved(pair_id=pair.pair_id, answers=saved[pair.pair_id]))

            await map_with_bar(f"eval offline {distilled.variant}", ask, waiting, STATES_AT_ONCE)
    return saved


def _rings(
    states: Sequence[PairedState],
    judgments: Mapping[str, Judgment],
    answers: Mapping[str, BothAnswers],
    balanced: set[str],
) -> Iterator[Ring]:
    for paired in states:
        ring = []
        for pair in paired.pairs:
            label, (a, b) = judgments.get(pair.pair_id), paired.commands(pair)
            ring.append(
                PairAnswers(
                    pair=pair,
                    command_a=a,
                    command_b=b,
                    # A mixed corpus also has pairs that the teacher never judged.
                    is_balanced=label is not None and pair.pair_id in balanced,
                    teacher=Verdict(**label.model_dump(exclude={"pair_id"})) if label else None,
                    answers=answers[pair.pair_id],
                )
            )
            balanced.discard(pair.pair_id)  # Runs that meet in a state count a pair once.
        yield ring


def _headline(result: OfflineResult) -> Counts:
    # A zero-shot model that cannot keep the format leaves nothing that is valid for both.
    any_shared = result.verifiers["distilled"].shared.pairs > 0
    agreements = {n: m.shared if any_shared else m.alone for n, m in result.verifiers.items()}
    sample = agreements["distilled"]
    counts: dict[str, float] = {}
    if gain := result.verifiers["distilled"].choice_gain:
        figures = {"choice_gain": gain.mean, "interval_from": gain.low, "to": gain.high}
        counts |= {name: value for name, value in figures.items() if value is not None}
    if gain := result.verifiers["zero_shot"].choice_gain:
        counts["zero_shot_choice_gain"] = gain.mean
    counts |= {"pairs": sample.pairs, "states": sample.states}
    for name, measures in result.verifiers.items():
        shown = agreements[name]
        estimates = {
            "pairwise_agreement": shown.pairwise_agreement,
            "verification_agreement": shown.verification_agreement,
            "score_mae": shown.score_mae,
        }
        if measures.invalid_rate and measures.invalid_rate.mean:
            estimates["invalid_rate"] = measures.invalid_rate
        counts |= {f"{name}_{key}": value.mean for key, value in estimates.items() if value}
    return counts
