"""What a training run would do, without loading any weights."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from midharness.llm.weights import load_config
from midharness.prefix.kernel_check import has_delta_net
from midharness.prefix.layout import Kernels
from midharness.store.stage import Counts
from midharness.train.arguments import trainer_arguments
from midharness.train.job import Job, needs_on
from midharness.train.spec import TrainingSpec

SAMPLED_BATCHES = 256


def dry_run(spec: TrainingSpec) -> Counts:
    """Token counts are exact for a small corpus, and scaled from a sample for a large one."""
    arguments = trainer_arguments(spec)
    with TemporaryDirectory(dir=spec.source.root) as scratch:
        job = Job.plan(spec, arguments, Path(scratch))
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
    fused = Kernels(flex=True, fla=True)
    if arguments.bf16 and job.collator.kernels != fused and has_delta_net(load_config(spec.model)):
        # For planning a GPU's run on a machine without one.
        peak = needs_on(fused, spec, arguments).peak(job.memory.largest_pass, job.memory.recompute)
        counts["estimated_peak_gib_on_gpu_kernels"] = peak / 2**30
    return counts
