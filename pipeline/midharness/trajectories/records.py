"""What reading gives."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, NonNegativeInt

from midharness.core.records import Record, Run, encodable
from midharness.llm.model import Message
from midharness.trajectories.actions import ActionFormat


class Transcript(Record):
    """A run as its generator saw it, reasoning included. Only the generator may see it again."""

    run_id: str
    action_format: ActionFormat
    tools: Annotated[list[dict[str, Any]], BeforeValidator(encodable)]
    messages: Annotated[list[Message], BeforeValidator(encodable)]
    turn_starts: dict[NonNegativeInt, NonNegativeInt]
    """For each step that opens a turn, how many messages came before it."""


@dataclass(frozen=True)
class Recording:
    run: Run
    transcript: Transcript | None
    counts: Counter[str]
    """What was repaired or left out on the way."""
    earlier_ids: tuple[str, ...] = ()
    """The ids that it had while it was shorter."""
    first_message: str = ""
    """Version 0.1 took this for the task. Run ids are still made from it, so that they last."""
    place: str = field(default="", compare=False)
    """Its file and line, unless it was read from a log."""

    def described(self, **fields: object) -> Self:
        """With these fields of its run replaced."""
        run = Run.model_validate({**dict(self.run), **fields})
        transcript = self.transcript and self.transcript.model_copy(update={"run_id": run.run_id})
        return replace(self, run=run, transcript=transcript)
