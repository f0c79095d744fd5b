"""What the benchmarks share: runs, their prompts, and random models."""

import os
import platform
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.workload import deep_runs
from midharness.core.records import Run
from midharness.judging.prompts import Renderer
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.stages.pairs import paired_runs
from midharness.store.files import read_jsonl
from tests.support.shapes import NINE_B

PROGRAM = Path(sys.executable).parent / "midharness"
RUNS_VARIABLE = "BENCHMARK_RUNS"
SHAPES = {
    # The head is 0.15 of the body, as at 9B. Attention weighs far more than it does there.
    "small": {"width": 256, "vocab": 2048},
    # Attention is also cut, to about its share at 9B on these rows.
    "narrow": {"width": 256, "vocab": 2048, "num_attention_heads": 1, "head_dim": 16},
    "9b": NINE_B,
}


@cache
def real_runs() -> list[Run]:
    """Those of the file that the variable names, or else stand-ins. It says which."""
    path = os.environ.get(RUNS_VARIABLE)
    if path and not Path(path).is_file():
        sys.exit(f"{RUNS_VARIABLE} names {path}, which is no file. Correct it, or unset it.")
    runs = list(read_jsonl(Path(path), Run)) if path else deep_runs(seed=0)
    origin = f"runs from {path}" if path else f"made-up runs ({RUNS_VARIABLE} can name a file)"
    print(f"Input: {len(runs)} {origin}, {sum(len(run.steps) for run in runs)} states.", flush=True)
    return runs


def plain_messages(recipe: Recipe) -> Iterator[list[dict[str, str]]]:
    """Each pair's prompt, as a client that knows nothing of caching would send it."""
    renderer = Renderer(load_prompt_format(recipe.prompt))
    for run in paired_runs(recipe.data):
        for state in run:
            context = renderer.context(state.state)
            for pair in state.pairs:
                yield renderer.prompt(context, *state.commands(pair), "reasoning").messages()


def machine() -> str:
    return (
        f"{os.cpu_count()} cores, OMP_NUM_THREADS={os.environ.get('OMP_NUM_THREADS', 'unset')}, "
        f"Python {platform.python_version()}, "
        f"load average {os.getloadavg()[0]:.1f}"
    )


def random_hybrid(folder: Path, runs: list[Run], shape: str) -> str:
    """A random Qwen3.5, with a tokenizer trained on these runs."""
    from tests.support.models import qwen_config, save_model

    texts = [f"{step.command}\n{step.observation}" for run in runs for step in run.steps]
    return save_model(folder, qwen_config(**SHAPES[shape]), texts)


def tiny_model(folder: Path) -> str:
    """A random Qwen3.5 of width 32, with SmolLM2's real tokenizer and chat template."""
    import transformers

    from tests.support.models import SMOL, qwen_config, random_model

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.save_pretrained(folder)
    config = qwen_config(vocab=len(tokenizer), num_attention_heads=1)
    random_model(config).save_pretrained(folder)
    return str(folder)
