"""Which server a teacher is, in a form that is safe to store and to show."""

from urllib.parse import parse_qsl, urlsplit

from midharness.core.addresses import or_openai, plain_address
from midharness.core.api_keys import MIN_KEY_CHARS, without_keys
from midharness.recipe.teacher_settings import Teacher


def address_of(settings: Teacher) -> str:
    """Without credentials or a query."""
    return without_keys(plain_address(or_openai(settings.base_url)))


def without_address_secrets(text: str, settings: Teacher) -> str:
    """An error page may quote the address that was asked for."""
    url = urlsplit(or_openai(settings.base_url))
    parts = [url.query, *(value for _, value in parse_qsl(url.query)), url.password, url.username]
    for part in parts:
        if part and len(part) >= MIN_KEY_CHARS:
            text = text.replace(part, "[hidden]")
    return text
