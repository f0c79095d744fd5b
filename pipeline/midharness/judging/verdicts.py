"""The one parser of pairwise replies, and the form in which a verifier learns to give them."""

import json
import math
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from midharness.core.errors import first_problem
from midharness.core.json_in_prose import MAX_FALSE_STARTS, next_object
from midharness.core.records import Variant, Verdict, Winner
from midharness.judging.prompts import CONTROL_TOKEN
from midharness.masking.first_rules import FirstMasker
from midharness.masking.masker import Masker

REASONING_WORDS = range(45, 161)  # Paper, B.2. Other lengths are counted, but stay valid.

_OPENING = '{"reasoning": "'
_SCORE = {"type": "integer", "enum": list(range(1, 11))}
VERDICT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "reasoning": {"type": "string"},
        "scores": {
            "type": "object",
            "properties": {"A": _SCORE, "B": _SCORE},
            "required": ["A", "B"],
            "additionalProperties": False,
        },
        "winner": {"type": "string", "enum": ["A", "B", "TIE"]},
    },
    "required": ["reasoning", "scores", "winner"],
    "additionalProperties": False,
}


class InvalidReply(ValueError):
    """The reply gives no usable verdict. It is a failure to count, never a tie."""


def parse_verdict(reply: str) -> Verdict:
    """The verdict in a reply, which may stand in a code block, in prose, or after thinking."""
    verdicts = [_verdict(found) for found in answer_objects(reply) if "winner" in found]
    if not verdicts:
        raise InvalidReply("no JSON object with a winner")
    if len({(verdict.winner, verdict.score_a, verdict.score_b) for verdict in verdicts}) > 1:
        raise InvalidReply("conflicting verdicts")
    return verdicts[-1]


def format_answer(
    verdict: Verdict, variant: Variant, masker: Masker | FirstMasker | None = None
) -> str:
    """What a verifier of this variant should reply. `masker` knows the prompt's credentials."""
    if variant == "decision":
        return verdict.winner
    answer = {
        "reasoning": (masker or Masker()).mask(verdict.reasoning),
        "scores": {"A": verdict.score_a, "B": verdict.score_b},
        "winner": verdict.winner,
    }
    # As a JSON escape, a control token's spelling stays text and still parses back unchanged.
    return CONTROL_TOKEN.sub(
        lambda start: f"\\u{ord(start.group()):04x}", json.dumps(answer, ensure_ascii=False)
    )


def with_verdict_first(answer: str, winner: Winner) -> str:
    """An answer of `format_answer`, whose reasoning now opens by naming the winner."""
    choice = "either" if winner == "TIE" else winner
    return answer.replace(_OPENING, f"{_OPENING}Choose {choice}. ", 1)


def preference_for_a(logprob_a: float, logprob_b: float) -> float:
    """The softmax over the two labels (paper, B.6)."""
    return 0.5 * (1 + math.tanh((logprob_a - logprob_b) / 2))


def answer_objects(reply: str) -> Iterator[dict[str, Any]]:
    """Top-level objects only: one quoted in the reasoning or drafted in thinking is no answer."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)
    objects: list[dict[str, Any]] = []
    thinking = reply.lstrip().startswith("<think>")
    problem, position, broken = None, 0, 0
    while True:
        found = next_object(reply, position, decoder)
        if "</think>" in reply[position : found.start if found else None]:
            objects, thinking, problem = [], False, None
        if found is None:
            break
        if found.error is None:
            objects.append(found.members)
            position = found.end
            continue
        # What follows may lie inside the broken object, so only the end of thinking helps.
        is_conflict = isinstance(found.error, InvalidReply)
        problem = str(found.error) if is_conflict else "broken or cut-off JSON"
        position, broken = reply.find("</think>", found.start), broken + 1
        if position < 0 or broken > MAX_FALSE_STARTS:
            break
    if problem or thinking:
        raise InvalidReply(problem or "the thinking never ends")
    yield from objects


def _without_conflicts(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in items:
        if found.setdefault(key.lower(), value) != value:
            raise InvalidReply(f"two values for {key[:20]!r}")
    return found


def _verdict(found: dict[str, Any]) -> Verdict:
    winner, scores = found["winner"], found.get("scores")
    if not isinstance(scores, dict) or any(isinstance(score, bool) for score in scores.values()):
        raise InvalidReply("no scores")
    if not isinstance(found.get("reasoning"), str):
        raise InvalidReply("no reasoning")
    fields = {
        "winner": winner.strip().upper() if isinstance(winner, str) else winner,
        "score_a": scores.get("a"),
        "score_b": scores.get("b"),
        "reasoning": found["reasoning"],
    }
    try:
        verdict = Verdict.model_validate(fields)
    except ValidationError as error:
        raise InvalidReply(first_problem(error)) from None
    if not verdict.reasoning.strip():
        raise InvalidReply("no reasoning")
    return verdict
