"""The `teacher` section of a recipe."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from midharness.core.addresses import or_openai, plain_address
from midharness.core.api_keys import without_keys
from midharness.core.records import Record, VariableName
from midharness.recipe.providers import provider_of


def _is_no_boolean(amount: object) -> object:
    if isinstance(amount, bool):
        raise ValueError("must be a number of dollars, not true or false")
    return amount


Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_is_no_boolean)]

# The budget's worst case and the ledger's keys depend on these.
_MANAGED_FIELDS = {
    *("model", "input", "messages", "instructions", "tools", "n", "best_of", "stream"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "service_tier", "background"),
}


class Price(Record):
    """USD per million tokens."""

    input: Dollars
    """USD per million input tokens."""
    output: Dollars
    """USD per million output tokens."""
    cache_read: Dollars | None = None
    """For input read from the cache. By default the price of input."""
    cache_write: Dollars | None = None
    """For input written to the cache. By default 1.25 times that of input."""

    @model_validator(mode="before")
    @classmethod
    def _zero_is_free(cls, price: object) -> object:
        if isinstance(price, bool):
            raise ValueError("must be {input: ..., output: ...}, or 0 if calls are free")
        return {"input": 0, "output": 0} if price == 0 else price


class Batch(Record):
    max_requests: Annotated[int, Field(ge=1, le=50_000)] = 50_000
    """The most calls in one batch."""
    max_megabytes: Annotated[float, Field(gt=0, le=200)] = 190
    """The largest file of one batch."""
    max_open: PositiveInt = 8
    """How many batches may wait at the provider at once."""
    poll_seconds: PositiveFloat = 30
    """How often to ask whether a batch has ended."""


class Teacher(Record):
    kind: Literal["openai", "execution"] = "openai"
    """`openai` is any compatible server. `execution` runs the candidates, on bundled tasks."""
    api: Literal["responses", "chat", "batch"] = "responses"
    """Responses, Chat Completions, or the Batch API."""
    base_url: str | None = None
    """The teacher's server. By default `OPENAI_BASE_URL`, or else OpenAI's API."""
    api_key_env: VariableName = "OPENAI_API_KEY"
    """The environment variable that holds the teacher's key."""
    model: str = "gpt-5.6-sol"
    """The model that judges the pairs."""
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """Reasoning effort: `medium` for OpenAI's models. Others get it only when it is set."""
    temperature: NonNegativeFloat | None = None
    """Sent only when set, because reasoning models reject it."""
    max_output_tokens: PositiveInt = 4_096
    """For one reply, hidden reasoning included."""
    structured_output: bool = True
    """Send the verdict's JSON schema."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More request fields, such as vLLM's `chat_template_kwargs`."""
    service_tier: Literal["flex", "default"] | None = None
    """`flex` for OpenAI's models. Other models get it only when it is set."""
    cache: bool = True
    """Place cache breakpoints, for OpenAI's models."""
    price: Price | None = None
    """Needed for a model of unknown price. 0 is free."""
    budget_usd: Dollars | None = None
    """Covers all calls ever made from this data folder. Without it, `judge` asks first."""
    other_answers: Literal["keep", "replace"] | None = None
    """What to do with answers bought at another address. The choice is remembered."""
    concurrency: PositiveInt = 32
    """Calls at once."""
    requests_per_minute: PositiveFloat | None = None
    """Your account's limit. Calls are spaced to stay below it."""
    tokens_per_minute: PositiveFloat | None = None
    """Your account's limit. Calls are spaced to stay below it."""
    timeout_seconds: PositiveFloat = 900
    """For one call."""
    retry_seconds: NonNegativeFloat = 900
    """How long one call backs off, in all, before it is left for the next run."""
    batch: Batch = Batch()
    """For `api: batch`."""
    rollouts: NonNegativeInt = 2
    """For the execution teacher: how often the generator tries to finish after each candidate."""

    @property
    def address(self) -> str:
        """Without credentials or a query, so that it is safe to store and to show."""
        return without_keys(plain_address(or_openai(self.base_url)))

    @property
    def provider_name(self) -> str:
        return provider_of(self.model)

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        try:
            return url if url is None else str(HttpUrl(url))
        except ValueError:
            raise ValueError("must be an address such as http://127.0.0.1:8000/v1") from None

    @field_validator("extra_body")
    @classmethod
    def _leaves_managed_fields_alone(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_MANAGED_FIELDS & fields.keys()):
            raise ValueError(f"may not set {', '.join(taken)}, on which the budget depends")
        return fields
