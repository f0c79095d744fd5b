"""Connecting to an OpenAI-compatible server."""

import os
from urllib.parse import urlsplit

from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from midharness.core.addresses import OPENAI, is_loopback, or_openai
from midharness.core.api_keys import holds_a_key
from midharness.core.errors import RecipeError


def open_client(
    base_url: str | None, api_key_env: str | None, *, timeout: float, max_retries: int
) -> AsyncOpenAI:
    """Without `base_url`, the address is `OPENAI_BASE_URL`, or else OpenAI's own."""
    url = or_openai(base_url)
    key = os.environ.get(holds_a_key(api_key_env), "").strip() if api_key_env else ""
    if not key and url == OPENAI:
        raise RecipeError(
            f"OpenAI's API needs a key, and {api_key_env or 'api_key_env'} is not set. "
            "Export it, or set base_url to a server of your own."
        )
    # The HTTP library would refuse such a key, and quote it in a form that escapes masking.
    if not (key.isascii() and key.isprintable()):
        raise RecipeError(
            f"{api_key_env} holds a line break or another character that no key has. Set it again."
        )
    # A web proxy from the environment would get the key, and could not reach this machine.
    is_local = is_loopback(urlsplit(url).hostname or "")
    client = AsyncOpenAI(
        base_url=url,
        api_key=key or "none",  # The SDK insists on one, though most local servers want none.
        timeout=timeout,
        max_retries=max_retries,
        http_client=DefaultAsyncHttpxClient(trust_env=not is_local),
    )
    if api_key_env != "OPENAI_API_KEY":
        # The SDK reads these from the environment too, and they belong with that key.
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}
    return client
