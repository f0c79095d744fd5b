"""Do ties, gaps or margins in the scorer's loss help it choose?

python -m benchmarks.score_loss DATA_DIR [--seeds 2]

DATA_DIR is a judged folder of the `local` recipe. Each loss trains for one epoch on a fifth of its
tasks, which leaves room to improve. It then chooses in states of the other tasks.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from midharness.core.ids import digest
from midharness.core.records import State
from midharness.recipe.loading import load_recipe
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance
from midharness.stages.export import export
from midharness.stages.pairs import paired_runs
from midharness.stages.splitting import read_split
from midharness.stages.train import train
from midharness.store.label_file import read_judgments
from midharness.verifier.api import Selector

STATES = 300
# With the close pairs there are 4.5 times as many rows, so larger batches keep the steps equal.
CLOSE_PAIRS = ["balance.min_gap=null", "train.trainer.per_device_train_batch_size=72"]
LOSSES = {
    "as in `local`": [],
    "wins weighed by their gap": ["train.score_loss.gap_power=1"],
    "a margin": ["train.score_loss.margin=2"],
    "close pairs too": CLOSE_PAIRS,
    "close pairs and ties": [*CLOSE_PAIRS, "train.score_loss.ties=1"],
}
SHORT = ["balance.analysis_share=0.8", "train.variants=[score]", "train.score.num_train_epochs=1"]


def contested(recipe: Recipe) -> Iterator[tuple[State, dict[str, int]]]:
    """Held-out states, with the teacher's score for each candidate."""
    split, labels = read_split(recipe.data.split), read_judgments(recipe.data.judgments)
    for paired in (paired for run in paired_runs(recipe.data) for paired in run):
        scores: dict[str, int] = {}
        for pair in paired.pairs:
            label = labels[pair.pair_id]
            scores.update(zip(paired.commands(pair), (label.score_a, label.score_b), strict=True))
        gap = max(scores.values()) - min(scores.values())
        if gap >= 2 and split[paired.state.task_id] == "analysis":
            yield paired.state, scores


def chooses_best(selector: Selector, state: State, scores: dict[str, int]) -> bool:
    history = [(step.command, step.observation or "") for step in state.history]
    chosen = selector.select(state.task, list(scores), history).chosen
    return list(scores.values())[chosen] == max(scores.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    for seed in range(options.seeds):
        with TemporaryDirectory() as folder:
            for name in "runs.jsonl", "pairs.jsonl", "judgments.jsonl":
                shutil.copy(options.data_dir / name, folder)
            own = [f"data_dir={folder}", f"checkpoint_dir={folder}/adapters", f"seed={seed}"]
            for name, loss in LOSSES.items():
                recipe = load_recipe("local", [*own, *SHORT, *loss, "verifier.variant=score"])
                for stage in balance, train, export:
                    stage(recipe)
                states = sorted(contested(recipe), key=lambda s: digest(s[0].state_id))[:STATES]
                with Selector(recipe) as selector:
                    right = fmean(chooses_best(selector, *state) for state in states)
                print(f"seed {seed}, {name:<26} {right:.1%} of {len(states)} states", flush=True)


if __name__ == "__main__":
    main()
