"""Kill `midharness judge` at random moments, and compare its corpus with an unbroken run's.

python -m benchmarks.teacher_kills [--kills 50] [--api responses]
"""

import argparse
import random
import sys
from tempfile import TemporaryDirectory

from benchmarks.common import machine, real_runs
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance
from midharness.stages.judge import judge
from midharness.store.files import file_hash
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import kill_judge, paired, recipe_for


def corpus(recipe: Recipe) -> list[str | None]:
    balance(recipe)
    files = [recipe.data.judgments, *sorted(recipe.data.corpus_dir.glob("*/*.parquet"))]
    return [file_hash(path) for path in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--api", default="responses", choices=["responses", "chat", "batch"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    runs, rng = real_runs(), random.Random(options.seed)
    teacher = {"api": options.api, "batch": {"max_requests": 50, "poll_seconds": 0.05}}
    print(machine())
    with TemporaryDirectory() as folder, TeacherServer(keep_requests=False) as server:
        unbroken = paired(recipe_for(folder, server.url, **teacher), runs)
        judge(unbroken)
        expected, pairs = corpus(unbroken), server.calls

    left = options.kills
    while left:
        with TemporaryDirectory() as folder, TeacherServer(keep_requests=False) as server:
            server.latency = 0 if options.api == "batch" else 0.05
            recipe, kills = paired(recipe_for(folder, server.url, **teacher), runs), 0
            while kills < left:
                # Most kills land among calls. The rest may land in start-up, or in the last writes.
                among_calls = rng.random() < 0.8
                calls = rng.randint(1, 2 * pairs // options.kills + 1) if among_calls else 0
                seconds = rng.uniform(0, 0.05 if among_calls else 2)
                if not kill_judge(recipe, server, after_calls=calls, after_seconds=seconds):
                    break
                kills += 1
            counts, same = judge(recipe).counts, corpus(recipe) == expected
        left -= kills
        print(
            f"{kills} kills: the corpus is {'identical' if same else 'DIFFERENT'}. "
            f"{server.calls - pairs} of {server.calls:,} calls were repeats. Billed "
            f"${server.bill:.2f}; recorded ${counts['spent_usd']:.2f}, of which "
            f"${counts['assumed_usd']:.2f} assumed."
        )
        if not same or (counts["spent_usd"] or 0) < server.bill - 1e-6:
            sys.exit("A kill changed the corpus, or hid some spending.")


if __name__ == "__main__":
    main()
