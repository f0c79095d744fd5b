"""Whether the teacher is somebody else's service."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from midharness.recipe.teacher_settings import Teacher


def is_hosted(teacher: Teacher) -> bool:
    """A provider's model is hosted even behind a gateway on this machine."""
    if teacher.kind != "openai":
        return False
    host = urlsplit(teacher.address).hostname or ""
    return teacher.provider_name != "compatible" or not _is_private(host)


def _is_private(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
