"""Which errors are about one prompt, in the words of many servers."""

import json

import pytest

from midharness.llm.rejections import read_error
from midharness.teacher.replies import Unusable, read_reply

TOO_LONG = [
    "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
    "Your input exceeds the context window of this model.",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "The input (70123 tokens) is longer than the model's context length (65536 tokens).",
    "Input length (70123 tokens) exceeds the maximum allowed length (65530 tokens).",
    "the request exceeds the available context size, try increasing it",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "input length and `max_tokens` exceed context limit: 198000 + 4096 > 200000",
    "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
    "Input is too long for requested model.",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "Please reduce the length of the messages or completion.",
    "litellm.ContextWindowExceededError: too many tokens",
    "Invalid request: Your request exceeded model token limit: 131072",
]
REFUSED = [
    "The response was filtered due to the prompt triggering the content management policy.",
    "openai/gpt-5.6-sol requires moderation on OpenAI. Your input was flagged for violence.",
    "Content Exists Risk",
    "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO",
    "litellm.ContentPolicyViolationError",
]
OTHERS = [
    (429, "Request too large for gpt-5.6 on tokens per min (TPM): Limit 30000."),
    (500, "context deadline exceeded"),
    (503, "The moderation service is unavailable."),
    (400, "max_tokens is too large: 100000. This model supports at most 16384 completion tokens."),
    (400, "Unsupported parameter: 'temperature'."),
    (400, "Your request was flagged: cyber_policy"),
    (403, "Your account was flagged, and is suspended."),
    (403, "Forbidden"),
]


def forms(status, message):
    error = {"message": message, "code": status}
    yield from (
        (status, json.dumps(body)) for body in (error, {"error": error}, {"error": message})
    )
    yield status, json.dumps([{"error": error}])
    yield status, json.dumps({"detail": message})
    yield status, message
    yield 200, json.dumps({"error": error})
    wrapped = {"message": "Provider returned error", "metadata": {"raw": json.dumps(error)}}
    yield status, json.dumps({"error": wrapped})


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        *((400, message, "prompt_too_long") for message in TOO_LONG),
        *((status, message, "prompt_refused") for message in REFUSED for status in (400, 403)),
        *((status, message, None) for status, message in OTHERS),
    ],
)
def test_the_cause_is_found_in_any_form_and_the_teacher_agrees(status, message, cause):
    for reply in forms(status, message):
        meaning = read_reply(*reply).meaning
        assert read_error(*reply).rejection == cause, reply
        assert (meaning.cause if isinstance(meaning, Unusable) else None) == cause, reply


def test_a_quoted_prompt_is_not_read_as_the_cause():
    error = {"message": "Input was flagged", "metadata": {"flagged_input": "echo $API_KEY"}}

    assert read_error(403, json.dumps({"error": error})).rejection == "prompt_refused"
