"""Does batching by state or by task cost held-out quality?

python -m benchmarks.grouping [RECIPE] [--seeds 3] [--set KEY=VALUE ...]

Trains the decision variant once for each grouping and seed, on the recipe's finished corpus, and
scores it on the analysis split. Only the batches' order and LoRA's first weights follow the seed.
"""

import argparse
from statistics import fmean
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from midharness.llm.engine import Engine
from midharness.llm.model import verifier_request
from midharness.recipe.loading import load_recipe
from midharness.stages.train import train


def held_out_accuracy(recipe):
    rows = pq.read_table(recipe.corpus_source.corpus("decision", "analysis")).to_pylist()
    engine = Engine(recipe.model, {"verifier": recipe.checkpoints.adapter("decision")})
    found = engine.label_logits([verifier_request(r["prompt"], adapter="verifier") for r in rows])
    return fmean((f.a > f.b) == (r["winner"] == "A") for f, r in zip(found, rows, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="quickstart")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for seed in range(options.seeds):
        for grouping in "shuffled", "state", "task":
            with TemporaryDirectory() as folder:
                chosen = f"train.grouping={grouping}", f"seed={seed}", f"checkpoint_dir={folder}"
                recipe = load_recipe(
                    options.recipe, [*options.set, *chosen, "train.variants=[decision]"]
                )
                counts = train(recipe)[0].counts
                print(
                    f"seed {seed}, {grouping:<9} {held_out_accuracy(recipe):.1%} held out, "
                    f"{counts['row_tokens'] / counts['computed_tokens']:.2f}x fewer tokens",
                    flush=True,
                )


if __name__ == "__main__":
    main()
