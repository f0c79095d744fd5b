"""Kill each stage at random moments, fill its disk, and compare the next run with an unbroken one.

python -m benchmarks.faults [--trials 8] [--seed 0] [--disk FOLDER] [--listwise] [STAGE...]

FOLDER is a small file system that may be filled, such as `mount -t tmpfs -o size=32m`. Without
one, a limit on the size of files stands in for a full disk.
"""

import argparse
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import machine
from tests.support import faults
from tests.support.faults import STAGES, Ending, Fault, command

MAX_DISK_BYTES = 256 * 2**20


def size(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def broken_run(
    kind: str, work: Path, stage: str, clean: Ending, grown: int, disk: Path | None, seed: str
) -> Ending:
    rng, arguments = random.Random(seed), STAGES[stage]
    if kind == "kill at a file change":
        return command(work, arguments, Fault(kill_at_change=rng.randint(1, clean.changes)))
    if kind == "kill at a time":
        seconds = rng.uniform(0.001, clean.cpu_seconds)
        return command(work, arguments, Fault(kill_after_cpu_seconds=seconds))
    if disk is None:
        return command(work, arguments, Fault(file_bytes=rng.randrange(grown)))
    # Judging sets room aside, and training has checkpoints, besides what either leaves behind.
    passing = {"judge": 2**18, "train": 2**18}.get(stage, 0)
    with faults.nearly_full(disk, rng.randrange(grown + passing)):
        return command(work, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(STAGES))
    parser.add_argument("--trials", type=int, default=8, help="For each stage and kind of fault.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--disk", type=Path)
    parser.add_argument("--listwise", action="store_true", help="That teacher, and the scorer.")
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > MAX_DISK_BYTES:
        parser.error("--disk will be filled, so give a file system of its own, of 256 MB at most.")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print(machine())
    failures = 0
    with (
        TemporaryDirectory() as kept,
        TemporaryDirectory(dir=options.disk) as place,
        faults.servers() as (teacher, models),
    ):
        work, model = Path(place) / "work", faults.small_model(Path(kept) / "model")
        mode, variant = ("listwise", "score") if options.listwise else ("pairwise", "reasoning")
        faults.set_up(work, model, teacher, models, (variant, "decision"), mode)
        for stage, arguments in STAGES.items():
            before, calls = shutil.copytree(work, Path(kept) / f"before {stage}"), teacher.calls
            if (clean := command(work, arguments)).code:
                sys.exit(clean.output)
            after, calls = (
                shutil.copytree(work, Path(kept) / f"after {stage}"),
                teacher.calls - calls,
            )
            kinds = "kill at a file change", "kill at a time", "full disk"
            for kind in kinds if stage in options.stages else ():
                tally: Counter[str] = Counter()
                for trial in range(options.trials):
                    faults.restore(before, work)
                    seed, bought = f"{options.seed} {stage} {kind} {trial}", teacher.calls
                    grown = max(size(after) - size(before), 4096)
                    broken = broken_run(kind, work, stage, clean, grown, options.disk, seed)
                    again = command(work, arguments)
                    differing = faults.results(work).items() ^ faults.results(after).items()
                    clear = kind != "full disk" or faults.is_clear(broken)
                    tally["struck"] += broken.code != 0
                    tally["same result"] += not (again.code or differing)
                    tally["calls bought again"] += teacher.calls - bought - calls
                    if again.code or differing or not clear:
                        failures += 1
                        print(f"FAILED: {seed}", broken.output, again.output, differing, sep="\n")
                figures = ", ".join(f"{name} {count}" for name, count in tally.items())
                print(f"{stage:<13}{kind:<23}of {options.trials}: {figures}", flush=True)
            faults.restore(after, work)
    sys.exit(f"{failures} trials failed." if failures else 0)


if __name__ == "__main__":
    main()
