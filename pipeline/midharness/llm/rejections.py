"""Whether a server's error is about this one prompt, so that others may still be sent."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

_PROMPT = r"(prompt|input|messages?|request|string|text|context|conversation)"
_TOO_LONG = re.compile(
    r"context ?(length|window|size|limit|overflow)|(max|maximum) (model|prompt|input|sequence) len"
    r"|string above max|too many (input |prompt )?tokens|(input |prompt )token limit"
    rf"|\b{_PROMPT}\b(?!\").{{0,80}}"
    r"(too (long|large|big)|longer than|exceed.{0,40}(tokens?|length))"
    r"|input (token count|length)|max new tokens.{0,3} must be|reduce the length"
    r"|(exceed|tokens?).{0,40}(model.{0,20}token limit|the (model's )?context\b)"
)
_REFUSED = re.compile(
    r"invalid prompt|bio policy|content ?(filter|policy|management)|content exists risk|flagged"
    r"|moderation|prohibited content|usage (guidelines|polic)|safety (check|system|filter|reason)"
    r"|inappropriate content|data inspection failed|guardrail|responsibleai|prompt.{0,20}blocked"
)
_ABOUT_THE_ACCOUNT = re.compile(
    r"cyber policy|rate ?limit|per (minute|day)|quota|credit|billing|balance|api ?key"
    r"|suspend|deactivat|terminated|usage limit|data policy"
)
_READ_CHARS = 2_000


@dataclass(frozen=True)
class ServerError:
    status: int
    """A gateway that answers 200 gives the real one within."""
    names: list[str]
    """Its code, type and parameter."""
    message: str
    names_a_parameter: bool

    @property
    def is_about_the_account(self) -> bool:
        return self.status in (401, 402, 429) or bool(_ABOUT_THE_ACCOUNT.search(self._words))

    @property
    def rejection(self) -> Literal["prompt_too_long", "prompt_refused"] | None:
        if self.is_about_the_account or self.status in (404, 405, 408):
            return None
        if self.status == 413 or _TOO_LONG.search(self._words):
            return "prompt_too_long"
        # A moderation service that is down has refused nothing.
        return "prompt_refused" if self.status < 500 and _REFUSED.search(self._words) else None

    @property
    def _words(self) -> str:
        return re.sub(r"[\s_]+", " ", " ".join([*self.names, self.message[:_READ_CHARS]])).lower()


def read_error(status: int, body: str) -> ServerError:
    """Other fields are left unread, because they may quote the prompt."""
    try:
        error: Any = json.loads(body)
    except (ValueError, RecursionError):
        error = body
    if isinstance(error, list) and error:  # Gemini's.
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        error = {"message": error}
    code, metadata = error.get("code"), error.get("metadata")
    if status == 200 and isinstance(code, int) and 400 <= code < 600:
        status = code
    message = str(error.get("message") or error)
    if isinstance(metadata, dict) and metadata.get("raw"):  # What a gateway was told.
        message += f" {metadata['raw']}"
    names = [str(error[field]) for field in ("code", "type", "param") if error.get(field)]
    return ServerError(status, names, message, bool(error.get("param")))
