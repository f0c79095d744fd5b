"""What a training run would do, without loading any weights."""

import math
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from midharness.core.records import Variant
from midharness.recipe.recipe import Recipe
from midharness.stages.train import training_stage
from midharness.store.stage import StageResult
from midharness.train.arguments import trainer_arguments
from midharness.train.job import Job

SAMPLED_BATCHES = 256


def estimate(recipe: Recipe, variant: Variant) -> StageResult:
    """Token counts are exact for a small corpus, and scaled from a sample for a large one."""
    started = time.monotonic()
    training_stage(recipe, variant).require_inputs()
    arguments = trainer_arguments(recipe, variant)
    with TemporaryDirectory(dir=recipe.corpus_source.root) as scratch:
        job = Job.plan(recipe, variant, arguments, Path(scratch))
        batches = job.schedule.epoch(0)
        sample = batches[:: math.ceil(len(batches) / SAMPLED_BATCHES)]
        rows = computed = 0
        for batch in sample:
            for one in job.collator(job.examples[job.examples.rows[batch].tolist()]):
                rows, computed = rows + one.row_tokens, computed + one.computed_tokens
    scale = sum(job.schedule.sizes) / sum(job.schedule.sizes[r] for batch in sample for r in batch)
    counts = {
        "rows": len(job.examples.rows),
        "rows_too_long": len(job.examples.too_long),
        "steps_an_epoch": math.ceil(len(batches) / job.schedule.batches_per_step),
        "row_tokens_an_epoch": round(rows * scale),
        "computed_tokens_an_epoch": round(computed * scale),
        "sharing_ratio": rows / computed,
        "adapted_modules": job.needs.modules,
        "trained_parameters": job.needs.trained_parameters,
        "recomputes_activations": job.memory.recompute,
        "tokens_a_pass": job.memory.pass_tokens,
        "estimated_peak_gib": job.memory.peak_bytes / 2**30,
    }
    return StageResult(f"train {variant} (dry run)", counts, [], time.monotonic() - started)
