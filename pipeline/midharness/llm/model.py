"""The one interface to a generator or verifier, on a server or in process."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from pydantic import Field

from midharness.core.records import Record
from midharness.judging.calls import LabelPair, Usage

Message = dict[str, Any]
"""In the form of OpenAI's Chat Completions."""

TOP_TOKENS = 20  # The most that vLLM and OpenAI return.


class Request(Record):
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    n: int = 1
    temperature: float = 0.0
    top_p: float = 1.0
    max_tokens: int = 1
    seed: int = 0
    prefill: str = ""
    """How the reply starts. Samples hold only what follows it."""
    stop: tuple[str, ...] = ()
    thinking: bool | None = None
    """None leaves it to the model's chat template."""
    adapter: str | None = None
    """None is the base model."""
    labels: LabelPair = Field(default=LabelPair(), exclude=True)
    """For `decide`."""
    candidate_chars: int | None = Field(default=None, exclude=True)
    """The last message ends with this much about candidates. Later steps continue the rest."""
    spellings: Mapping[int, str] = Field(default={}, exclude=True)
    """Tokens by id. A server that can gives their log-probabilities in place of the likeliest."""
    open_ended: bool = Field(default=False, exclude=True)
    """On a server that can, the prompt stops within its last message, with nothing to close it."""
    uncached: bool = Field(default=False, exclude=True)
    """On a server that can, the whole prompt is computed, whatever its cache holds."""


def verifier_request(messages: Sequence[Message], **settings: Any) -> Request:
    """The paper's verifier runs at temperature 0, with thinking off."""
    return Request(messages=messages, thinking=False, **settings)


class Sample(Record):
    message: Message
    finished: bool
    """False when the token limit cut it off."""
    usage: Usage = Usage()
    """A server counts a call's samples together, so it is known only for a single one."""


class PromptTooLong(Exception):
    """This request does not fit the model's context. Others may."""


class PromptRefused(PromptTooLong):
    """A server's content filter will not take this request. It too says nothing of others."""


class Model(Protocol):
    async def sample(self, request: Request) -> list[Sample]:
        """`request.n` replies."""


class VerifierModel(Model, Protocol):
    async def decide(self, request: Request) -> tuple[float, Usage]:
        """The probability that the reply starts with the first label rather than the second."""

    async def likeliest(self, request: Request) -> dict[str, float]:
        """The log-probabilities of the reply's `TOP_TOKENS` likeliest first tokens."""
