"""The listwise and pointwise mechanisms (paper, B.2): their prompts, replies and choices."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from statistics import fmean

from jinja2 import Template

from midharness.judging.mechanisms.tournament import Selection, first_runnable
from midharness.judging.pairing import distinct_valid
from midharness.judging.prompts import TEMPLATES, Context, Prompt, fence
from midharness.judging.verdicts import InvalidReply, answer_objects

Ask = Callable[[list[tuple[int, ...]]], Awaitable[Sequence[Sequence[float]]]]
"""For each group of candidates shown together, the valid answers."""


def listwise_prompt(context: Context, commands: Sequence[str]) -> Prompt:
    numbered = [
        f"# Candidate {number}\n{fence(text)}"
        for number, text in enumerate(context.shown(*commands), start=1)
    ]
    return Prompt(_instructions(listwise=True), context.blocks, "\n\n".join(numbered))


def pointwise_prompt(context: Context, commands: Sequence[str]) -> Prompt:
    (text,) = context.shown(*commands)
    return Prompt(_instructions(listwise=False), context.blocks, f"# Candidate\n{fence(text)}")


def parse_best(reply: str, shown: int) -> int:
    """The best candidate's place in the list, from 0."""
    best = _number(reply, "best", 1, shown)
    if not best.is_integer():
        raise InvalidReply("best is not a candidate's number")
    return int(best) - 1


def parse_score(reply: str) -> float:
    return _number(reply, "score", 0, 10)


async def select_listwise(
    candidates: Sequence[str | None], ask: Ask, rng: random.Random
) -> Selection:
    """With several answers, the candidate named most often."""
    kept = distinct_valid(candidates)
    if len(kept) < 2:
        return first_runnable(candidates)
    order = tuple(rng.sample(kept, len(kept)))
    (places,) = await ask([order])
    if not places:
        return Selection(kept[0], {}, "no valid listwise reply")
    return Selection(order[int(Counter(places).most_common(1)[0][0])], {})


async def select_pointwise(
    candidates: Sequence[str | None], ask: Ask, rng: random.Random
) -> Selection:
    """The highest mean score. As in a tournament, a candidate left unjudged means a fallback."""
    kept = distinct_valid(candidates)
    if len(kept) < 2:
        return first_runnable(candidates)
    scores = dict(zip(kept, await ask([(place,) for place in kept]), strict=True))
    if not all(scores.values()):
        return Selection(kept[0], {}, "a candidate has no valid score")
    priority = rng.sample(kept, len(kept))
    return Selection(max(priority, key=lambda place: fmean(scores[place])), {})


@cache
def _instructions(listwise: bool) -> str:
    source = (TEMPLATES / "unpaired.jinja").read_text(encoding="utf-8")
    return str(Template(source).render(listwise=listwise))


def _number(reply: str, key: str, low: int, high: int) -> float:
    # Models often quote a number.
    given = [str(found[key]).strip() for found in answer_objects(reply) if key in found]
    if not given:
        raise InvalidReply(f"no JSON object with {key}")
    if len(set(given)) > 1:
        raise InvalidReply("conflicting answers")
    try:
        number = float(given[0])
    except ValueError:
        raise InvalidReply(f"{key} is not a number") from None
    if not low <= number <= high:
        raise InvalidReply(f"{key} is not from {low} to {high}")
    return number
