"""All that differs from one variant to another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from midharness.core.records import Verdict
from midharness.judging.calls import LabelPair, TournamentStage
from midharness.judging.inquiry import Comparisons, Groups, Inquiry, Render
from midharness.judging.mechanisms.table import Choose
from midharness.judging.mechanisms.tournament import Outcomes, win_rates
from midharness.judging.prompts import Context, Prompt, Renderer

Columns = dict[str, Any]
"""`prompt` is a `Prompt`, which is stored as its messages."""


@dataclass(frozen=True)
class Form:
    prompt: Render
    compare: Callable[[Inquiry, TournamentStage, Groups], Comparisons]
    """Asks about pairs, and reads the answers."""
    row: Callable[[Renderer, Context, Sequence[str], Verdict], Columns]
    """What its corpus holds of a judged pair."""
    reply: str
    """For the model card. It follows "Given a task, the commands run so far and"."""
    rows: str
    """For the dataset card. It follows the variant's name and "rows"."""
    writes: bool = False
    """Whether the answer is text. Otherwise it is read from one token's probabilities."""
    labels: LabelPair = LabelPair()  # noqa: RUF009 (a tuple)
    columns: tuple[str, ...] = ("prompt", "completion", "chat_template_kwargs")
    """Those of `row`."""
    learns_ties: bool = True
    scores_alone: bool = False
    """It sees one candidate at a time. It learns to rank them, and no position needs balancing."""
    choose: Choose | None = None
    """Takes the place of any mechanism that compares pairs."""
    standings: Callable[[Outcomes], dict[int, float]] = win_rates
    """For evaluation: from its answers on pairs, figures whose highest is the one it chooses."""


def exchange(prompt: Prompt, answer: str) -> Columns:
    """TRL's conversational prompt and completion form."""
    return {
        "prompt": prompt,
        "completion": [{"role": "assistant", "content": answer}],
        # Tells TRL's own preparation to leave thinking off, as the verifier is served.
        "chat_template_kwargs": {"enable_thinking": False},
    }
