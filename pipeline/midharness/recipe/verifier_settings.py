"""The `verifier` section of a recipe."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from midharness.core.records import Record, VariableName, Variant
from midharness.judging.mechanisms.table import MECHANISMS
from midharness.judging.mechanisms.table import Mechanism as Mechanism
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.teacher_settings import Price

Kind = Literal["distilled", "zero-shot", "frontier"]


class VerifierSettings(Record):
    kind: Kind = "distilled"
    """The recipe's model with its adapter, the same without, or another model behind an API."""
    adapter: Annotated[str, Field(min_length=1)] | None = None
    """An export's folder or Hub name, to use in place of this recipe's. It brings its prompts."""
    base_url: str | None = None
    """The verifier's server. By default the generator's, or for a frontier model the teacher's."""
    api_key_env: VariableName | None = None
    """The variable that holds that server's key. By default no other server's key is sent."""
    model: str = "verifier"
    """The adapter's served name. For a frontier model, its name: by default the teacher's."""
    price: Price | None = None
    """For a frontier model of unknown price, other than the teacher. 0 is free."""
    variant: Variant = "reasoning"
    """Which adapter and prompt to judge with. Unless it is set, `serve` takes the best."""
    mechanism: Mechanism = "pairwise"
    """`pairwise` is the paper's tournament. `adaptive` asks about half as many comparisons."""
    check: bool = True
    """Check at start-up that the server applies the adapter. `false` also serves foreign ones."""
    pivots: PositiveInt = 4
    """For `pairwise`: the paper's K."""
    first_samples: Annotated[int, Field(ge=2)] = 4
    """For `adaptive`: the rest of `generator.n` are drawn only if this many disagree."""
    max_tokens: PositiveInt = 2_048
    """For one reply. For a frontier model, 4,096 unless it is set."""
    temperature: NonNegativeFloat | None = None
    """By default 0, or 1 for several samples or a frontier model."""
    samples: PositiveInt = 1
    """Answers to each question (paper, C.3)."""
    thinking: bool = False
    """Let the model think before it answers. Raise `max_tokens` with it."""
    rubrics: tuple[str, ...] = ()
    """Sentences of yours. Each question is asked once for each of them."""
    warm_cache: bool = True
    """Send a server a long state once, before the comparisons that share it."""
    concurrency: PositiveInt = 128
    """Verifier calls at once, over all agents."""
    timeout_seconds: PositiveFloat = 120
    """For one call to a server. A failed call is tried once more."""
    step_seconds: PositiveFloat = 300
    """The proxy falls back after this long. Harnesses give up on a request after about 600."""

    @property
    def compares_pairs(self) -> bool:
        return MECHANISMS[self.mechanism].compares_pairs

    @property
    def decides(self) -> bool:
        return self.compares_pairs and not VARIANTS[self.variant].writes

    def name_of(self, variant: Variant) -> str:
        """On a server that has several adapters."""
        return f"{self.model}-{variant}"

    def first_draw(self, n: int) -> int:
        """How many of a step's `n` samples are drawn at once."""
        return min(self.first_samples, n) if MECHANISMS[self.mechanism].samples_lazily else n

    @property
    def sampling_temperature(self) -> float:
        default = 1.0 if self.kind == "frontier" or self.samples > 1 else 0.0
        return default if self.temperature is None else self.temperature

    @property
    def reply_tokens(self) -> int:
        is_default = self.kind == "frontier" and "max_tokens" not in self.model_fields_set
        return 4_096 if is_default else self.max_tokens

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.adapter and self.kind != "distilled":
            raise ValueError(f"a {self.kind} verifier has no adapter; remove adapter or kind")
        if self.decides and (self.thinking or self.samples > 1):
            raise ValueError(
                f"the {self.variant} variant reads one token's probabilities, so it has no use "
                "for thinking or several samples; remove them, or set variant to reasoning"
            )
        if self.kind == "frontier" and self.compares_pairs and VARIANTS[self.variant].scores_alone:
            raise ValueError(
                f"the {self.variant} variant reads log-probabilities, which a frontier model does "
                "not give; set mechanism to pointwise, or variant to reasoning"
            )
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("several samples at temperature 0 are all alike; raise it")
        return self
