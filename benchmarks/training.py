"""Shared-prefix training beside TRL's SFTTrainer, on the same rows, model and LoRA settings.

python -m benchmarks.training [--variants decision reasoning] [--shape small|narrow|9b]

Each side runs one epoch in a process of its own, and is timed from reading the corpus to its last
optimizer step. The gradients of the two paths are compared first, and one run warms the machine.
"""

import argparse
import copy
import multiprocessing
import os
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from benchmarks.common import SHAPES, machine, random_hybrid, real_runs
from midharness.core.allocator import keep_freed_memory
from midharness.core.ids import seeded
from midharness.llm.weights import has_fast_bfloat16, load_base
from midharness.prefix.model import share_prefixes
from midharness.recipe.recipe import Recipe
from midharness.stages.train import train
from midharness.train.arguments import lora_config
from tests.support.corpora import with_corpus
from tests.support.models import plain_logits, qwen_config, random_model, shared_logits

ON_GPU = torch.cuda.is_available()


def gradient_error(shape):
    """On four layers, in float32, over branches of many lengths."""
    rng = seeded("rows")
    stem = rng.choices(range(2048), k=700)
    rows = [stem[:cut] + rng.choices(range(2048), k=n) for cut in (333, 700) for n in (1, 3, 300)]
    base = random_model(qwen_config(**SHAPES[shape] | {"num_hidden_layers": 4, "vocab": 2048}))
    lora = LoraConfig(r=8, target_modules="all-linear", init_lora_weights=False)
    plain = get_peft_model(base, lora).get_base_model().to("cuda" if ON_GPU else "cpu")
    shared = copy.deepcopy(plain)
    share_prefixes(shared)
    gradients = []
    for model, logits in (plain, plain_logits), (shared, shared_logits):
        logits(model, rows).log_softmax(-1)[:, 0].mean().backward()
        gradients.append(
            torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
        )
    return ((gradients[1] - gradients[0]).norm() / gradients[0].norm()).item()


def chosen_states(corpus, count, consecutive):
    """States evenly spaced in size, alone or each with the three turns that follow it."""
    rows = pq.read_table(corpus, columns=["state_id", "prompt"]).to_pylist()
    sizes = Counter()
    for row in rows:
        sizes[row["state_id"]] += len(row["prompt"][1]["content"])
    ranked, turns = sorted(sizes, key=sizes.get), list(sizes)
    length = 4 if consecutive else 1
    firsts = [
        ranked[len(ranked) * (2 * n + 1) * length // (2 * count)] for n in range(count // length)
    ]
    return [state for first in firsts for state in turns[turns.index(first) :][:length]]


def ours(recipe, variant, bf16, grouping):
    trainer = {"num_train_epochs": 1, "bf16": bf16}
    if grouping == "task":
        trainer["per_device_train_batch_size"] = 32
    section = {"variants": [variant], "grouping": grouping, "trainer": trainer}
    with TemporaryDirectory() as folder:
        counts = train(Recipe(**dict(recipe) | {"train": section, "checkpoint_dir": folder}))[
            0
        ].counts
    return counts["row_tokens"], counts["computed_tokens"]


def sft_trainer(recipe, variant, bf16, batch_size, recompute):
    # The allocator setting that our trainer makes for itself helps TRL's as well.
    keep_freed_memory()
    disable_progress_bars()
    model = load_base(recipe.model, dtype=torch.bfloat16 if bf16 else torch.float32)
    arguments = SFTConfig(
        output_dir=str(recipe.checkpoint_dir / "trl"),
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=32 // batch_size,
        activation_checkpointing=recompute,
        learning_rate=1e-4,
        num_train_epochs=1,
        max_length=None,
        pad_to_multiple_of=None,
        bf16=bf16,
        use_cpu=not ON_GPU,
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = Dataset(pq.read_table(recipe.data.corpus(variant, "train")))
    lora = lora_config(recipe.train.lora, model)
    trainer = SFTTrainer(model, arguments, train_dataset=rows, peft_config=lora)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    tokens = sum(map(len, trainer.train_dataset["input_ids"]))
    return tokens, tokens


def timed(work, *arguments):
    import midharness.train.fit  # noqa: F401 (importing is not timed)

    started = time.perf_counter()
    tokens = work(*arguments)
    seconds = time.perf_counter() - started
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return seconds, torch.cuda.max_memory_allocated() if ON_GPU else resident, *tokens


def apart(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def report(name, *job):
    try:
        seconds, memory, tokens, computed = apart(timed, *job)
    except torch.OutOfMemoryError:
        print(f"  {name:<42}out of memory", flush=True)
        return float("inf")
    figures = f"{seconds:7.1f} s {memory / 1e9:6.1f} GB {computed:9,} tokens"
    print(f"  {name:<42}{figures} ({tokens / computed:.2f}x fewer)", flush=True)
    return seconds


def compare(recipe, variant, states, options):
    corpus = recipe.data.corpus(variant, "train")
    rows = pq.read_table(corpus).filter(pc.field("state_id").isin(states))
    pq.write_table(rows, corpus)
    print(f"{variant}, {len(rows)} rows from {len(states)} states:")
    # The first process to use much memory, or a compiled kernel, would pay for both sides.
    apart(ours, recipe, variant, options.dtypes[0] == "bfloat16", options.grouping)
    theirs, mine = [], []
    for dtype in options.dtypes:
        job = recipe, variant, dtype == "bfloat16"
        mine.append(report(f"midharness, {dtype}", ours, *job, options.grouping))
        theirs.append(report(f"SFTTrainer, unpadded, {dtype}", sft_trainer, *job, 1, False))
        if theirs[-1] == float("inf"):
            theirs.append(report(f"SFTTrainer, recomputing, {dtype}", sft_trainer, *job, 1, True))
    print(f"  {min(theirs) / min(mine):.2f}x faster than SFTTrainer's fastest")
    if ON_GPU:
        paper = report(
            "SFTTrainer, the paper's recipe", sft_trainer, recipe, variant, True, 8, True
        )
        print(f"  {paper / min(mine):.2f}x faster than the paper's recipe")


def main():
    dtypes = ["bfloat16"] * has_fast_bfloat16() + ["float32"] * (not ON_GPU)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", default=["decision"])
    parser.add_argument("--shape", choices=SHAPES, default="9b" if ON_GPU else "small")
    parser.add_argument("--states", type=int, default=32 if ON_GPU else 8)
    parser.add_argument("--grouping", choices=["state", "task"], default="state")
    parser.add_argument("--dtypes", nargs="+", choices=["bfloat16", "float32"], default=dtypes)
    options = parser.parse_args()
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}
    if not ON_GPU:
        os.environ["DS_ACCELERATOR"] = "cpu"
    runs = real_runs()

    error = apart(gradient_error, options.shape)
    print(f"{torch.cuda.get_device_name() if ON_GPU else machine()}; gradient error {error:.1e}")
    # A GPU's kernels round to bfloat16 or TF32 inside.
    if not error < (2e-2 if ON_GPU else 1e-4):
        sys.exit("Shared-prefix gradients differ from the plain path's.")
    with TemporaryDirectory() as name:
        folder = Path(name)
        model = random_hybrid(folder / "model", runs, options.shape)
        recipe = Recipe(model=model, data_dir=folder / "data", checkpoint_dir=folder / "adapters")
        # Reasoning of 45 to 160 words, as the paper's teacher writes, in the tasks' own words.
        words = [word for run in runs for word in run.task.split()]
        with_corpus(
            recipe, runs, reasoning=lambda rng: " ".join(rng.sample(words, rng.randint(45, 160)))
        )
        corpus = recipe.data.corpus("decision", "train")
        states = chosen_states(corpus, options.states, options.grouping == "task")
        for variant in options.variants:
            compare(recipe, variant, states, options)


if __name__ == "__main__":
    main()
