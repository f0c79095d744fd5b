"""All that the report states, read once. The states to browse are sampled apart."""

from dataclasses import dataclass
from typing import Self

from midharness.core.records import Labels, Variant
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json
from midharness.store.label_file import describe_corrections
from midharness.store.labels import corpus_labels
from midharness.store.stage import Counts, StageRecord
from midharness.verifier.evidence import serving_line
from midharness_eval.offline.gold import load_gold
from midharness_eval.offline.gold_measures import GoldResult
from midharness_eval.report.changes import TaskChange, task_changes
from midharness_eval.report.progress import Progress, stage_records
from midharness_eval.report.spend import Spend, read_spend
from midharness_eval.report.training import Logged, read_trainer_state
from midharness_eval.results import (
    OfflineResult,
    OnlineResult,
    Review,
    load_offline,
    load_online,
    load_review,
)


@dataclass(frozen=True)
class Findings:
    recipe: Recipe
    records: dict[str, StageRecord]
    """Of the stages that have run, by names such as `pairs` and `train decision`."""
    stages: list[Progress]
    spend: Spend | None
    curves: dict[Variant, list[Logged]]
    epochs: dict[Variant, float | None]
    offline: dict[Variant, OfflineResult]
    reviews: list[Review]
    online: dict[str, OnlineResult]
    changes: list[TaskChange]
    serving: str
    labels: Labels
    gold: GoldResult | None

    @classmethod
    def read(cls, recipe: Recipe, stages: list[Progress]) -> Self:
        paths, variants = stage_records(recipe), recipe.train.variants
        trained = {variant: read_trainer_state(recipe, variant) for variant in variants}
        online = {result.setting: result for result in load_online(recipe)}
        return cls(
            recipe,
            records={name: read_json(p, StageRecord) for name, p in paths.items() if p.exists()},
            stages=stages,
            spend=read_spend(recipe),
            curves={variant: state.curve for variant, state in trained.items() if state.curve},
            epochs={variant: state.epoch for variant, state in trained.items()},
            offline={result.variant: result for result in load_offline(recipe)},
            reviews=[review for v in variants if (review := load_review(recipe, v))],
            online=online,
            changes=list(task_changes(recipe, online)),
            serving=serving_line(recipe.verifier_spec()),
            labels=corpus_labels(recipe.corpus_source),
            gold=load_gold(recipe),
        )

    def counts(self, stage: str) -> Counts:
        return self.records[stage].counts if stage in self.records else {}

    def corrections(self) -> dict[str, str]:
        """What a person changed in the corpus's labels, by the stage that made them."""
        stages = {"teacher": ["judge"], "gold": ["branch"], "mixed": ["judge", "branch"]}
        found = {stage: describe_corrections(self.counts(stage)) for stage in stages[self.labels]}
        return {stage: text for stage, text in found.items() if text}

    def rows_trained_on(self, variant: Variant) -> int | None:
        rows, epochs = self.counts(f"train {variant}").get("rows"), self.epochs.get(variant)
        return None if rows is None or epochs is None else round(rows * min(epochs, 1))
