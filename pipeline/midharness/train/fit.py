"""One training run, from the corpus to the adapter's folder."""

import gc
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.helpers import disable_input_dtype_casting
from pydantic_core import to_jsonable_python
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.sft_config import SFTConfig

from midharness.core.allocator import keep_freed_memory
from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.progress import Bar, console, progress_bar
from midharness.judging.prompts import PromptFormat
from midharness.judging.variants.table import VARIANTS
from midharness.llm.weights import load_base, load_config
from midharness.prefix.model import share_prefixes
from midharness.store.files import file_hash, read_json, remove, write_json, write_text
from midharness.store.labels import has_given_labels
from midharness.store.manifests import ADAPTER_FILES, PROVENANCE, WEIGHTS, Provenance
from midharness.store.stage import Counts
from midharness.store.user_files import replacing
from midharness.train.arguments import lora_config, trainer_arguments
from midharness.train.checkpoints import last_complete, totals_at
from midharness.train.dropout import use_sparse_dropout
from midharness.train.examples import VerdictsFirst
from midharness.train.job import Job, quantization
from midharness.train.memory import quantized_size
from midharness.train.ranking import ScoreTrainer
from midharness.train.reasoning import ReasoningTrainer
from midharness.train.spec import TrainingSpec
from midharness.train.trainer import Batches, DecisionTrainer, VerifierTrainer

log = logging.getLogger(__name__)


def fit(spec: TrainingSpec, settings: Mapping[str, object], masking: int) -> Counts:
    """`settings` and `masking` are what the adapter's provenance records."""
    variant, earlier = spec.variant, spec.earlier_adapter
    provenance = Provenance(
        base_model=spec.model,
        variant=variant,
        prompt_format=read_json(spec.source.prompt_format, PromptFormat),
        masking=masking,
        corpus_sha256=str(file_hash(spec.corpus)),
        task_ids=read_json(earlier / PROVENANCE, Provenance).task_ids if earlier else [],
        settings=to_jsonable_python(settings),
        given_labels=has_given_labels(spec.source),
    )
    arguments = trainer_arguments(spec)
    quantized = quantized_size(quantization(load_config(spec.model), arguments))
    if quantized and not find_spec("bitsandbytes"):
        raise RecipeError(
            f"Loading {spec.model} in 4 or 8 bits needs bitsandbytes. Install the `4bit` extra "
            "(docs/gpus.md), or run `pip install bitsandbytes`."
        )
    # Under another engine, a checkpoint would load without its optimizer's state, or not at all.
    same_run = provenance.model_dump(exclude={"base_model", "masking"}), _engine(arguments)
    run_id = digest(*same_run, *([file_hash(earlier / WEIGHTS)] if earlier else []))[:8]
    workspace = spec.checkpoints.root / "runs" / f"{variant}-{run_id}"
    arguments.output_dir = str(workspace)
    # Some trackers upload the trainer's whole folder, so the corpus is unpacked elsewhere.
    scratch = workspace.with_suffix(".scratch")
    if arguments.process_index == 0:
        remove(workspace / "scratch")  # Where a run of 0.1.0 left it.
    job = Job.plan(spec, arguments, scratch)

    trainer = build_trainer(spec, job, arguments)
    if arguments.use_cpu:
        keep_freed_memory()
        use_sparse_dropout(trainer.model)
    if trainer.is_world_process_zero():
        log.info(_description(job, arguments))
    # Autocast gives the adapters their inputs' type, so PEFT's float32 copies are waste.
    uncast = disable_input_dtype_casting(trainer.model) if arguments.bf16 else nullcontext()
    with _watched(trainer, f"train {variant}"), uncast:
        if resume := last_complete(workspace):
            trainer.totals.update(totals_at(resume))
        metrics = trainer.train(resume_from_checkpoint=str(resume) if resume else None).metrics
    trainer.save_model(str(scratch))
    totals = trainer.totals
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    counts = {
        "rows": len(job.examples.rows),
        "rows_too_long": len(job.examples.too_long),
        "adapted_modules": job.needs.modules,
        "steps": trainer.state.global_step,
        "row_tokens": totals["row_tokens"],
        "computed_tokens": totals["computed_tokens"],
        "last_loss": losses[-1] if losses else metrics["train_loss"],
    }
    if trainer.is_world_process_zero():
        tasks = sorted({*provenance.task_ids, *job.examples.column("task_id")})
        results = {**metrics, **counts, "too_long": job.examples.too_long}
        record = spec.checkpoints.stage_record(f"train-{variant}")
        with replacing(spec.checkpoints.adapter(variant), record) as folder:
            for name in ADAPTER_FILES:
                (scratch / name).rename(folder / name)
            write_json(folder / PROVENANCE, provenance.model_copy(update={"task_ids": tasks}))
            write_text(folder / "train_results.json", json.dumps(results, indent=2))
            trainer.state.save_to_json(str(folder / "trainer_state.json"))
        remove(scratch)
        _tidy(workspace, spec.trainer)
        if "wandb" in (arguments.report_to or ()):
            import wandb

            wandb.finish()  # Else the next variant would go on in this one's run.
    trainer.accelerator.wait_for_everyone()
    # The next variant needs the memory.
    trainer.accelerator.free_memory()
    del trainer, uncast
    gc.collect()
    torch.cuda.empty_cache()
    return counts


def build_trainer(spec: TrainingSpec, job: Job, arguments: SFTConfig) -> VerifierTrainer:
    adapter = spec.earlier_adapter
    options: Any = arguments.model_init_kwargs or {}
    model = load_base(spec.model, **{"dtype": job.dtype, **options})
    arguments.model_init_kwargs = None
    arguments.activation_checkpointing = job.memory.recompute
    collator = job.collator
    if collator.share:
        share_prefixes(model)
    batches = Batches(
        job.examples,
        job.schedule,
        collator,
        arguments.process_index,
        arguments.world_size,
        arguments.dataloader_num_workers,
    )
    return _trainer_for(spec, batches)(
        model=PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model,
        args=arguments,
        data_collator=collator,
        processing_class=job.chat.tokenizer,
        peft_config=None if adapter else lora_config(spec.settings.lora, model),
    )


def _trainer_for(spec: TrainingSpec, batches: Batches) -> Callable[..., VerifierTrainer]:
    form, examples = VARIANTS[spec.variant], batches.examples
    if form.scores_alone:
        return partial(ScoreTrainer, batches, spec.settings.score_loss)
    if spec.verdict_first and isinstance(examples, VerdictsFirst):
        return partial(DecisionTrainer, batches, examples.winner_place(), spec.verdict_first)
    return partial(ReasoningTrainer if form.writes else DecisionTrainer, batches)


def _engine(arguments: SFTConfig) -> str:
    plugin: Any = arguments.deepspeed_plugin
    if not plugin and arguments.world_size == 1:
        return ""
    return f"{arguments.world_size} processes, {f'zero{plugin.zero_stage}' if plugin else 'ddp'}"


def _description(job: Job, arguments: SFTConfig) -> str:
    facts = [
        f"{len(job.examples.rows):,} rows",
        f"{job.schedule.batch_size * job.schedule.batches_per_step} a step",
        "shared prefixes" if job.collator.share else "plain rows",
        f"{str(job.dtype).removeprefix('torch.')} on {arguments.device.type}",
        _engine(arguments),
        "recomputing activations" if job.memory.recompute else "",
    ]
    return ", ".join(filter(None, facts))


def _tidy(workspace: Path, chosen: Mapping[str, object]) -> None:
    """Checkpoints are for resuming, unless the recipe asks for some number to be kept."""
    if "save_total_limit" not in chosen:
        remove(workspace)
    if not any(workspace.parent.iterdir()):
        workspace.parent.rmdir()


class _Progress(TrainerCallback):
    def __init__(self, bar: Bar) -> None:
        self._bar = bar

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.progress.update(
            self._bar.task, total=state.max_steps, completed=state.global_step
        )

    def on_log(self, args: Any, state: Any, control: Any, **named: Any) -> None:
        if "loss" in (logs := named["logs"]):
            facts = [f"loss {logs['loss']:.3f}"]
            if "winner_accuracy" in logs:
                facts.append(f"winner accuracy {logs['winner_accuracy']:.0%}")
            note = ", ".join([*facts, f"{logs['row_tokens_per_second']:,.0f} tokens/s"])
            self._bar.note(note)
            if not console.is_terminal:
                log.info("step %d of %d: %s", state.global_step, state.max_steps, note)


@contextmanager
def _watched(trainer: VerifierTrainer, description: str) -> Iterator[None]:
    trainer.remove_callback(PrinterCallback)
    with (
        progress_bar(description, None) if trainer.is_world_process_zero() else nullcontext() as bar
    ):
        if bar:
            trainer.add_callback(_Progress(bar))
        yield
