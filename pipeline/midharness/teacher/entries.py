"""The lines of ledger.jsonl. They record money spent, so a released field never changes meaning."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, RootModel, field_validator

from midharness.core.records import Text
from midharness.teacher.prices import BilledTokens, Tariff

LEDGER_VERSION = 1
VERIFYING = "verifier"
"""The purpose of a frontier verifier's calls, whose answers are never used again."""


class _Entry(BaseModel, frozen=True):
    """Unknown fields are ignored, so a later release may add some without a new version."""

    version: int = LEDGER_VERSION
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > LEDGER_VERSION:
            raise ValueError("written by a newer midharness, so upgrade this one")
        return version


class Reservation(_Entry, frozen=True):
    """Written before a call is sent."""

    event: Literal["reserved"] = "reserved"
    call_id: str
    key: str
    about: str
    purpose: str
    model: str
    effort: str | None
    tier: str
    max_output_tokens: int
    input_bytes: int
    tariff: Tariff
    usd: float
    """The most that the call can cost."""
    shard: str | None = None
    """The batch file that carries it."""
    address: str | None = None
    """The server. The first release did not record it."""
    candidates: int | None = Field(default=None, exclude_if=lambda count: count is None)
    """How many scores a listwise reply must hold."""


class Settlement(_Entry, frozen=True):
    """How a call ended. Labels are derived from `status` and `body` each time they are needed."""

    event: Literal["settled"] = "settled"
    call_id: str
    status: int | None
    """HTTP's, or None if no reply came."""
    body: Text
    """The raw reply, or why there is none."""
    usage: BilledTokens | None
    tier: str
    usd: float
    assumed: bool
    """The cost is unknown, so `usd` is the whole reservation."""


class Submission(_Entry, frozen=True):
    """Written before a batch is created, and again once its id is known."""

    event: Literal["submitted"] = "submitted"
    shard: str
    file_id: str
    batch_id: str | None = None


class Adoption(_Entry, frozen=True):
    """The earlier calls that name no server went to this one."""

    event: Literal["adopted"] = "adopted"
    address: str


class Choice(_Entry, frozen=True):
    """Whether the teacher at `address` takes over the answers of `other`. The latest counts."""

    event: Literal["chosen"] = "chosen"
    address: str
    other: str
    keep: bool


Event = Reservation | Settlement | Submission | Adoption | Choice


class Entry(RootModel[Annotated[Event, Field(discriminator="event")]]):
    pass
