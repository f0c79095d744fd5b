"""What a server's address says about it."""

import ipaddress
import os
from urllib.parse import urlsplit

OPENAI = "https://api.openai.com/v1"


def or_openai(base_url: str | None) -> str:
    """The address that OpenAI's SDK would use."""
    return base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI


def plain_address(url: str) -> str:
    """One spelling for each server, without the credentials or query that it may hold."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower() + parts.path.rstrip("/")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
