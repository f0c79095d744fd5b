"""The `teacher` section of a recipe."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from midharness.core.addresses import is_loopback, or_openai, plain_address
from midharness.core.api_keys import holds_a_key, without_keys
from midharness.core.records import Record, VariableName
from midharness.recipe.providers import PROVIDERS, maker_of, provider_at, provider_of


def _is_no_boolean(amount: object) -> object:
    if isinstance(amount, bool):
        raise ValueError("must be a number of dollars, not true or false")
    return amount


Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_is_no_boolean)]

if TYPE_CHECKING:
    ProviderName = str
else:
    ProviderName = Literal[tuple(PROVIDERS)]

# The budget's worst case and the ledger's keys depend on these.
_MANAGED_FIELDS = {
    *("model", "input", "messages", "instructions", "system", "tools", "n", "best_of", "stream"),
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
    kind: Literal["openai", "execution", "given"] = "openai"
    """`openai` is any provider's model. `execution` runs bundled tasks. `given` reads `scores`."""
    mode: Literal["pairwise", "listwise"] = "pairwise"
    """A model is asked about each pair, or scores all of a state's candidates in one call."""
    model: str = "gpt-5.6-sol"
    """The model that judges the pairs, by the server's name for it."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """The model behind a name of your own, such as `{my-deployment: gpt-5.6-sol}`."""
    provider: ProviderName | None = None
    """Whose rules the server follows. By default it is told from the address and the model."""
    api: Literal["responses", "chat", "messages", "batch"] | None = None
    """Responses, Chat Completions, Anthropic's Messages, or batches. By default the provider's."""
    base_url: str | None = Field(default=None, validate_default=True)
    """The teacher's server. By default `OPENAI_BASE_URL`, or else the provider's own."""
    api_key_env: VariableName | None = Field(default=None, validate_default=True)
    """The key's variable. By default its provider's, or on loopback `OPENAI_API_KEY`."""
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """Reasoning effort: `medium` for GPT-5.6 and later. Others get it only when it is set."""
    temperature: NonNegativeFloat | None = None
    """Sent only when set, because reasoning models reject it."""
    max_output_tokens: PositiveInt = 4_096
    """For one reply, hidden reasoning included."""
    structured_output: bool = True
    """Send the verdict's JSON schema. A listwise call has none."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More request fields, such as vLLM's `chat_template_kwargs`."""
    service_tier: Literal["flex", "default"] | None = None
    """`flex` where it is sure to be offered. Elsewhere it is sent only when set."""
    cache: bool = True
    """Order the calls, and mark their prefixes, so that the provider's cache is used."""
    price: Price | None = None
    """Overrides the list price, and is needed for a model that has none. 0 is free."""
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
    def gives_reasoning(self) -> bool:
        """About each pair, which is what the reasoning variant learns."""
        return self.kind == "execution" or (self.kind, self.mode) == ("openai", "pairwise")

    @property
    def address(self) -> str:
        """Without credentials or a query, so that it is safe to store and to show."""
        return without_keys(plain_address(or_openai(self.base_url)))

    @property
    def provider_name(self) -> str:
        return self.provider or provider_of(or_openai(self.base_url), self.real_model)

    @property
    def real_model(self) -> str:
        return self.aliases.get(self.model, self.model)

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        try:
            return url if url is None else str(HttpUrl(url))
        except ValueError:
            raise ValueError("must be an address such as http://127.0.0.1:8000/v1") from None

    @field_validator("base_url")
    @classmethod
    def _or_the_providers_address(cls, url: str | None, info: ValidationInfo) -> str | None:
        """OpenAI's stays None, which is looked up when it is used."""
        named, model = info.data.get("provider"), info.data.get("model", "")
        relay = os.environ.get("OPENAI_BASE_URL")
        provider = named or (None if relay or "/" in model else maker_of(model))
        if url or provider in (None, "openai"):
            return url
        if not (PROVIDERS[provider].address or relay):
            raise ValueError(f"is needed, since the provider {provider} has no single address")
        return PROVIDERS[provider].address

    @field_validator("api_key_env")
    @classmethod
    def _or_the_key_of_that_address(cls, name: str | None, info: ValidationInfo) -> str | None:
        url = info.data.get("base_url")
        is_here = (
            url and is_loopback(urlsplit(url).hostname or "") and not info.data.get("provider")
        )
        owner = "openai" if not url or is_here else provider_at(url)
        name = name or (owner and PROVIDERS[owner].key_env)
        return name and holds_a_key(name)

    @field_validator("extra_body")
    @classmethod
    def _leaves_managed_fields_alone(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_MANAGED_FIELDS & fields.keys()):
            raise ValueError(f"may not set {', '.join(taken)}, on which the budget depends")
        return fields
