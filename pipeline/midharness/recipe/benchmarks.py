"""The paper's benchmarks (B.1, section 6), as choices of Harbor's tasks."""

from dataclasses import dataclass
from typing import Any, Literal

BenchmarkName = Literal[
    "terminalbench-lite", "terminal-bench-2.1", "swe-bench-verified-mini", "featurebench-mini"
]


@dataclass(frozen=True)
class Benchmark:
    dataset: str
    tasks: int
    exclude: tuple[str, ...] = ()
    task_names: tuple[str, ...] = ()
    """If it is only these tasks of the dataset."""
    history_chars: int | None = None
    """The paper's limit on what the verifier sees, where it states one."""

    def choice(self, own: dict[str, Any], most: int) -> tuple[dict[str, Any], int]:
        """The `harbor` keys, given the user's `own`, and how many tasks they choose."""
        dropped = set(own.get("exclude", ())).difference(self.exclude)
        keys = {**own, "dataset": self.dataset, "exclude": sorted({*self.exclude, *dropped})}
        if self.task_names and not own.get("task_names"):
            keys["task_names"] = [name for name in self.task_names if name not in dropped][:most]
        return keys, min(most, self.tasks - len(dropped))


_DJANGO = (
    *(9296, 11790, 11815, 11848, 11880, 11885, 11951, 11964, 11999, 12039, 12050, 12143, 12155),
    *(12193, 12209, 12262, 12273, 12276, 12304, 12308, 12325, 12406, 12708, 12713, 12774),
)
_SPHINX = (
    *(7590, 7748, 7757, 7985, 8035, 8056, 8265, 8269, 8475, 8548, 8551, 8638, 8721),
    *(9229, 9230, 9281, 9320, 9367, 9461, 9698, 10323, 10435, 10466, 10673, 11510),
)

BENCHMARKS: dict[BenchmarkName, Benchmark] = {
    "terminalbench-lite": Benchmark(
        "openthoughts-tblite@2.0",
        98,
        exclude=("network-log-normalization", "okhttp-trailers-crash"),
    ),
    "terminal-bench-2.1": Benchmark("terminal-bench/terminal-bench-2-1", 89, history_chars=8_000),
    "swe-bench-verified-mini": Benchmark(
        "swebench-verified@1.0",
        50,
        task_names=(
            *(f"django__django-{number}" for number in _DJANGO),
            *(f"sphinx-doc__sphinx-{number}" for number in _SPHINX),
        ),
    ),
    # Inferred: the seven of its thirty tasks that need a GPU are from these owners' projects.
    "featurebench-mini": Benchmark(
        "featurebench-lite@1.0", 23, exclude=("huggingface__*", "linkedin__liger-kernel.*")
    ),
}
