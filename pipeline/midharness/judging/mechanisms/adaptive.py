"""Adaptive verification (ours): samples and comparisons are spent where the choice is open."""

import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from midharness.judging.inquiry import Inquiry
from midharness.judging.mechanisms.tournament import (
    UNJUDGED,
    Compare,
    Match,
    Outcome,
    Selection,
    first_runnable,
    pooled_outcomes,
)
from midharness.judging.pairing import distinct_valid

Sampled = TypeVar("Sampled")

MOST_ROUNDS = 6


async def sample_lazily(
    draw: Callable[[int, int], Awaitable[Sequence[Sampled]]],
    command: Callable[[Sampled], str | None],
    n: int,
    first: int,
) -> list[Sampled]:
    """The `first` of `n` samples, and the rest unless those all hold the same valid command.

    `draw(start, count)` gives `count` samples, numbered from `start`.
    """
    samples = list(await draw(0, min(first, n)))
    commands = set(map(command, samples))
    if first < n and (len(commands) > 1 or None in commands):
        samples += await draw(first, n - first)
    return samples


async def choose(inquiry: Inquiry) -> Selection:
    compare = partial(pooled_outcomes, inquiry, "adaptive")
    return await select(inquiry.candidates, compare, inquiry.rng)


async def select(
    candidates: Sequence[str | None], compare: Compare, rng: random.Random
) -> Selection:
    """Each call of `compare` is one round. No pair is asked about twice, in either order."""
    # Every command loads the table of mechanisms, and few need NumPy.
    from midharness.judging.mechanisms.belief import Belief

    kept = distinct_valid(candidates)
    if len(kept) < 2:
        return first_runnable(candidates)

    # The shuffle settles every tie: who meets whom, who is shown as A, and who wins among equals.
    order = rng.sample(kept, len(kept))
    belief = Belief(len(order))
    outcomes: dict[Match, Outcome | None] = {}
    for _ in range(MOST_ROUNDS):
        if not (planned := belief.next_round()):
            break
        matches = [(order[a], order[b]) for a, b in planned]
        answers = await compare(matches)
        outcomes.update(zip(matches, answers, strict=True))
        belief.learn(planned, answers)
    if belief.unjudged:
        return Selection(kept[0], outcomes, UNJUDGED)
    return Selection(order[belief.leader], outcomes)
