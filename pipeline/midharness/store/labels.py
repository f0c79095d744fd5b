"""Which labels a corpus is made of."""

from pathlib import Path

from midharness.core.records import Judgment, Labels
from midharness.judging.gold import mix
from midharness.store.folders import DataFolder
from midharness.store.label_file import read_judgments
from midharness.store.stage import saved_settings

MAKES_GOLD = "`midharness branch`"


def label_files(data: DataFolder, labels: Labels) -> dict[Path, str]:
    """Each with the command that makes it, the teacher's first."""
    teacher, gold = {data.judgments: "`midharness judge`"}, {data.gold.labels: MAKES_GOLD}
    return {"teacher": teacher, "gold": gold, "mixed": teacher | gold}[labels]


def read_labels(data: DataFolder, labels: Labels) -> tuple[dict[str, Judgment], dict[str, str]]:
    """By pair: its label, and unless all are the teacher's, where that came from."""
    if labels == "teacher":
        return read_judgments(data.judgments), {}
    teacher = read_judgments(data.judgments) if labels == "mixed" else {}
    mixed = mix(teacher, read_judgments(data.gold.labels))
    return (
        {pair_id: judgment for pair_id, (judgment, _) in mixed.items()},
        {pair_id: source for pair_id, (_, source) in mixed.items()},
    )


def has_given_labels(data: DataFolder) -> bool:
    kind = saved_settings(data.stage_record("judge")).get("kind")
    return kind == "given" and corpus_labels(data) != "gold"


def corpus_labels(data: DataFolder) -> Labels:
    """What the folder's corpus was made of. A recipe with `corpus_from` does not know."""
    settings = saved_settings(data.stage_record("balance"))
    labels: Labels = settings.get("balance", {}).get("labels", "teacher")
    return labels
