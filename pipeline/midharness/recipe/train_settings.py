"""The `train` section of a recipe."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from midharness.core.records import Record, Variant
from midharness.recipe.sections import Fraction


def _once_each(variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
    return tuple(dict.fromkeys(variants))


class Lora(Record):
    r: PositiveInt = 64
    """The adapter's rank."""
    alpha: PositiveInt = 128
    """The adapter's update is scaled by `alpha / r`."""
    dropout: Fraction = 0.05
    """On the adapter's inputs, in training."""
    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The names of the modules to adapt. By default every projection of the text model."""


class ScoreLoss(Record):
    absolute: NonNegativeFloat = 1.0
    """The weight of the term that holds each candidate's score to the teacher's."""
    ties: NonNegativeFloat = 0.0
    """The weight of a tie, which pulls its two scores together. A win weighs 1."""
    gap_power: NonNegativeFloat = 0.0
    """A win weighs the gap between the teacher's scores, over 9, to this power."""
    margin: NonNegativeFloat = 0.0
    """A winner should lead by this much times that gap over 9."""
    labels: NonNegativeFloat = 0.1
    """The weight of the term that keeps `Yes` and `No` among the likeliest first tokens."""


class Train(Record):
    variants: Annotated[tuple[Variant, ...], Field(min_length=1), AfterValidator(_once_each)] = (
        "reasoning",
        "decision",
    )
    """`reasoning` writes a verdict on a pair, `decision` one token. `score` rates one candidate."""
    share_prefixes: bool = True
    """Compute a prefix that rows share once. `false` runs the same batches as padded rows."""
    grouping: Literal["shuffled", "state", "task"] = "state"
    """Which rows are batched together, and so can share a prefix."""
    pass_tokens: PositiveInt | None = None
    """A batch with more tokens runs in several passes. By default, what fits in memory."""
    lora: Lora = Lora()
    """The adapter's shape."""
    trainer: dict[str, Any] = Field(default_factory=dict)
    """Any field of TRL's `SFTConfig`, such as `{learning_rate: 5e-5}`."""
    reasoning: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the reasoning variant alone."""
    decision: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the decision variant alone."""
    score: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the scorer alone."""
    score_loss: ScoreLoss = ScoreLoss()
    """What the scorer's loss adds to the Bradley-Terry loss of each judged pair."""
    verdict_first: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False)] | None = None
    """If set, reasoning opens by naming the winner, and that token counts this many times."""

    def trainer_settings(self, variant: Variant) -> dict[str, Any]:
        return {**self.trainer, **getattr(self, variant)}
