"""Train a scorer on runs with `scores`, and see how often it picks a best candidate on other tasks.

python -m benchmarks.given_scores RUNS.jsonl FOLDER [--epochs 3]
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.common import PROGRAM
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.recipe.loading import load_recipe
from midharness.store.files import read_jsonl, write_jsonl
from midharness.verifier.api import Selector


def write_recipe(folder: Path, epochs: int) -> Path:
    """The `local` recipe's model, prompts, adapter and optimizer."""
    local = load_recipe("local")
    recipe = {
        "model": local.model,
        "data_dir": str(folder / "data"),
        "checkpoint_dir": str(folder / "checkpoints"),
        "prompt": local.prompt.model_dump(),
        "teacher": {"kind": "given"},
        "balance": local.balance.model_dump(),
        "train": {
            "variants": ["score"],
            "lora": local.train.lora.model_dump(),
            "trainer": local.train.trainer,
            "score": {"num_train_epochs": epochs},
        },
        "verifier": {"variant": "score"},
    }
    path = folder / "recipe.yaml"
    path.write_text(json.dumps(recipe, indent=2), encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--unseen-share", type=float, default=1 / 3)
    options = parser.parse_args()
    runs = list(read_jsonl(options.runs, Run))
    tasks = sorted({run.task_id for run in runs}, key=digest)
    unseen = set(tasks[: round(options.unseen_share * len(tasks))])
    options.folder.mkdir(parents=True, exist_ok=True)
    seen, recipe = options.folder / "seen.jsonl", write_recipe(options.folder, options.epochs)
    write_jsonl(seen, (run for run in runs if run.task_id not in unseen))
    subprocess.run([PROGRAM, "import", recipe, seen], check=True)
    subprocess.run([PROGRAM, "run", recipe], check=True)

    right, chance = [], []
    with Selector(recipe) as selector:
        for run in (run for run in runs if run.task_id in unseen):
            for state, step in zip(run.states(), run.steps, strict=True):
                history = [(past.command, past.observation or "") for past in state.history]
                is_best = [score == max(filter(None, step.scores)) for score in step.scores]
                right.append(is_best[selector.select(run.task, step.candidates, history).chosen])
                chance.append(fmean(is_best))
    print(
        f"A best candidate in {sum(right)} of {len(right)} unseen states: {fmean(right):.1%} "
        f"(standard error {stdev(right) / len(right) ** 0.5:.1%}). Chance: {fmean(chance):.1%}."
    )


if __name__ == "__main__":
    main()
