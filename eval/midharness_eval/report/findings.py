"""All that the report states, read once. The states to browse are sampled apart."""

from dataclasses import dataclass
from typing import Self

from midharness.core.records import Labels, Variant
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json
from midharness.store.labels import corpus_labels
from midharness.store.stage import Counts, StageRecord
from midharness_eval.offline.gold import load_gold
from midharness_eval.offline.gold_measures import GoldResult
from midharness_eval.report.progress import Progress, stage_records
from midharness_eval.report.spend import Spend, read_spend
from midharness_eval.report.training import Logged, read_curve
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
    offline: dict[Variant, OfflineResult]
    reviews: list[Review]
    online: dict[str, OnlineResult]
    labels: Labels
    gold: GoldResult | None

    @classmethod
    def read(cls, recipe: Recipe, stages: list[Progress]) -> Self:
        paths, variants = stage_records(recipe), dict.fromkeys(recipe.train.variants)
        return cls(
            recipe,
            records={name: read_json(p, StageRecord) for name, p in paths.items() if p.exists()},
            stages=stages,
            spend=read_spend(recipe),
            curves={v: curve for v in variants if (curve := read_curve(recipe, v))},
            offline={result.variant: result for result in load_offline(recipe)},
            reviews=[review for v in variants if (review := load_review(recipe, v))],
            online={result.setting: result for result in load_online(recipe)},
            labels=corpus_labels(recipe.corpus_source),
            gold=load_gold(recipe),
        )

    def counts(self, stage: str) -> Counts:
        return self.records[stage].counts if stage in self.records else {}
