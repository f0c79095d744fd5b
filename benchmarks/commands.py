"""Every command's time and peak memory, at a tenth of the paper's size and at its full size.

The generator, the teacher and the evaluated verifiers are loopback servers that answer at once.
`train` and `export` use a tiny random model with SmolLM2's tokenizer. So these are midharness's own
costs, without any real model's.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from benchmarks import stand_ins
from benchmarks.common import PROGRAM, machine, tiny_model
from benchmarks.servers import Servers, loopback_servers
from benchmarks.stopwatch import Cost, measure
from benchmarks.workload import PAPER_RUNS, RUNS_A_TASK, write_job, write_rows, write_scored
from midharness.recipe.loading import load_recipe
from midharness.recipe.recipe import Recipe
from midharness.store.folders import DataFolder

SIZES = {"tenth": PAPER_RUNS // 10, "full": PAPER_RUNS}
MOST_GROWTH = 12
DATA_STAGE = {"seconds": 60, "megabytes": 2_000}
RENDERING = {"seconds": 15, "megabytes": 2_000}
FIRST_STEP = {"seconds": 180}
# Training on one row, loading and saving included, bounds the time to the first step.
ONE_ROW = {"max_steps": 1, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 1}
BUNDLED = "{recipe} --set=data_dir={folder}/bundled --set=collect.tasks={tasks}"
SCORER = "{recipe} --set=train.variants=[score]"
GIVEN = SCORER + " --set=data_dir={folder}/given --set=teacher.kind=given"


@dataclass(frozen=True)
class Case:
    name: str
    arguments: str
    seconds: float | None = None
    megabytes: float | None = None
    again: bool = True
    """Also time a second run, which finds its work done."""
    stand_in: Callable[[Recipe], None] | None = None
    """Writes what later cases need of this one, when it is left out."""


# In order, since each needs what those before it wrote.
CASES = [
    Case("--help", "--help", seconds=0.3, again=False),
    Case("init", "init {folder}/new.yaml --model your/model", again=False),
    Case("collect", f"collect {BUNDLED}"),
    Case("pairs, bundled tasks", f"pairs {BUNDLED}"),
    Case("branch", f"branch {BUNDLED} --set=gold.rollouts=2"),
    Case("import", "import {recipe} {job}", **DATA_STAGE),
    Case(
        "import, rows",
        "import {recipe} {folder}/rows.jsonl --set=data_dir={folder}/rows",
        **DATA_STAGE,
    ),
    Case("import, scored", f"import {GIVEN} {{folder}}/scored.jsonl"),
    Case("pairs, given", f"pairs {GIVEN}"),
    Case("judge, given", f"judge {GIVEN}"),
    Case("balance, given", f"balance {GIVEN}"),
    Case("resample", "resample {recipe}", stand_in=stand_ins.resample),
    Case("pairs", "pairs {recipe}", **DATA_STAGE),
    Case("judge --dry-run", "judge {recipe} --dry-run", again=False, **RENDERING),
    Case(
        "listwise --dry-run",
        f"judge {SCORER} --dry-run --set=teacher.mode=listwise",
        again=False,
        **RENDERING,
    ),
    Case("judge", "judge {recipe}", stand_in=stand_ins.judge),
    Case("balance", "balance {recipe}", **RENDERING),
    Case(
        "train --dry-run",
        "train {recipe} --dry-run --set=train.trainer.per_device_train_batch_size=8",
        again=False,
    ),
    Case("train reasoning", "train {recipe} --set=train.variants=[reasoning]", **FIRST_STEP),
    Case("train decision", "train {recipe} --set=train.variants=[decision]", **FIRST_STEP),
    # Few rows are surely this short by their bytes alone, so most need their tokens counted.
    Case(
        "train, max_length 8192",
        "train {recipe} --set=train.variants=[reasoning] --set=train.trainer.max_length=8192"
        " --set=checkpoint_dir={folder}/limited",
        again=False,
        **FIRST_STEP,
    ),
    Case("export", "export {recipe}"),
    Case("eval offline", "eval offline {recipe}", stand_in=stand_ins.evaluate_offline),
    Case("eval review", "eval review {recipe}"),
    Case("eval online", "eval online {recipe}"),
    Case("eval score", "eval score {job} --against {job}", again=False),
    Case("report", "report {recipe}", **DATA_STAGE),
    Case("run, all current", "run {recipe}", again=False),
    Case("status", "status {recipe}", again=False),
]


def prepare(folder: Path, runs: int, seed: int, model: str, servers: Servers) -> dict[str, object]:
    """Returns the values that the cases' arguments name."""
    write_job(folder / "job", runs, seed)
    write_rows(folder / "rows.jsonl", runs, seed)
    write_scored(folder / "scored.jsonl", runs, seed)
    recipe = {
        "model": model,
        "data_dir": str(folder / "data"),
        "checkpoint_dir": str(folder / "checkpoints"),
        "generator": {"base_url": servers.model_url, "api_key_env": "NO_KEY"},
        "teacher": {"base_url": servers.teacher_url, "api_key_env": "NO_KEY", "budget_usd": 1e6},
        "verifier": {"check": False},
        "train": {"trainer": ONE_ROW},
        "eval": {"tasks": round(98 * runs / PAPER_RUNS)},
    }
    (path := folder / "recipe.yaml").write_text(json.dumps(recipe))
    return {"folder": folder, "recipe": path, "job": folder / "job", "tasks": runs // RUNS_A_TASK}


def time_cases(values: dict[str, object], targets_only: bool) -> dict[Case, Cost]:
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'again: wall s':>15}{'CPU s':>8}")
    costs = {}
    for case in CASES:
        if targets_only and not case.seconds:
            if case.stand_in:
                case.stand_in(load_recipe(values["recipe"]))
            continue
        command = [PROGRAM, *(word.format(**values) for word in case.arguments.split())]
        costs[case] = cost = measure(command)
        row = f"{case.name:24}{cost.wall:8.2f}{cost.cpu:8.2f}{cost.megabytes:9,.0f}"
        if case.again:
            second = measure(command)
            row += f"{second.wall:15.2f}{second.cpu:8.2f}"
        print(row, flush=True)
    return costs


def describe_corpus(data: DataFolder, model: str) -> str:
    from tokenizers import Tokenizer

    corpus = pq.ParquetFile(data.corpus("reasoning", "train"))
    stride = corpus.metadata.num_rows // 500
    prompts = [
        "".join(message["content"] for message in prompt)
        for batch in corpus.iter_batches(stride, columns=["prompt"])
        for prompt in batch["prompt"][:1].to_pylist()
    ]
    encodings = Tokenizer.from_file(f"{model}/tokenizer.json").encode_batch_fast(prompts)
    median, p90 = np.percentile([len(encoding) for encoding in encodings], [50, 90])
    return (
        f"{data.pairs.read_bytes().count(b'pair_id'):,} pairs and {corpus.metadata.num_rows:,} "
        f"training rows. Tokens in {len(prompts)} prompts: median {median:,.0f}, p90 {p90:,.0f}."
    )


def targets(costs: dict[str, dict[Case, Cost]], clock: str) -> Iterator[tuple[str, float, float]]:
    """What is bounded, its measure, and the bound."""
    for case, cost in costs.get("full", {}).items():
        seconds = getattr(cost, clock)
        if case.seconds:
            yield f"{case.name}: {clock} seconds", seconds, case.seconds
        if case.megabytes:
            yield f"{case.name}: peak MB", cost.megabytes, case.megabytes
        if "tenth" in costs:
            growth = seconds / getattr(costs["tenth"][case], clock)
            yield f"{case.name}: full over tenth", growth, MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--targets-only", action="store_true", help="skip the commands that have no time limit"
    )
    parser.add_argument(
        "--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="NEW_FOLDER", help="leave the files here")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, and finished work would not be timed again.")

    print(__doc__, machine(), sep="\n")
    costs = {}
    with TemporaryDirectory() as scratch, loopback_servers() as servers:
        root = (options.keep or Path(scratch)).absolute()
        model = tiny_model(root / "model")
        for size in options.sizes:
            print(f"\n{size}: {SIZES[size]} runs")
            values = prepare(root / size, SIZES[size], options.seed, model, servers)
            costs[size] = time_cases(values, options.targets_only)
            print(describe_corpus(DataFolder(root / size / "data"), model))
    print(f"\n{machine()}")
    results = list(targets(costs, options.clock))
    for name, value, bound in results:
        print(f"{name:42}{value:9,.2f} of {bound:<7,g}{'met' if value <= bound else 'MISSED'}")
    sys.exit(any(value > bound for _, value, bound in results))


if __name__ == "__main__":
    main()
