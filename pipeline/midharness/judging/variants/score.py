"""The scorer (ours): it reads each candidate once, and the highest score runs.

A score is logit(Yes) - logit(No) at the first token of the reply. It travels as the probability of
`Yes` between the two, which keeps the order.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import log
from statistics import fmean
from sys import float_info

from midharness.core.records import Verdict
from midharness.judging.calls import LabelPair, TournamentStage
from midharness.judging.inquiry import Groups, Inquiry
from midharness.judging.mechanisms.pointwise import highest
from midharness.judging.mechanisms.tournament import Outcomes, Selection
from midharness.judging.prompts import Context, Prompt, Renderer, fence
from midharness.judging.variants.form import Columns, Form

# For templates without their own. No manifest stores it, so a change would spoil trained scorers.
INSTRUCTIONS = "Is the candidate the right next command for this task? Reply Yes or No."
LABELS = LabelPair("Yes", "No", needs_both=True)


def _prompt(renderer: Renderer, context: Context, commands: Sequence[str]) -> Prompt:
    (text,) = context.shown(commands[0])
    instructions = renderer.format.templates.score or INSTRUCTIONS
    return Prompt(instructions, context.blocks, f"# Candidate\n{fence(text)}")


def _row(renderer: Renderer, context: Context, pair: Sequence[str], verdict: Verdict) -> Columns:
    a, b = (_prompt(renderer, context, [command]) for command in pair)
    return {
        "prompt": replace(a, candidates=""),
        "candidate_a": a.candidates,
        "candidate_b": b.candidates,
        "score_a": verdict.score_a,
        "score_b": verdict.score_b,
    }


async def _scores(inquiry: Inquiry, groups: Groups) -> list[list[float]]:
    return await inquiry.preferences("score", groups, _prompt)


async def _choose(inquiry: Inquiry) -> Selection:
    return await highest(inquiry, partial(_scores, inquiry))


async def _compare(inquiry: Inquiry, _: TournamentStage, pairs: Groups) -> list[list[float]]:
    """A command is still read once, however many pairs it is in."""
    commands = inquiry.candidates
    places = {commands[place]: (place,) for place in chain.from_iterable(pairs)}
    scores = dict(zip(places, await _scores(inquiry, list(places.values())), strict=True))
    return [
        [_chance_of_winning(fmean(a), fmean(b))] if a and b else []
        for a, b in ((scores[commands[a]], scores[commands[b]]) for a, b in pairs)
    ]


def _chance_of_winning(a: float, b: float) -> float:
    """The Bradley-Terry model: the logistic function of the difference in log-odds."""
    wins, losses = a * (1 - b), b * (1 - a)
    return 0.5 if a == b else wins / (wins + losses)


def _standings(outcomes: Outcomes) -> dict[int, float]:
    """The scores again, up to a constant, of the candidates that pairs join to the first."""
    leads = {pair: _log_odds(outcome.share_a) for pair, outcome in outcomes.items() if outcome}
    leads |= {(b, a): -lead for (a, b), lead in leads.items()}
    scores = {min(leads)[0]: 0.0} if leads else {}
    while found := {
        b: scores[a] - lead for (a, b), lead in leads.items() if a in scores and b not in scores
    }:
        scores |= found
    # Rounding lets equal scores tie, whatever the order of their sums.
    return {place: round(score, 7) for place, score in scores.items()}


def _log_odds(chance: float) -> float:
    return log(max(chance, float_info.min)) - log(max(1 - chance, float_info.epsilon))


FORM = Form(
    prompt=_prompt,
    compare=_compare,
    choose=_choose,
    standings=_standings,
    labels=LABELS,
    row=_row,
    columns=("prompt", "candidate_a", "candidate_b", "score_a", "score_b"),
    reply="one candidate for the next command, it gives a score: the logit of `Yes` less that of "
    "`No`, at the first token of the reply. Scoring in this way is midharness's own addition",
    rows="are not balanced, and hold the two candidates apart, each to be added to the "
    "prompt's last message",
    scores_alone=True,
)
