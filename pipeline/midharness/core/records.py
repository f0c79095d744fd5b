"""What the stages hand to each other. Each record is validated once, where it enters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    model_validator,
)

from midharness.core.api_keys import holds_a_key
from midharness.core.ids import digest

LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(value: Any) -> Any:
    """JSON can spell a lone surrogate, but HTTP clients, Parquet and tokenizers all refuse one."""
    if isinstance(value, str):
        return value if value.isascii() else LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [encodable(item) for item in value]
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return value


def _is_no_boolean(score: object) -> object:
    if isinstance(score, bool):
        raise ValueError("must be a number from 1 to 10, not true or false")
    return score


Text = Annotated[str, BeforeValidator(encodable)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$"), AfterValidator(holds_a_key)]
"""Of the environment. A key pasted in its place would be written into stage records."""
Score = Annotated[int, Field(ge=1, le=10)]
StrictScore = Annotated[Score, BeforeValidator(_is_no_boolean)]
Winner = Literal["A", "B", "TIE"]
Variant = Literal["reasoning", "decision", "score"]
Labels = Literal["teacher", "gold", "mixed"]
Split = Literal["train", "analysis"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Step(Record):
    command: Text
    """A shell command, or the text of any other action."""
    observation: Text | None = None
    """None when the command never ran, or no result came."""
    candidates: tuple[Text | None, ...] = ()
    """Every sample taken before this step, in order. None is one that did not parse."""
    follow_ups: tuple[Text, ...] = Field(default=(), exclude_if=lambda texts: not texts)
    """What the user said between the last step and this one."""
    scores: tuple[StrictScore | None, ...] = Field(default=(), exclude_if=lambda given: not given)
    """The user's own, for `teacher.kind: given`: one for each candidate, or none at all."""

    @model_validator(mode="after")
    def _scores_each_candidate(self) -> Self:
        if self.scores and len(self.scores) != len(self.candidates):
            raise ValueError(f"has {len(self.scores)} scores for {len(self.candidates)} candidates")
        return self

    @field_serializer("scores")
    def _with_later_samples(self, scores: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Candidates that were added to a copy have no score."""
        return scores + (None,) * (len(self.candidates) - len(scores))


@dataclass(frozen=True)
class FollowUp:
    after_steps: int
    text: str


@dataclass(frozen=True)
class State:
    """All that a verifier may know: what the user asked, and each action with its result."""

    state_id: str
    task_id: str
    task: str
    history: tuple[Step, ...]
    follow_ups: tuple[FollowUp, ...] = ()

    @classmethod
    def start(cls, task_id: str, task: str) -> Self:
        return cls(digest(task_id, task), task_id, task, ())

    def after(self, step: Step) -> "State":
        if step.observation is None:
            return self
        state_id = digest(self.state_id, step.command, step.observation)
        return State(state_id, self.task_id, self.task, (*self.history, step), self.follow_ups)

    def told(self, *follow_ups: str) -> "State":
        state = self
        for text in follow_ups:
            state_id = digest(state.state_id, text)
            said = (*state.follow_ups, FollowUp(len(self.history), text))
            state = State(state_id, self.task_id, self.task, self.history, said)
        return state


class Run(Record):
    run_id: Text
    task_id: Text
    task: Text
    reward: float | None = None
    steps: tuple[Step, ...]
    source: str = "plain"
    """The format that the run was read from, or `embedded`."""
    error: Text | None = None
    """What ended the run, if it crashed."""

    def states(self) -> Iterator[State]:
        """The state before each step."""
        state = State.start(self.task_id, self.task)
        for step in self.steps:
            state = state.told(*step.follow_ups)
            yield state
            state = state.after(step)


class Pair(Record):
    """Two candidates of one step, by their places in its list, in the order shown."""

    pair_id: str
    task_id: str
    run_id: str
    step: int
    a: int
    b: int


class Verdict(Record):
    """A judge's answer on one pair, in the order shown."""

    winner: Winner
    score_a: Score
    score_b: Score
    reasoning: Text

    @model_validator(mode="after")
    def _higher_score_wins(self) -> Self:
        # Equal scores may still carry a slight preference (paper, B.2).
        higher = "A" if self.score_a > self.score_b else "B"
        if self.score_a != self.score_b and self.winner != higher:
            raise ValueError(f"winner {self.winner} contradicts the scores")
        return self


Answer = Verdict | float | None
"""A reasoning verifier's verdict, a decision-only one's probability of A, or an invalid reply."""


class Judgment(Verdict):
    """The teacher's verdict."""

    pair_id: str


class Failure(Record):
    """A pair that got no valid verdict. It is counted, and never becomes a label."""

    pair_id: str
    cause: str
    detail: Text = ""
