"""The teacher's providers: where each is, and how it is recognised.

Each name is also a file in `teacher/providers`, which states what that provider can do.
"""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from midharness.core.addresses import OPENAI


@dataclass(frozen=True)
class Provider:
    title: str
    hosts: str = ""
    """A pattern for its own hosts, which alone are sent `key_env` unasked."""
    key_env: str | None = None
    address: str | None = None
    models: str = ""
    """A pattern for the names of the models that it makes."""


PROVIDERS = {
    "openai": Provider(
        "OpenAI", r"(\w+\.)?api\.openai\.com", "OPENAI_API_KEY", OPENAI, r"(gpt-|o)\d[\w.-]*"
    ),
    "azure": Provider(
        "Azure",
        r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
        "AZURE_OPENAI_API_KEY",
    ),
    "anthropic": Provider(
        "Anthropic",
        r"api\.anthropic\.com",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com/v1",
        r"claude-[\w.-]+",
    ),
    "gemini": Provider(
        "Gemini",
        r"generativelanguage\.googleapis\.com",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        r"gemini-[\w.-]+",
    ),
    "deepseek": Provider(
        "DeepSeek",
        r"api\.deepseek\.com",
        "DEEPSEEK_API_KEY",
        "https://api.deepseek.com/v1",
        # Its open weights, which anyone may serve, are named with capitals.
        r"(?-i:deepseek)-(chat|reasoner|flash|v\d[\w.-]*)",
    ),
    "xai": Provider("xAI", r"api\.x\.ai", "XAI_API_KEY", "https://api.x.ai/v1", r"grok-[\w.-]+"),
    "openrouter": Provider(
        "OpenRouter", r"openrouter\.ai", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"
    ),
    "gateway": Provider("a gateway"),
    "compatible": Provider("an OpenAI-compatible server"),
}


def provider_of(url: str, model: str) -> str:
    if host := provider_at(url):
        return host
    if is_azure(url):
        return "azure"
    maker = maker_of(model)
    # An unknown address is taken to speak OpenAI's API, which Anthropic's cache is no part of.
    if maker and ("/" in model or maker == "anthropic"):
        return "gateway"
    return maker or "compatible"


def provider_at(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        return None
    return next((n for n, p in PROVIDERS.items() if re.fullmatch(p.hosts, parts.hostname)), None)


def is_azure(url: str) -> bool:
    """Also behind a host of the customer's own."""
    return provider_at(url) == "azure" or "api-version=" in urlsplit(url).query


def maker_of(model: str) -> str | None:
    name = unprefixed(model)
    return next(
        (n for n, p in PROVIDERS.items() if re.fullmatch(p.models, name or "?", re.I)), None
    )


def unprefixed(model: str) -> str:
    """A gateway's `openai/gpt-5.6-sol:nitro` is `gpt-5.6-sol`."""
    return model.rpartition("/")[2].partition(":")[0] if "/" in model else model
