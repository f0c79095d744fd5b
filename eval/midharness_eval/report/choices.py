"""A step that a verifier chose for, online or in the proxy: its calls, and what came of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from midharness.environments.interface import Tournament
from midharness.judging.calls import Call
from midharness.judging.mechanisms.listwise import parse_best
from midharness.judging.mechanisms.pointwise import parse_score
from midharness.judging.mechanisms.tournament import Outcome, win_rates
from midharness.judging.verdicts import InvalidReply, parse_verdict
from midharness.trajectories.recorded.steps import RecordedStep
from midharness_eval.report.states import Json, describe_answer

Choice = Tournament | RecordedStep


def differs_from_first(choice: Choice) -> bool:
    return choice.candidates[choice.chosen] != choice.candidates[0]


def asked(choice: Choice) -> list[Call]:
    return [call for call in choice.calls if call.stage != "warm-up"]


def describe_choice(choice: Choice) -> Json:
    calls = asked(choice)
    standings = {} if choice.fallback else _standings(calls)
    level = [place for place, value in standings.items() if value == standings.get(choice.chosen)]
    verdict = {
        "top": choice.chosen if len(level) == 1 else None,
        "tied": level if len(level) > 1 else [],
        "invalid": sum(call.failure is not None for call in calls),
        "changed": differs_from_first(choice),
        "fallback": choice.fallback,
    }
    return {
        "candidates": choice.candidates,
        "chosen": choice.chosen,
        "judges": {"verifier": verdict},
        "comparisons": [
            {"shown": call.shown, "stage": call.stage, "answers": {"verifier": _reply(call)}}
            for call in calls
        ],
    }


def _standings(calls: Sequence[Call]) -> Mapping[int, float]:
    """Win rates, scores or votes. The stored choice does not say whether it broke a tie."""
    outcomes: dict[tuple[int, int], list[Outcome]] = defaultdict(list)
    scores: dict[int, list[float]] = defaultdict(list)
    votes: Counter[int] = Counter()
    for call in (call for call in calls if call.failure is None):
        reply, preference, shown = call.reply or "", call.preference, call.shown
        with suppress(InvalidReply):
            if call.stage == "listwise":
                votes[shown[parse_best(reply, len(shown))]] += 1
            elif len(shown) == 1:
                score = parse_score(reply) if preference is None else preference
                scores[shown[0]].append(score)
            else:
                outcome = Outcome.of(parse_verdict(reply) if preference is None else preference)
                outcomes[shown[0], shown[1]].append(outcome)
    rates = win_rates({match: Outcome.pooled(found) for match, found in outcomes.items()})
    return rates or votes or {place: fmean(found) for place, found in scores.items()}


def _reply(call: Call) -> Json:
    if call.preference is not None and len(call.shown) == 1:
        return {"text": f"Score: {call.preference:.1%} for Yes"}
    if call.preference is not None:
        return describe_answer(call.preference)
    if call.failure is not None:
        return describe_answer(None, call.failure) | {"text": call.reply}
    with suppress(InvalidReply):
        return describe_answer(parse_verdict(call.reply or ""))
    return {"text": call.reply}  # Listwise and pointwise replies are shown as they came.
