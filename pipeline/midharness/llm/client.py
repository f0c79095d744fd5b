"""Connecting to a server through its SDK, with no credential but the one named for it."""

import os
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from midharness.core.addresses import is_loopback, or_openai
from midharness.core.api_keys import holds_a_key
from midharness.core.errors import RecipeError
from midharness.recipe.providers import PROVIDERS, is_azure

if TYPE_CHECKING:  # Each takes a second to import.
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI


def open_client(
    base_url: str | None, api_key_env: str | None, *, timeout: float, max_retries: int
) -> "AsyncOpenAI":
    """Without `base_url`, the address is `OPENAI_BASE_URL`, or else OpenAI's own."""
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    url = or_openai(base_url)
    options = _options(url, api_key_env, DefaultAsyncHttpxClient)
    client = AsyncOpenAI(timeout=timeout, max_retries=max_retries, **options)
    if api_key_env != "OPENAI_API_KEY":
        # The SDK reads these from the environment too, and they belong with that key.
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}
    if is_azure(url):
        client._custom_headers = {**client._custom_headers, "api-key": client.api_key}
    return client


def open_anthropic(
    base_url: str, api_key_env: str | None, *, timeout: float, max_retries: int
) -> "AsyncAnthropic":
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

    options = _options(base_url, api_key_env, DefaultAsyncHttpxClient)
    options["base_url"] = options["base_url"].rstrip("/").removesuffix("/v1")
    client = AsyncAnthropic(timeout=timeout, max_retries=max_retries, **options)
    if api_key_env != "ANTHROPIC_API_KEY":
        client._custom_headers = {}
    return client


def _options(url: str, api_key_env: str | None, http_client: type) -> dict[str, Any]:
    key = os.environ.get(holds_a_key(api_key_env), "").strip() if api_key_env else ""
    for provider in PROVIDERS.values():
        if not key and url.rstrip("/") == provider.address:
            raise RecipeError(
                f"{provider.title}'s API needs a key, and {api_key_env or 'api_key_env'} is not "
                "set. Export it, or set base_url to a server of your own."
            )
    # The HTTP library would refuse such a key, and quote it in a form that escapes masking.
    if not (key.isascii() and key.isprintable()):
        raise RecipeError(
            f"{api_key_env} holds a line break or another character that no key has. Set it again."
        )
    parts = urlsplit(url)
    return {
        # The SDKs would put a request's path after the query.
        "base_url": parts._replace(query="", fragment="").geturl(),
        "default_query": dict(parse_qsl(parts.query)),
        "api_key": key or "none",  # They insist on one, though most local servers want none.
        # A web proxy from the environment would get the key, and could not reach this machine.
        "http_client": http_client(trust_env=not is_loopback(parts.hostname or "")),
    }
