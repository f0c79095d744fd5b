"""Which bundled tasks are collected, and which are kept for evaluation."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Literal

from midharness.core.errors import RecipeError
from midharness.core.ids import digest, seeded
from midharness.environments.embedded.families import DEFAULT_FAMILIES, FAMILIES
from midharness.environments.embedded.tasks import FIRST_NUMBER, Task, load_task
from midharness.recipe.loading import suggestion
from midharness.recipe.specs import TaskSet

# After this many misses in a row, a family has no new task left.
_PATIENCE = 1_000

Purpose = Literal["collect", "evaluate"]


def families_in(tasks: TaskSet) -> list[str]:
    asked, unseen = tasks.families, tasks.unseen_families
    for key, names in ("collect.families", asked or ()), ("eval.unseen_families", unseen):
        for name in names:
            if name not in FAMILIES:
                raise RecipeError(f"{key}: there is no {name}. {suggestion(name, FAMILIES)}")
    if not (families := [name for name in asked or DEFAULT_FAMILIES if name not in unseen]):
        raise RecipeError("eval.unseen_families leaves no family to collect. Take some out of it.")
    return families


def draw_tasks(
    count: int,
    seed: object,
    families: Sequence[str],
    purpose: Purpose = "collect",
    avoid: Collection[str] = (),
) -> list[Task]:
    """Families take turns. No two tasks read the same, and none reads like one in `avoid`."""
    taken = set(avoid)

    def new_tasks(name: str) -> Iterator[Task]:
        rng, misses = seeded(seed, purpose, name), 0
        while (misses := misses + 1) < _PATIENCE:
            task = load_task(f"{name}-{rng.randrange(FIRST_NUMBER, 10 * FIRST_NUMBER)}")
            assert task
            text = task.instruction
            if _purpose(text) == purpose and text not in taken:
                taken.add(text)
                misses = 0
                yield task

    turns = chain.from_iterable(zip_longest(*map(new_tasks, families)))
    if len(drawn := list(islice(filter(None, turns), count))) < count:
        raise RecipeError(
            f"These families hold only {len(drawn)} new tasks to {purpose}, not {count}. "
            "Ask for fewer, or add families."
        )
    return drawn


def _purpose(instruction: str) -> Purpose:
    """By its wording, so that no seed and no round ever collects a task that another evaluates."""
    return "evaluate" if int(digest(instruction), 16) % 4 == 0 else "collect"
