"""Which server a teacher is, in a form that is safe to store and to show."""

import os
from urllib.parse import parse_qsl, urlsplit

from midharness.core.api_keys import MIN_KEY_CHARS, without_keys
from midharness.core.teacher_settings import Teacher

OPENAI_ADDRESS = "https://api.openai.com/v1"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def address_of(settings: Teacher) -> str:
    """Without credentials or a query."""
    url = urlsplit(_url(settings))
    host = url.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))
    return without_keys(f"{url.scheme}://{host}{url.path.rstrip('/')}")


def without_address_secrets(text: str, settings: Teacher) -> str:
    """An error page may quote the address that was asked for."""
    url = urlsplit(_url(settings))
    parts = [url.query, *(value for _, value in parse_qsl(url.query)), url.password, url.username]
    for part in parts:
        if part and len(part) >= MIN_KEY_CHARS:
            text = text.replace(part, "[hidden]")
    return text


def _url(settings: Teacher) -> str:
    return settings.base_url or os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI_ADDRESS
