"""A score for each of a state's candidates (ours): asking for them, and the pairs that follow."""

from collections.abc import Sequence
from functools import cache
from string import ascii_uppercase
from typing import Any

from pydantic import TypeAdapter, ValidationError

from midharness.core.errors import first_problem
from midharness.core.records import StrictScore, Verdict, Winner
from midharness.judging.prompts import TEMPLATES, Context, Prompt, fence
from midharness.judging.verdicts import InvalidReply, answer_objects

CandidateScores = tuple[int, ...]
"""In the order shown."""

_BY_LABEL = TypeAdapter(dict[str, StrictScore])


@cache
def listwise_instructions() -> str:
    return (TEMPLATES / "listwise_teacher.txt").read_text(encoding="utf-8").strip()


def listwise_prompt(context: Context, commands: Sequence[str]) -> Prompt:
    shown = enumerate(context.shown(*commands))
    sections = (f"# Candidate {label_at(place)}\n{fence(text)}" for place, text in shown)
    return Prompt(listwise_instructions(), context.blocks, "\n\n".join(sections))


def label_at(place: int) -> str:
    """A to Z, then AA, AB and so on."""
    rounds, letter = divmod(place, len(ascii_uppercase))
    return (label_at(rounds - 1) if rounds else "") + ascii_uppercase[letter]


def parse_scores(reply: str, shown: int) -> CandidateScores:
    labels = [label_at(place) for place in range(shown)]
    answers = {_scores(o["scores"], labels) for o in answer_objects(reply) if "scores" in o}
    if len(answers) != 1:
        raise InvalidReply("conflicting scores" if answers else "no JSON object with scores")
    return answers.pop()


def scored_verdict(score_a: int, score_b: int) -> Verdict:
    """Nobody reasoned about this pair, so it has no reasoning."""
    winner: Winner = "TIE" if score_a == score_b else "A" if score_a > score_b else "B"
    return Verdict(winner=winner, score_a=score_a, score_b=score_b, reasoning="")


def _scores(given: Any, labels: Sequence[str]) -> CandidateScores:
    try:
        scores = {label.upper(): n for label, n in _BY_LABEL.validate_python(given).items()}
    except ValidationError as error:
        raise InvalidReply(f"scores: {first_problem(error)[:200]}") from None
    if missing := [label for label in labels if label not in scores]:
        raise InvalidReply(f"no score for {missing[0]}")
    if len(scores) > len(labels):
        raise InvalidReply(f"{len(scores)} scores for {len(labels)} candidates")
    return tuple(scores[label] for label in labels)
