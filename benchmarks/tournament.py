"""An in-process tournament of 8 candidates, beside the same comparisons as separate calls.

python -m benchmarks.tournament [--states 8] [--reasoning] [--shape small|narrow|9b] [--model NAME]

Separate calls go through transformers' own forward pass and cache, one comparison at a time.
"""

import argparse
import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import SHAPES, machine, random_hybrid, real_runs
from midharness.judging.prompts import Renderer
from midharness.llm.engine import Engine
from midharness.llm.local import LocalModel
from midharness.llm.weights import load_base
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format
from midharness.recipe.verifier_settings import VerifierSettings as Settings
from midharness.verifier.choosing import Verifier
from tests.support.models import save_adapter

# A random model never stops by itself. The paper's reasoning is 45 to 160 words.
REASONING_TOKENS = 150


async def timed(work):
    started = time.perf_counter()
    return await work, time.perf_counter() - started


async def replay(verifier, state, candidates, selection):
    """The tournament's comparisons, stage by stage. Invalid reasoning would end a real one."""
    for stage in dict.fromkeys(call.stage for call in selection.calls):
        shown = [call.shown for call in selection.calls if call.stage == stage]
        await verifier.compare(state, [(candidates[a], candidates[b]) for a, b in shown])


async def compare(model, adapters, states, with_reasoning):
    shared, separate = LocalModel(model, adapters), LocalModel(model, adapters)
    shared.engine, separate.engine = Engine(model, adapters), Engine(model, adapters, share=False)
    renderer = Renderer(load_prompt_format(Prompting()))
    settings = Settings(max_tokens=REASONING_TOKENS)
    # Untimed: the first use of fresh memory is slow, and both sides then draw on what this freed.
    heaviest = max(states, key=lambda state: sum(map(len, state[1])))
    await Verifier(shared, renderer, "decision", settings).choose(*heaviest, seed=0)
    seconds, calls, gap = {"decision": [0, 0], "reasoning": [0, 0]}, 0, 0
    for state, candidates in states:
        selections = []
        for side, engine in enumerate([shared, separate]):
            engine.engine.trunks.clear()  # Each state is timed cold.
            verifier = Verifier(engine, renderer, "decision", settings, "verifier")
            selection, spent = await timed(verifier.choose(state, candidates, seed=0))
            selections.append(selection)
            seconds["decision"][side] += spent
        for side, engine in enumerate([shared, separate] if with_reasoning else []):
            engine.engine.trunks.clear()
            verifier = Verifier(engine, renderer, "reasoning", settings, "verifier")
            seconds["reasoning"][side] += (
                await timed(replay(verifier, state, candidates, selections[0]))
            )[1]
        fast, plain = (selection.outcomes for selection in selections)
        calls += len(fast)
        gap = max(gap, *(abs(fast[m].share_a - plain[m].share_a) for m in fast.keys() & plain))
    print(f"{len(states)} states, {calls} comparisons; probabilities differ by at most {gap:.1e}")
    for variant, (ours, theirs) in seconds.items():
        if ours:
            print(
                f"  {variant:<10}{ours:7.1f} s against {theirs:7.1f} s: {theirs / ours:.1f}x faster"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=8)
    parser.add_argument("--reasoning", action="store_true", help="Time that variant too.")
    parser.add_argument("--shape", choices=SHAPES, default="small")
    parser.add_argument("--model", help="By default, a random Qwen3.5 hybrid of four layers.")
    options = parser.parse_args()
    runs = real_runs()
    states = [
        (s, step.candidates) for r in runs for s, step in zip(r.states(), r.steps, strict=True)
    ]
    spaced = [
        states[len(states) * (2 * n + 1) // (2 * options.states)] for n in range(options.states)
    ]
    print(machine())
    with TemporaryDirectory() as name:
        model = options.model or random_hybrid(Path(name) / "model", runs, options.shape)
        adapter = save_adapter(Path(name) / "adapter", load_base(model))
        asyncio.run(compare(model, {"verifier": adapter}, spaced, options.reasoning))


if __name__ == "__main__":
    main()
