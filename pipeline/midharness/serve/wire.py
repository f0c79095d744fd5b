"""Answers and errors, in a form that both OpenAI's and Anthropic's clients read."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from fastapi import Response

from midharness.core.errors import ModelError
from midharness.llm.rejections import read_error
from midharness.llm.server import Body, Refused

_ERROR_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")
_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class AgentReply:
    """For the agent: a whole answer, or the generator's own events as they come."""

    content: Body | AsyncIterator[bytes]
    headers: Mapping[str, str] = field(default_factory=dict)


class Rejected(Exception):
    """The proxy's own answer to a request that it will not serve."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, because a sample may hold a lone surrogate, which UTF-8 cannot.
    return Response(json.dumps(content), status, headers, "application/json")


def error_response(error: Rejected | ModelError) -> Response:
    """The generator's own errors are forwarded as they came."""
    if isinstance(error, Refused):
        headers = {name: error.headers[name] for name in _ERROR_HEADERS if name in error.headers}
        return Response(error.body, error.status, headers)
    return json_response({"type": "error", "error": error_object(error)}, _status(error))


def error_object(error: Rejected | ModelError) -> Body:
    status = _status(error)
    kind = _TYPES.get(status, _TYPES[400] if status < 500 else "server_error")
    made: Body = {"message": str(error), "type": kind, "param": None, "code": status}
    if isinstance(error, Refused):
        given = read_error(status, error.body)
        made |= {"message": given.message, "code": next(iter(given.names), status)}
        # Without a status, this code is how an agent knows to compact its history.
        if given.rejection == "prompt_too_long":
            made["code"] = "context_length_exceeded"
    return made


def status_meant_by(body: str) -> int:
    """For an error that came with the status 200."""
    error = read_error(200, body)
    if error.status != 200:
        return error.status
    names = " ".join(error.names)
    named = (status for status, kind in _TYPES.items() if kind.removesuffix("_error") in names)
    return 400 if error.rejection else next(named, 502)


def _status(error: Rejected | ModelError) -> int:
    return error.status if isinstance(error, Rejected | Refused) else 502
