"""The corpus's README: what it holds, what it cost, and where its labels come from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from midharness.core.records import Labels, Split
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.recipe import Recipe
from midharness.store.files import file_hash, read_json, write_text
from midharness.store.label_file import describe_corrections
from midharness.store.labels import corpus_labels, label_files
from midharness.store.stage import Counts, StageRecord

TERMS = (
    "A provider's terms may limit training on its models' outputs, or publishing them. Read the "
    "teacher's terms, and the licences of the tasks and runs, before you share this corpus or an "
    "adapter trained on it."
)
FROM_SCORES = (
    "A pair's winner is its higher score. Such labels give no `reasoning` rows, and the `score` "
    "rows also hold the pairs that a state's scores imply."
)
MIXING = (
    "Two sources are mixed. Where branching sees a difference, its winner stands: with the "
    "teacher's reasoning and scores if the teacher named the same winner (`labels from both`), and "
    "otherwise with its own. The teacher labels the rest. Counts are from before balancing."
)


def write_card(recipe: Recipe, counts: Counts, labels: Labels) -> None:
    data, gold = recipe.data, recipe.data.gold.labels
    judged = audit = branched = None
    origins = [MIXING] if labels == "mixed" else []
    if labels != "gold":
        judged = _record(recipe, "judge", "outputs", data.judgments)
        audit = _record(recipe, "audit", "inputs", data.judgments)
        rows = "The teacher's labels" if labels == "mixed" else "The rows"
        if by_hand := describe_corrections(judged.counts if judged else {}):
            origins.append(f"In {data.judgments.name}, {by_hand}.")
            rows = "Its other labels"
        origins.append(_provenance(judged.settings if judged else None, rows, bool(by_hand)))
    if labels != "teacher":
        branched = _record(recipe, "branch", "outputs", gold)
        origins.append(_gold_provenance(branched.settings if branched else None))
        if by_hand := describe_corrections(branched.counts if branched else {}):
            origins.append(f"The exceptions are in {gold.name}, where {by_hand}.")
    sections = [
        f"---\n{_metadata(counts)}\n---",
        "# Pairwise verifier corpus",
        "Each row shows a terminal agent's task and history and two candidate commands, with a "
        "verdict on which is better. Tasks are split first; A and B wins are then balanced. "
        + " ".join(f"`{name}` rows {form.rows}." for name, form in VARIANTS.items()),
        '```python\ndatasets.load_dataset("path/to/corpus", "decision")\n```',
        "## Provenance",
        *origins,
        _table(
            {
                "recipe_model": recipe.model,
                "seed": recipe.seed,
                "pairing": recipe.pairs.scheme,
                "history_limit_in_characters": recipe.prompt.history_chars,
                **{
                    f"{path.stem}_SHA-256": file_hash(path)
                    for path in (data.runs, *label_files(data, labels))
                },
            }
        ),
        "## Counts",
        _table(counts),
    ]
    if judged:
        cost = (
            "Calls, tokens and dollars cover every run on this data folder. Assumed dollars are "
            "the part of the spend charged at its worst case, because no reply stated the cost."
            if "spent_usd" in judged.counts
            else "No paid model was called."
        )
        sections += ["## Judging and cost", cost, _table(judged.counts)]
    if branched:
        sections += ["## Branching", _table(branched.counts)]
    if audit:
        sections += ["## Swap audit", "A sample, asked again in the other order."]
        sections.append(_table(audit.counts))
    write_text(
        recipe.data.corpus_dir / "README.md", "\n\n".join([*sections, "## Terms", TERMS]) + "\n"
    )


def refresh_card(recipe: Recipe) -> None:
    """For what is learnt after balancing. Does nothing unless the corpus is from these labels."""
    labels = corpus_labels(recipe.data)
    if balanced := _record(recipe, "balance", "inputs", *label_files(recipe.data, labels)):
        write_card(recipe, balanced.counts, labels)


def _record(recipe: Recipe, stage: str, side: str, *labels: Path) -> StageRecord | None:
    """The stage's record, if it describes the labels that are there now."""
    path = recipe.data.stage_record(stage)
    if not path.exists():
        return None
    record = read_json(path, StageRecord)
    hashes = getattr(record, side)
    return record if all(hashes.get(file.name) == file_hash(file) for file in labels) else None


def _metadata(counts: Counts) -> str:
    from huggingface_hub import DatasetCardData

    configs = []
    for variant in VARIANTS:
        files = [
            {"split": split, "path": f"{variant}/{split}.parquet"}
            for split in get_args(Split)
            if counts.get(f"{variant}_{split}_rows")
        ]
        if files:
            configs.append({"config_name": variant, "data_files": files})
    return DatasetCardData(task_categories=["text-generation"], configs=configs).to_yaml()


def _provenance(settings: Mapping[str, Any] | None, rows: str, is_corrected: bool) -> str:
    if settings is None:
        return (
            "The labels' source is unknown: judgments.jsonl is not as `midharness judge` left it."
        )
    if settings["kind"] == "execution":
        return (
            f"{rows} are execution-labelled: each candidate ran in a fork of the embedded shell, "
            f"and was scored by its task's checks, with {settings['rollouts']} rollouts of "
            f"`{settings['model']}` to finish longer tasks."
        )
    if settings["kind"] == "given":
        return (
            f"{rows} rest on scores that were given by the user with the runs. No teacher was "
            f"asked, and midharness does not know how the scores were made. {FROM_SCORES}"
        )
    teacher = settings["teacher"]
    listwise = f" It scored each state's candidates in one call. {FROM_SCORES}"
    effort = f" at {teacher['effort']} reasoning effort" if teacher["effort"] else ""
    unchecked = "" if is_corrected else " and no person checked its verdicts"
    return (
        f"{rows} are model-labelled, by `{teacher['model']}`{effort}. The teacher ran no "
        f"command{unchecked}, so agreeing with it is not being right."
    ) + (listwise if settings.get("mode") == "listwise" else "")


def _gold_provenance(settings: Mapping[str, Any] | None) -> str:
    if settings is None:
        return "The gold labels' source is unknown: they are not as `midharness branch` left them."
    place = "a fresh Harbor environment" if "harbor" in settings else "a fork of the embedded shell"
    return (
        f"The gold labels come from branching: each candidate ran in {place}, and was valued by "
        f"its task's checks over {settings['rollouts']} rollouts of `{settings['model']}`. A "
        "difference within rollout noise is a tie. Their reasoning only states those outcomes."
    )


def _table(values: Mapping[str, object]) -> str:
    rows = [
        f"| {name.replace('_', ' ')} | {_shown(name, value)} |" for name, value in values.items()
    ]
    return "\n".join(["| | |", "|---|---|", *rows])


def _shown(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"${value:,.2f}" if name.endswith("_usd") else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) and name != "seed" else str(value)
