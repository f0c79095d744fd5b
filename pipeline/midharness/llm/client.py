"""Connecting to an OpenAI-compatible server."""

import os

from openai import AsyncOpenAI

from midharness.core.api_keys import holds_a_key
from midharness.core.errors import RecipeError


def open_client(
    base_url: str | None, api_key_env: str, *, timeout: float, max_retries: int
) -> AsyncOpenAI:
    """Without `base_url`, the SDK takes `OPENAI_BASE_URL`, or else OpenAI's own."""
    key = os.environ.get(holds_a_key(api_key_env), "").strip()
    if not key and not (base_url or os.environ.get("OPENAI_BASE_URL")):
        raise RecipeError(
            f"OpenAI's API needs a key, and {api_key_env} is not set. "
            "Export it, or set base_url to a server of your own."
        )
    # The HTTP library would refuse such a key, and quote it in a form that escapes masking.
    if not (key.isascii() and key.isprintable()):
        raise RecipeError(
            f"{api_key_env} holds a line break or another character that no key has. Set it again."
        )
    # The SDK insists on a key, though most local servers want none.
    return AsyncOpenAI(
        base_url=base_url, api_key=key or "none", timeout=timeout, max_retries=max_retries
    )
