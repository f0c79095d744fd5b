"""The listwise mechanism (paper, B.2): one call sees every candidate, and names the best."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from midharness.judging.inquiry import Inquiry
from midharness.judging.mechanisms import unpaired
from midharness.judging.mechanisms.tournament import Selection, first_runnable
from midharness.judging.pairing import distinct_valid
from midharness.judging.prompts import Context, Prompt, Renderer, fence
from midharness.judging.verdicts import InvalidReply


async def choose(inquiry: Inquiry) -> Selection:
    """With several answers, the candidate named most often."""
    kept = distinct_valid(inquiry.candidates)
    if len(kept) < 2:
        return first_runnable(inquiry.candidates)
    order = tuple(inquiry.rng.sample(kept, len(kept)))
    parse = partial(parse_best, shown=len(order))
    (places,) = await inquiry.replies("listwise", [order], _prompt, parse)
    if not places:
        return Selection(kept[0], {}, "no valid listwise reply")
    return Selection(order[Counter(places).most_common(1)[0][0]], {})


def parse_best(reply: str, shown: int) -> int:
    """The best candidate's place in the list, from 0."""
    best = unpaired.number(reply, "best", 1, shown)
    if not best.is_integer():
        raise InvalidReply("best is not a candidate's number")
    return int(best) - 1


def _prompt(renderer: Renderer, context: Context, commands: Sequence[str]) -> Prompt:
    numbered = [
        f"# Candidate {number}\n{fence(text)}"
        for number, text in enumerate(context.shown(*commands), start=1)
    ]
    instructions = renderer.format.templates.listwise or unpaired.instructions(listwise=True)
    return Prompt(instructions, context.blocks, "\n\n".join(numbered))
