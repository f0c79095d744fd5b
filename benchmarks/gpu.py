"""Proves and times shared-prefix training, on random weights of Qwen3.5-9B's shapes.

PYTHONPATH=pipeline python -m benchmarks.gpu [--size 9b|tiny] [--seconds 20] [--profile]

It needs no network, and only torch, transformers and peft. Every side draws on the same 32 rows,
eight to a batch. Ours trains on all of them, and each other side until its time is up.
"""

import argparse
import copy
import gc
import logging
import math
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import peft
import torch
import transformers
from peft.helpers import disable_input_dtype_casting
from torch.nn.functional import cross_entropy

from midharness.prefix.device import on_device
from midharness.prefix.kernel_check import choose_kernels
from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import build_tree
from tests.support.models import qwen_config, random_model
from tests.support.shapes import NINE_B

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
# The paper's inputs have a median of 6,495 tokens, and a tenth pass 10,380 (B.2).
STATE_TOKENS = 5_800, 3_800, 9_700, 6_000
CANDIDATE_TOKENS = 50, 550
ANSWER_TOKENS = 2  # The decision variant's: a label, and the end of the turn.
# For each size: the model, and by how much the rows are shortened.
SIZES = {"9b": (NINE_B, 1), "tiny": ({"width": 32, "vocab": 300}, 50)}
TARGETS = {"the fastest plain training": 4, "the paper's recipe": 10}


def ring(rng, vocab, state_tokens, shortening):
    """A state's eight pairs. Each of its eight candidates is once A and once B."""
    state = rng.integers(vocab, size=state_tokens // shortening)
    sizes = rng.integers(*CANDIDATE_TOKENS, size=8) // shortening
    candidates = [rng.integers(vocab, size=size) for size in sizes]
    question, answers = (
        rng.integers(vocab, size=n) for n in (60 // shortening, (8, ANSWER_TOKENS))
    )
    return [
        np.concatenate([state, candidates[n - 1], candidates[n], question, answers[n]])
        for n in range(8)
    ]


def tree_states(kernels, body, rows):
    """The final states that predict the answers, as `train` computes them."""
    tree = build_tree([row[:-1] for row in rows])
    picks = np.concatenate([path[-ANSWER_TOKENS:] for path in tree.paths])
    return body(**TreeLayout(tree, picks, kernels=kernels).inputs(DEVICE)).last_hidden_state[0]


def padded_states(body, rows):
    """The same by transformers alone. Padding comes last, so it needs no mask, which is faster."""
    # As TRL pads, since cuDNN builds a graph for each length.
    width = math.ceil(max(map(len, rows)) / 128) * 128
    ids = on_device([np.pad(row, (0, width - len(row))) for row in rows], DEVICE)
    hidden = body(ids, use_cache=False).last_hidden_state
    picks = [
        n * width + len(row) - 1 - np.arange(ANSWER_TOKENS, 0, -1) for n, row in enumerate(rows)
    ]
    return hidden.flatten(0, 1)[on_device(np.concatenate(picks), DEVICE)]


@dataclass(frozen=True)
class Side:
    name: str
    rows_a_pass: int
    kernels: Kernels | None = None
    """None runs the model as transformers wrote it."""

    def model(self, config, dropout=0.05):
        """With the paper's adapter (B.3). Every side draws the same weights."""
        lora = peft.LoraConfig(
            r=64, lora_alpha=128, lora_dropout=dropout, target_modules="all-linear"
        )
        with DEVICE:
            base = random_model(copy.deepcopy(config))
            if self.kernels:
                share_prefixes(base)
            model = peft.get_peft_model(base, lora).get_base_model()
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # At zero, half of the gradients would be zero too.
                torch.nn.init.normal_(weight, std=0.002)
        return model.train()

    def backward(self, model, rows):
        states = partial(tree_states, self.kernels) if self.kernels else padded_states
        halves = model.dtype == torch.bfloat16
        with disable_input_dtype_casting(model) if halves else nullcontext():
            for start in range(0, len(rows), self.rows_a_pass):
                some = rows[start : start + self.rows_a_pass]
                labels = on_device(np.concatenate([row[-ANSWER_TOKENS:] for row in some]), DEVICE)
                with torch.autocast(DEVICE.type, torch.bfloat16, enabled=halves):
                    logits = model.lm_head(states(model.model, some))
                loss = cross_entropy(logits.float(), labels, reduction="sum")
                (loss / (len(rows) * ANSWER_TOKENS)).backward()


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def check_gradients(shape, shortening, kernels):
    """On four layers. Sharing may err about as much as transformers' own bfloat16 does."""
    config = qwen_config(**shape | {"num_hidden_layers": 4, "vocab": 300}, dtype="bfloat16")
    rows = ring(np.random.default_rng(1), 300, 700, shortening)

    def gradients(side, exact=False):
        model = side.model(config, dropout=0)
        if exact:
            model.float()
        if side.rows_a_pass > 1:
            recompute_activations(model)
        side.backward(model, rows)
        return torch.cat([weight.grad.flatten() for weight in trained(model)])

    exact = gradients(Side("separate passes", 1, Kernels()), exact=True)
    ours, theirs = (
        ((gradients(side) - exact).norm() / exact.norm()).item()
        for side in (Side("shared", 8, kernels), Side("transformers", 1))
    )
    print(
        f"Gradient error against separate passes in float32: {ours:.2%} shared, "
        f"and {theirs:.2%} for transformers' separate passes, both in bfloat16."
    )
    # The second figure also shows that the float32 passes are right.
    if not (ours < 2 * theirs and theirs < 0.1):
        sys.exit("The gradients differ by more than rounding explains. Nothing was timed.")


def recompute_activations(model):
    # Under its deprecated name, which older releases of transformers have too.
    with warnings.catch_warnings(action="ignore"):
        model.gradient_checkpointing_enable()


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def step_times(side, config, batches, allowance, recompute):
    """Seconds for each batch that there is time for, with its optimizer step."""
    model = side.model(config)
    if recompute:
        recompute_activations(model)
    optimizer = torch.optim.AdamW(trained(model), lr=1e-4, fused=True)

    def step(rows):
        started = clock()
        side.backward(model, rows)
        optimizer.step()
        optimizer.zero_grad()
        return clock() - started

    times, deadline = [], clock() + allowance
    for rows in batches:
        # A first run may compile, so it counts only where it took too long to repeat.
        first = step(rows)
        times.append(first if first > allowance > 0 else min(first, step(rows)))
        if clock() > deadline:
            break
    return times


def measure(side, config, batches, allowance, recomputing=(False, True)):
    """Prints and returns row tokens a second, for the first choice that fits in memory, or 0."""
    for recompute in recomputing:
        gc.collect()
        if ON_GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        try:
            times = step_times(side, config, batches, allowance, recompute)
        except torch.OutOfMemoryError:
            continue
        speed = sum(len(row) for rows in batches[: len(times)] for row in rows) / sum(times)
        memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}" if ON_GPU else "-"
        name = side.name + ", recomputing" * recompute
        print(f"{name:<56}{len(times):>8}{speed:>14,.0f}{memory:>10}")
        return speed
    print(f"{side.name:<56}   out of memory")
    return 0


def compare(config, batches, kernels, allowance):
    print(f"\n{'':<56}{'Batches':>8}{'Row tokens/s':>14}{'Peak GiB':>10}")
    ours = measure(Side("midharness", 8, kernels), config, batches, math.inf)
    if not ours:
        sys.exit("The model does not fit in this GPU's memory.")
    plain = max(
        measure(Side(f"plain, a row at a time{note}", 1, chosen), config, batches, allowance)
        for note, chosen in (("", None), (", on our kernels", kernels))
    )
    # The paper's batches mix the states, so their rows differ in length.
    rows = [row for one_of_each in zip(*batches, strict=True) for row in one_of_each]
    mixed = [rows[start : start + 8] for start in range(0, len(rows), 8)]
    for count in 8, 4, 2:
        side = Side(f"the paper's recipe, {count} padded rows a pass", count)
        if paper := measure(side, config, mixed, allowance, recomputing=[True]):
            break
    print()
    for (name, target), speed in zip(TARGETS.items(), (max(plain, paper), paper), strict=True):
        if speed:
            print(f"{ours / speed:.1f}x the speed of {name} (target: {target}x).")


def profile(config, rows, kernels):
    side = Side("midharness", 8, kernels)
    model = side.model(config)
    recompute_activations(model)
    side.backward(model, rows)
    with torch.profiler.profile() as profiler:
        side.backward(model, rows)
        clock()
    column = "self_device_time_total" if ON_GPU else "self_cpu_time_total"
    print(profiler.key_averages().table(sort_by=column, row_limit=30))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="9b" if ON_GPU else "tiny")
    parser.add_argument("--seconds", type=float, default=20, help="for each side; 0 is one batch")
    parser.add_argument("--profile", action="store_true", help="list our costliest kernels instead")
    options = parser.parse_args()
    started = time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    logging.getLogger("midharness").setLevel(logging.INFO)
    transformers.logging.set_verbosity_error()

    shape, shortening = SIZES[options.size]
    config = qwen_config(**shape, dtype="bfloat16")
    versions = (f"{lib.__name__} {lib.__version__}" for lib in (torch, transformers, peft))
    print(torch.cuda.get_device_name() if ON_GPU else "A CPU, not a GPU", *versions, sep=", ")
    kernels = choose_kernels(config, DEVICE) if ON_GPU else Kernels()
    if not kernels.fla:
        # Else transformers would use it, though it is wrong or refuses to run.
        sys.modules["fla"] = None
        print("Every side runs Gated DeltaNet in plain torch, which is slower than its kernels.")
    check_gradients(shape, shortening, kernels)

    rng = np.random.default_rng(0)
    batches = [ring(rng, config.vocab_size, size, shortening) for size in STATE_TOKENS]
    tokens = sum(len(row) for rows in batches for row in rows)
    computed = sum(len(build_tree(rows).tokens) for rows in batches)
    print(f"The rows have {tokens:,} tokens, and their trees {tokens / computed:.1f}x fewer.")
    if options.profile:
        profile(config, batches[0], kernels)
    else:
        compare(config, batches, kernels, options.seconds)
    print(f"Took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
