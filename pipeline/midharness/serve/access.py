"""Who may use the proxy."""

import os
from collections.abc import Mapping
from secrets import compare_digest
from urllib.parse import urlsplit

from midharness.core.addresses import is_loopback
from midharness.core.errors import RecipeError
from midharness.serve.wire import Rejected

KEY_VARIABLE = "MIDHARNESS_API_KEY"


def proxy_key(host: str) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and not is_loopback(host):
        raise RecipeError(
            f"On {host or 'every address'}, anyone who can reach this machine could use your "
            f"models. Export {KEY_VARIABLE} and give agents that key, or serve on 127.0.0.1."
        )
    return key or None


def admit(headers: Mapping[str, str], key: str | None) -> None:
    if key is not None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
        if not any(compare_digest(text.encode("latin-1"), key.encode()) for text in given):
            raise Rejected(401, f"Wrong API key. Send the value of the proxy's {KEY_VARIABLE}.")
    # A page sends Origin with every POST. One that rebinds its name to loopback keeps its Host.
    elif "origin" in headers or not is_loopback(_host_name(headers.get("host", ""))):
        raise Rejected(
            403,
            "Without a key, the proxy serves only programs that call it by a loopback address. "
            f"For browsers and other host names, start it with {KEY_VARIABLE} set.",
        )


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
