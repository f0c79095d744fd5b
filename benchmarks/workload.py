"""Made-up agent runs in real formats, sized like the paper's. No text occurs twice."""

import json
import math
import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from midharness.core.ids import seeded
from midharness.core.records import Run, Step
from midharness.store.files import write_jsonl
from tests.support.trajectories import atif_file, atif_turn, calls, result, trial, user

PAPER_RUNS, RUNS_A_TASK = 732, 3
# 22.2 on average, which with rings of 8 makes the paper's 130,000 pairs.
STEPS = (8, 41, 15, 27, 20)
# Of the twelve real runs behind the published figures.
DEEP_STEPS = (8, 10, 15, 19, 19, 21, 23, 24, 26, 27, 33, 41)


@cache
def _lines() -> list[str]:
    """Real code, from Python's own library, among listings and logs."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = sorted({line for path in sources for line in path.read_text("utf-8").splitlines()})
    rng = seeded("lines")
    names = [path.stem for path in sources]

    def logged() -> str:
        path, number = "/".join(rng.choices(names, k=3)), rng.randrange(10**5)
        return rng.choice(
            [
                f"-rw-r--r-- 1 root root {number} Mar {number % 28 + 1} /app/{path}.py",
                f"[{number / 1000:.3f}] INFO {path}: finished request {rng.getrandbits(48):x}",
                f"tests/{path}.py::test_{rng.choice(names)} PASSED [{number % 100}%]",
            ]
        )

    return code + [logged() for _ in range(len(code) // 3)]


def text(rng: random.Random, median_chars: int, spread: float, most_chars: int) -> str:
    """Of log-normal length. It starts with a number of its own."""
    size = min(round(rng.lognormvariate(math.log(median_chars), spread)), most_chars)
    lines = rng.choices(_lines(), k=size // 30 + 1)
    return f"{rng.getrandbits(40):x} " + "\n".join(lines)[:size].strip()


def task(rng: random.Random) -> str:
    return text(rng, 2_000, 0.4, 8_000)


def command(rng: random.Random) -> str:
    """As in real TMAX-9B runs: most are a line or two, and a few write a whole file."""
    return "echo " + text(rng, 270, 1.7, 36_000)


def output(rng: random.Random) -> str:
    """Longer than in those runs, so that prompts reach the paper's size."""
    return text(rng, 500, 1.1, 10_000)


def winner(rng: random.Random) -> str:
    """In the paper's shares (B.3)."""
    return rng.choices(["A", "B", "TIE"], [48, 48, 4])[0]


def reasoning(rng: random.Random) -> str:
    """A teacher's, of the length that the paper allows."""
    return " ".join(text(rng, 4_000, 0, 4_000).split()[: rng.randint(45, 160)])


def deep_runs(seed: int) -> list[Run]:
    """With those twelve runs' sizes of tasks, commands, outputs and 8 distinct candidates."""
    rng = seeded(seed, "deep")

    def step() -> Step:
        executed = "echo " + text(rng, 165, 1.9, 12_000)
        candidates = executed, *(command(rng) for _ in range(7))
        return Step(
            command=executed, observation=text(rng, 200, 1.6, 10_000), candidates=candidates
        )

    return [
        Run(
            run_id=f"run-{number}",
            task_id=f"task-{number}",
            task=text(rng, 1_000, 0.6, 2_400),
            steps=tuple(step() for _ in range(length)),
        )
        for number, length in enumerate(DEEP_STEPS)
    ]


def write_job(folder: Path, runs: int, seed: int) -> None:
    """A Harbor job: Vanillux2's trials, with every fourth task's in ATIF."""
    for number, rng, statement, turns in _runs(runs, seed):
        task_number = number // RUNS_A_TASK
        trajectory = (_vanillux if task_number % 4 else _atif)(statement, turns)
        trial(folder / f"task-{task_number}__{number}", trajectory, reward=rng.randint(0, 1))


def write_rows(path: Path, runs: int, seed: int) -> None:
    """The same runs, as the rows of a data set."""
    with path.open("w", encoding="utf-8") as rows:
        for number, _, statement, turns in _runs(runs, seed):
            row = {"task_id": f"task-{number // RUNS_A_TASK}", "id": f"run-{number}"}
            print(json.dumps(row | {"messages": _vanillux(statement, turns)}), file=rows)


def write_scored(path: Path, runs: int, seed: int) -> None:
    """The same runs in the plain format, with 8 scored candidates a step."""

    def run(
        number: int, rng: random.Random, statement: str, turns: list[tuple[str, str, str]]
    ) -> Run:
        steps = (
            Step(
                command=typed,
                observation=shown,
                candidates=(typed, *(command(rng) for _ in range(7))),
                scores=tuple(rng.choices(range(1, 11), k=8)),
            )
            for _, typed, shown in turns
        )
        task_id = f"task-{number // RUNS_A_TASK}"
        return Run(run_id=f"run-{number}", task_id=task_id, task=statement, steps=tuple(steps))

    write_jsonl(path, (run(*made) for made in _runs(runs, seed)))


def _runs(
    runs: int, seed: int
) -> Iterator[tuple[int, random.Random, str, list[tuple[str, str, str]]]]:
    for number in range(runs):
        rng = seeded(seed, "run", number)
        turns = [
            (text(rng, 600, 1, 10_000), command(rng), output(rng))
            for _ in range(STEPS[number % len(STEPS)])
        ]
        yield number, rng, task(seeded(seed, "task", number // RUNS_A_TASK)), turns


def _vanillux(statement: str, turns: list[tuple[str, str, str]]) -> object:
    prompt = f"Please solve this task:\n\n{statement}\n\nYou can execute bash commands."
    messages = [{"role": "system", "content": "Use bash."}, user(prompt)]
    for turn, (thought, typed, shown) in enumerate(turns):
        messages += [calls(typed, turn=turn) | {"reasoning_content": thought}, result(shown, turn)]
    return messages


def _atif(statement: str, turns: list[tuple[str, str, str]]) -> object:
    steps = [
        atif_turn(
            [{"function_name": "bash", "arguments": {"command": typed}}],
            shown,
            reasoning_content=thought,
        )
        for thought, typed, shown in turns
    ]
    return atif_file("any", statement, steps)
