"""The pointwise mechanism (paper, B.2): each candidate is scored alone."""

from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from midharness.judging.inquiry import Groups, Inquiry
from midharness.judging.mechanisms import unpaired
from midharness.judging.mechanisms.tournament import Selection, first_runnable
from midharness.judging.pairing import distinct_valid
from midharness.judging.prompts import Context, Prompt, Renderer, fence


async def choose(inquiry: Inquiry) -> Selection:
    return await highest(
        inquiry, lambda groups: inquiry.replies("pointwise", groups, _prompt, parse_score)
    )


async def highest(
    inquiry: Inquiry, score: Callable[[Groups], Awaitable[list[list[float]]]]
) -> Selection:
    """The highest mean score. As in a tournament, a candidate left unjudged means a fallback."""
    kept = distinct_valid(inquiry.candidates)
    if len(kept) < 2:
        return first_runnable(inquiry.candidates)
    scores = dict(zip(kept, await score([(place,) for place in kept]), strict=True))
    if not all(scores.values()):
        return Selection(kept[0], {}, "a candidate has no valid score")
    priority = inquiry.rng.sample(kept, len(kept))
    return Selection(max(priority, key=lambda place: fmean(scores[place])), {})


def parse_score(reply: str) -> float:
    return unpaired.number(reply, "score", 0, 10)


def _prompt(renderer: Renderer, context: Context, commands: Sequence[str]) -> Prompt:
    (text,) = context.shown(*commands)
    instructions = renderer.format.templates.pointwise or unpaired.instructions(listwise=False)
    return Prompt(instructions, context.blocks, f"# Candidate\n{fence(text)}")
