"""train: one adapter for each variant. Loads no model library unless there is work to do."""

import os
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from midharness.core.ids import digest
from midharness.core.records import Variant
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import corpus_masking
from midharness.store.files import file_hash
from midharness.store.manifests import ADAPTER_FILES, PROVENANCE, WEIGHTS
from midharness.store.model_identity import model_identity
from midharness.store.stage import Counts, Stage, StageResult
from midharness.train.machines import is_one_of_several_machines, require_agreement
from midharness.train.spec import TrainingSpec

# How training is watched, saved or fitted into memory does not shape the adapter.
_INCIDENTAL = (
    *("logging_", "log_", "report_to", "run_name", "project", "disable_tqdm", "save_"),
    *("ddp_", "dataloader_", "activation_", "gradient_checkpointing", "torch_empty_cache_steps"),
    *("push_to_hub", "hub_", "trackio_"),
)

_IGNORED = [f"train.trainer.{start}*" for start in _INCIDENTAL]


def _shaping(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """These are published in the manifest and the model card, so no token is among them."""
    settings = {key: value for key, value in trainer.items() if not key.startswith(_INCIDENTAL)}
    if isinstance(loading := settings.get("model_init_kwargs"), dict):
        settings["model_init_kwargs"] = {k: v for k, v in loading.items() if k != "token"}
    return settings


def train(recipe: Recipe) -> list[StageResult]:
    if is_one_of_several_machines():
        stages = [training_stage(recipe, variant) for variant in recipe.train.variants]
        facts = {
            "model": digest(model_identity(recipe.model)),
            "settings": digest(recipe.seed, recipe.train.model_dump(mode="json")),
            "corpus": digest([file_hash(path) for stage in stages for path in stage.inputs]),
        }
        require_agreement(recipe.checkpoints.root, facts)
    results = (train_variant(recipe, variant) for variant in recipe.train.variants)
    return [result for result in results if result]


def train_variant(recipe: Recipe, variant: Variant) -> StageResult | None:
    """Only the main process has a result."""
    stage = training_stage(recipe, variant)
    work = partial(_fit, recipe, variant, stage)
    if is_main_process():
        return stage.run(work)
    if stage.why_stale():
        # The main process cannot finish without this one, so both see the same record.
        stage.require_inputs()
        work()
    return None


def estimate_training(recipe: Recipe) -> list[StageResult]:
    """What `train` would do, without loading any weights."""
    return [estimate_variant(recipe, variant) for variant in recipe.train.variants]


def estimate_variant(recipe: Recipe, variant: Variant) -> StageResult:
    started = time.monotonic()
    training_stage(recipe, variant).require_inputs()
    from midharness.train.dry_run import dry_run

    counts = dry_run(training_spec(recipe, variant))
    return StageResult(f"train {variant} (dry run)", counts, [], time.monotonic() - started)


def training_spec(recipe: Recipe, variant: Variant) -> TrainingSpec:
    return TrainingSpec(
        variant=variant,
        model=recipe.model,
        seed=recipe.seed,
        settings=recipe.train,
        source=recipe.corpus_source,
        checkpoints=recipe.checkpoints,
        earlier_adapter=recipe.earlier_adapter(variant),
    )


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def training_stage(recipe: Recipe, variant: Variant) -> Stage:
    source, settings = recipe.corpus_source, recipe.train
    trainer = settings.trainer_settings(variant)
    elsewhere = " for the recipe in corpus_from" if recipe.corpus_from else ""
    maker = f"`midharness balance`{elsewhere}"
    if source.prompt_format.exists():  # An older folder is current without a newer variant.
        maker = f"`midharness balance --set 'train.variants=[{variant}]'`{elsewhere}"
    shaping = {"share_prefixes", "grouping", "lora"}
    if VARIANTS[variant].scores_alone:
        shaping.add("score_loss")
    if training_spec(recipe, variant).verdict_first:
        shaping.add("verdict_first")
    inputs = {source.corpus(variant, "train"): maker, source.prompt_format: maker}
    if earlier := recipe.earlier_adapter(variant):
        inputs[earlier / WEIGHTS] = f"`midharness train` for round {recipe.round - 1}"
    return Stage(
        f"train {variant}",
        recipe.checkpoints.stage_record(f"train-{variant}"),
        settings={
            "model": model_identity(recipe.model),
            "seed": recipe.seed,
            "train": {
                **settings.model_dump(include=shaping),
                "trainer": _shaping(trainer),
            },
        },
        inputs=inputs,
        outputs=[
            recipe.checkpoints.adapter(variant) / name for name in (*ADAPTER_FILES, PROVENANCE)
        ],
        ignored=[*_IGNORED, "train.trainer.model_init_kwargs.token"],
    )


def _fit(recipe: Recipe, variant: Variant, stage: Stage) -> Counts:
    from midharness.train.fit import fit

    return fit(training_spec(recipe, variant), stage.settings, corpus_masking(recipe.corpus_source))
