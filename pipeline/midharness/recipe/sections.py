"""The smaller sections of a recipe."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_serializer

from midharness.core.records import Labels, Record, VariableName
from midharness.recipe.harbor_settings import Harbor

Fraction = Annotated[float, Field(ge=0, lt=1)]


class GeneratorSettings(Record):
    base_url: str | None = None
    """An OpenAI-compatible server. Without one, `model` runs in process."""
    api_key_env: VariableName | None = None
    """The variable that holds that server's key. By default no other server's key is sent."""
    model: str | None = None
    """The server's name for the model, if that is not the recipe's `model`."""
    n: PositiveInt = 8
    """Candidates a step."""
    temperature: NonNegativeFloat = 0.8
    """For sampling candidates."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Each token is drawn from the likeliest, which together hold this share."""
    max_tokens: PositiveInt = 16_384
    """For one candidate, reasoning included. One that is cut off counts as invalid."""
    action_format: Literal["native", "line"] = "native"
    """`native` is the harness's own. `line` is one command after `$`, for very small models."""
    concurrency: PositiveInt = 32
    """Runs or requests at once."""

    def sampling(self) -> dict[str, Any]:
        """The settings that shape a sample."""
        return self.model_dump(exclude={"base_url", "api_key_env", "concurrency"})


class Collect(Record):
    tasks: PositiveInt = 265
    """How many tasks to draw."""
    runs: PositiveInt = 3
    """Runs of each task."""
    families: tuple[str, ...] | None = None
    """Which bundled task families to draw from. By default, the first 43."""
    harbor: Harbor | None = None
    """Collect with a real agent through Harbor, in place of the bundled tasks."""


class Resample(Record):
    max_states: PositiveInt | None = None
    """Stop at this many states, spread over the tasks. Unset, the last limit holds. Null is all."""


FIRST_WORDING, PAPER_WORDING = "diagnosis-first", "action-first"


class Prompting(Record):
    templates: str = "paper"
    """`paper`, `short`, [another wording](#prompt-templates), or a YAML file of your own."""
    history_chars: Annotated[int, Field(ge=300)] = 24_000
    """The most that a prompt shows of the history. Steps are left out or shortened to fit."""

    @property
    def source(self) -> str:
        """The templates' file, or a bundled one's name."""
        return "paper" if self.templates.lower() == PAPER_WORDING else self.templates

    @field_serializer("templates", when_used="json")
    def _stored_name(self, name: str) -> str:
        """Harbor's trials are filed under it, and there `paper` is the first wording for good."""
        return {FIRST_WORDING: "paper", "paper": PAPER_WORDING}.get(name.lower(), name)


class Balance(Record):
    analysis_share: Fraction = 21 / 265
    """The share of tasks held out from training. The paper's is 21 of 265."""
    labels: Labels = "teacher"
    """What the corpus is made of. In `mixed`, gold labels win wherever they see a difference."""
    min_gap: Annotated[int, Field(ge=1, le=9)] | None = None
    """Leave out the judgments whose two scores are closer than this, ties too, in both splits."""
