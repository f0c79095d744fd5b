"""The scorer's training beside TRL's RewardTrainer, and its choosing beside our tournament.

OMP_NUM_THREADS=1 python -m benchmarks.scorer train|choose [--states 8] [--shape small|narrow]

Times are CPU seconds, so use one thread. Other work on the machine then disturbs them little.
"""

import argparse
import asyncio
import os
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PrinterCallback
from trl import RewardConfig, RewardTrainer

from benchmarks.common import SHAPES, machine, random_hybrid, real_runs
from benchmarks.training import apart, chosen_states, ours
from midharness.core.allocator import keep_freed_memory
from midharness.judging.prompts import Renderer
from midharness.llm.chat import Chat
from midharness.llm.local import LocalModel
from midharness.llm.model import verifier_request
from midharness.llm.weights import has_fast_bfloat16, load_base
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.verifier.choosing import Verifier
from tests.support.corpora import with_corpus
from tests.support.models import save_adapter


def reward_trainer(recipe, bf16):
    """At its fastest: a pair at a time, with no mask, no recomputation and our allocator."""
    keep_freed_memory()
    disable_progress_bars()
    chat, rows = Chat(recipe.model), []
    for row in pq.read_table(recipe.data.corpus("score", "train")).to_pylist():
        system, user = row["prompt"]
        texts = [user["content"] + row[f"candidate_{side}"] for side in "ab"]
        ids = chat.prompts([verifier_request([system, user | {"content": t}]) for t in texts])
        chosen, rejected = ids if row["winner"] == "A" else ids[::-1]
        rows.append({"chosen_ids": chosen, "rejected_ids": rejected})
    model = AutoModelForSequenceClassification.from_pretrained(
        recipe.model, num_labels=1, dtype=torch.bfloat16 if bf16 else torch.float32
    )
    arguments = RewardConfig(
        output_dir=str(recipe.checkpoint_dir / "trl"),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=32,
        activation_checkpointing=False,
        num_train_epochs=1,
        max_length=None,
        bf16=bf16,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    lora = recipe.train.lora
    trainer = RewardTrainer(
        model,
        arguments,
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(recipe.model),
        peft_config=LoraConfig(
            task_type="SEQ_CLS",
            r=lora.r,
            lora_alpha=lora.alpha,
            lora_dropout=lora.dropout,
            target_modules="all-linear",
        ),
    )
    collate = trainer.data_collator

    def unmasked(pairs):
        # Padding comes last, so no token sees it, and a mask would only slow attention.
        batch = collate(pairs)
        batch["attention_mask"].fill_(1)
        return batch

    trainer.data_collator = unmasked
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    tokens = sum(len(ids) for row in rows for ids in row.values())
    return tokens, tokens


def cpu_timed(work, *arguments):
    import midharness.train.fit  # noqa: F401 (importing is not timed)

    started = time.process_time()
    _, computed = work(*arguments)
    return time.process_time() - started, computed


def compare_training(recipe, options):
    with_corpus(recipe, real_runs())
    corpus = recipe.data.corpus("score", "train")
    states = chosen_states(recipe.data.corpus("decision", "train"), options.states, True)
    # RewardTrainer cannot learn from a tie.
    kept = pc.field("state_id").isin(states) & (pc.field("winner") != "TIE")
    pq.write_table(rows := pq.read_table(corpus).filter(kept), corpus)
    print(f"{len(rows)} pairs from {len(set(states))} states, in stretches of 4 turns")
    for dtype in options.dtypes:
        bf16, found = dtype == "bfloat16", {}
        for grouping in "state", "task":
            found[f"by {grouping}"] = apart(cpu_timed, ours, recipe, "score", bf16, grouping)
        found["RewardTrainer"] = theirs, _ = apart(cpu_timed, reward_trainer, recipe, bf16)
        for name, (seconds, tokens) in found.items():
            figures = f"{seconds:7.1f} s {tokens:9,} tokens {theirs / seconds:5.1f}x"
            print(f"  {dtype:<10}{name:<15}{figures}", flush=True)


async def compare_choosing(recipe, options):
    adapter = save_adapter(recipe.checkpoint_dir, load_base(recipe.model))
    model = LocalModel(recipe.model, {"verifier": adapter})
    steps = [
        (state, step.candidates)
        for run in real_runs()
        for state, step in zip(run.states(), run.steps, strict=True)
        if step.candidates
    ][: options.states]
    renderer, seconds, tokens = Renderer(load_prompt_format(recipe.prompt)), Counter(), Counter()
    model.engine._base.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: tokens.update({case: ids[0].numel()})
    )
    choices = {}
    # The first is not reported: it warms the allocator.
    cases = [("score", None), *((v, kept) for v in ("decision", "score") for kept in (False, True))]
    for case in cases:
        verifier = Verifier(model, renderer, case[0], recipe.verifier, "verifier")
        model.engine.trunks.clear()
        for state, candidates in steps:
            if not case[1]:
                model.engine.trunks.clear()
            started = time.process_time()
            choices.setdefault(case, []).append(
                (await verifier.choose(state, candidates, 0)).chosen
            )
            seconds[case] += time.process_time() - started
    print(f"{len(steps)} steps, in their runs' order")
    for case in cases[1:]:
        name = f"{case[0]}, {'state kept' if case[1] else 'cold'}"
        ratio = seconds["decision", False] / seconds[case]
        print(f"  {name:<22}{seconds[case]:7.1f} s {tokens[case]:9,} tokens {ratio:5.1f}x")
    print(
        f"  The scorer chose as it does cold: {choices['score', True] == choices['score', False]}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "choose"])
    parser.add_argument(
        "--states", type=int, help="By default 8 to train on, and all to choose in."
    )
    parser.add_argument("--shape", choices=SHAPES.keys() - {"9b"}, default="narrow")
    dtypes = ["bfloat16"] * has_fast_bfloat16() + ["float32"]
    parser.add_argument("--dtypes", nargs="+", choices=["bfloat16", "float32"], default=dtypes)
    options = parser.parse_args()
    os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "DS_ACCELERATOR": "cpu"}
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}
    print(machine())
    with TemporaryDirectory() as name:
        folder = Path(name)
        model = random_hybrid(folder / "model", real_runs(), options.shape)
        recipe = Recipe(model=model, data_dir=folder / "data", checkpoint_dir=folder / "adapters")
        if options.job == "train":
            options.states = options.states or 8
            compare_training(recipe, options)
        else:
            asyncio.run(compare_choosing(recipe, options))


if __name__ == "__main__":
    main()
