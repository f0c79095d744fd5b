"""Very long candidates, shortened for display (paper, B.2)."""

from collections.abc import Sequence
from os.path import commonprefix

from midharness.core.ids import digest


def shortened(texts: Sequence[str], limit: int) -> list[str]:
    """Each keeps both ends, and different texts stay different."""
    return [text if len(text) <= limit else _cut(text, texts, limit) for text in texts]


def _cut(text: str, others: Sequence[str], limit: int) -> str:
    half, reach = limit // 2, limit // 16
    head, middle, tail = text[:half], text[half:-half], text[-half:]
    alike = [o for o in others if o != text and o.startswith(head) and o.endswith(tail)]
    if not alike:
        return head + _note(middle) + tail
    # The ends give a judge nothing to choose by, so it also sees where the texts part.
    parting = max(len(commonprefix([text, other])) for other in alike) - half  # noqa: RUF071
    start, end = max(parting - reach, 0), parting + reach
    return head + _note(middle[:start]) + middle[start:end] + _note(middle[end:]) + tail


def _note(left_out: str) -> str:
    if not left_out:
        return ""
    return f"\n[{len(left_out)} characters omitted, fingerprint {digest(left_out)[:8]}]\n"
