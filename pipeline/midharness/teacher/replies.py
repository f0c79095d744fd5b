"""What a raw reply means: an answer, a failed question, a reason to retry, or a reason to stop."""

import json
import re
from dataclasses import dataclass
from typing import Any

from midharness.core.records import encodable
from midharness.llm.rejections import ServerError, read_error
from midharness.teacher.prices import BilledTokens
from midharness.teacher.usage import read_usage, stated_cost

_BILLING = {
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_hard_limit_reached",
    "insufficient_quota",
}
_NO_CREDIT = re.compile(r"(?i)credit balance|insufficient (balance|credit)|usage limits?\b")
_NAMED_REFUSALS = {"invalid_prompt", "bio_policy", "content_filter"}
_ABOUT_A_SETTING = re.compile(
    r"(?i)param|unsupported|not (support|permitted|available)|unknown|unrecogni|model|schema|tier"
)
_RETRIED_STATUSES = {408, 409, 429}
_DETAIL_CHARS = 300
_PASSING_TROUBLE = re.compile(r"(?i)rate.?limit|overload|server_error|unavailable|timeout")
# Cut short on its way, or streamed unasked.
_GARBLED_REPLY = re.compile(r'(?s)\s*(\{|data:|event:).*"(choices|output|object)"')


@dataclass(frozen=True)
class Unusable:
    """This question failed. It is asked again only on request."""

    cause: str
    detail: str = ""


@dataclass(frozen=True)
class Transient:
    """The question is still open."""

    detail: str


@dataclass(frozen=True)
class Stray(Transient):
    """Something other than a model answered, such as a sign-in page."""


@dataclass(frozen=True)
class Fatal:
    """The question is still open, and no other should be sent."""

    detail: str
    advice: str


@dataclass(frozen=True)
class Flagged(Fatal):
    """The provider takes the prompt's run for an attack."""


@dataclass(frozen=True)
class Unexplained(Fatal):
    """A bad request, for no reason that we know. The prompt or a setting may be at fault."""


@dataclass(frozen=True)
class Reply:
    meaning: str | Unusable | Transient | Fatal
    """The answer's text, if there is one."""
    usage: BilledTokens | None = None
    tier: str = "default"
    stated_usd: float = 0.0
    """A gateway's own bill."""
    from_a_model: bool = False


def read_reply(status: int | None, body: str) -> Reply:
    """For every API alike. Without a status, `body` says what went wrong."""
    if status is None:
        return Reply(Transient(body))
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        content = None
    is_garbled = content is None and bool(_GARBLED_REPLY.match(body))
    if not isinstance(content, dict):
        content = {"message": body}
    usage, choices = read_usage(content.get("usage")), content.get("choices")
    from_a_model = is_garbled or bool(
        usage or isinstance(content.get("output"), list) or (isinstance(choices, list) and choices)
    )
    meaning: str | Unusable | Transient | Fatal
    if status != 200 or content.get("error"):
        meaning = _error(read_error(status, body))
    else:
        try:
            meaning = _answer(content)
        except (LookupError, TypeError, AttributeError):
            meaning = Transient(f"not a model's reply: {_brief(body)}")
    if isinstance(meaning, Transient) and not from_a_model and _is_stray(status, content, body):
        meaning = Stray(f"not a model's reply: HTTP {status} {_brief(body)}")
    tier = str(content.get("service_tier") or "default")
    return Reply(meaning, usage, tier, stated_cost(content.get("usage")), from_a_model)


def _is_stray(status: int, content: dict[str, Any], body: str) -> bool:
    """Gateways report rate limits and outages with status 200 too."""
    if status != 200:
        return False
    within = read_error(status, body).status
    is_passing = _PASSING_TROUBLE.search(body) or within == 429 or within >= 500
    return not (content.get("error") and is_passing)


def _answer(content: dict[str, Any]) -> str | Unusable | Transient:
    if "choices" in content:
        return _chat(content["choices"][0])
    return _message(content) if "stop_reason" in content else _response(content)


def _message(message: dict[str, Any]) -> str | Unusable:
    text = "".join(part["text"] for part in message["content"] if part["type"] == "text")
    if (reason := message["stop_reason"]) == "refusal":
        return Unusable("refusal", _brief(text))
    if reason not in ("end_turn", "stop_sequence"):
        return _incomplete("max_output_tokens" if reason == "max_tokens" else reason)
    return text


def _response(response: dict[str, Any]) -> str | Unusable | Transient:
    if response["status"] == "incomplete":
        return _incomplete((response.get("incomplete_details") or {}).get("reason"))
    if response["status"] != "completed":
        return Transient(f"the response is {_brief(response['status'])}")
    parts = [
        part
        for item in response["output"]
        if item["type"] == "message" and item.get("phase") in (None, "final_answer")
        for part in item["content"]
    ]
    if refusals := [part.get("refusal") for part in parts if part["type"] == "refusal"]:
        return Unusable("refusal", _brief(refusals[0]))
    return "".join(part["text"] for part in parts if part["type"] == "output_text")


def _chat(choice: dict[str, Any]) -> str | Unusable | Transient:
    # Gemini adds the category, as in "content_filter: PROHIBITED_CONTENT".
    reason = str(choice.get("finish_reason")).partition(":")[0]
    if reason in ("length", "content_filter"):
        return _incomplete("max_output_tokens" if reason == "length" else reason)
    if choice.get("error") and (error := read_error(200, json.dumps(choice))).rejection:
        return Unusable(error.rejection, _brief(error.message))
    if reason in ("abort", "error", "insufficient_system_resource"):
        return Transient(f"the server ended the reply with {reason}")
    if refusal := choice["message"].get("refusal"):
        return Unusable("refusal", _brief(refusal))
    content = choice["message"].get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _incomplete(reason: object) -> Unusable:
    cause = reason if reason in ("max_output_tokens", "content_filter") else "incomplete"
    return Unusable(str(cause), f"the reply was cut off: {_brief(reason)}")


def _error(error: ServerError) -> Unusable | Transient | Fatal:
    status, names = error.status, error.names
    detail = f"{_brief(' '.join([f'HTTP {status}', *names]))}: {_brief(error.message)}"
    # A gateway passes the code on inside its own message.
    if "cyber_policy" in names or "cyber_policy" in error.message:
        return Flagged(
            detail,
            "That run will not be sent there again. The provider may have suspended your "
            "organization's access, and more such requests make that worse. Settle it with the "
            "provider, and take out the other runs about security",
        )
    is_broke = status != 429 and _NO_CREDIT.search(error.message)
    if status == 402 or is_broke or _BILLING.intersection(names):
        return Fatal(detail, "Add credit or raise the account's limit")
    if cause := min(_NAMED_REFUSALS.intersection(names), default=error.rejection):
        return Unusable(cause, detail)
    if status == 200 or status >= 500 or status in _RETRIED_STATUSES:
        return Transient(detail)
    if status in (404, 405):
        return Fatal(detail, "Check teacher.model, teacher.api and teacher.base_url")
    if status in (401, 403) or error.is_about_the_account:
        return Fatal(
            detail, "Check that teacher.api_key_env names this server's key, and check its account"
        )
    is_explained = error.names_a_parameter or _ABOUT_A_SETTING.search(detail)
    kind = Unexplained if status in (400, 422) and not is_explained else Fatal
    return kind(detail, "Change the teacher setting that the server rejects")


def _brief(text: object) -> str:
    return str(encodable(" ".join(str(text).split())[:_DETAIL_CHARS]))
