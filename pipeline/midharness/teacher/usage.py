"""What a reply says that it used and cost, in the spellings of any provider or gateway."""

import math
import re
from typing import Any

from midharness.teacher.prices import BilledTokens

_CACHE_READ = re.compile(r"cached_tokens|cache_read_(input_)?tokens|prompt_cache_hit_tokens")
_CACHE_WRITE = re.compile(r"(?i).*(cache.*(writ|creat)|(writ|creat).*cache).*")
_THINKING = re.compile(r"(?i).*(reasoning|thinking|thought).*")


def read_usage(stated: Any) -> BilledTokens | None:
    """Where the counts can be read in two ways, the dearer is taken."""
    if not isinstance(stated, dict):
        return None
    read, written = ("prompt", "completion") if "prompt_tokens" in stated else ("input", "output")
    prompt, visible = stated.get(f"{read}_tokens"), stated.get(f"{written}_tokens")
    if type(prompt) is not int or type(visible) is not int or min(prompt, visible) < 0:
        return None
    cache_read, cache_write = _largest(stated, _CACHE_READ), _largest(stated, _CACHE_WRITE)
    cached, total = cache_read + cache_write, _count(stated.get("total_tokens"))
    # Anthropic counts cached tokens beside the input, where others count them within it.
    is_anthropic = read == "input" and "cache_creation_input_tokens" in stated and not total
    if is_anthropic or cached > prompt:
        prompt += cached
    thinking = _largest(stated, _THINKING)
    output = max(visible + thinking if thinking > visible else visible, total - prompt)
    return BilledTokens(prompt, cache_read, cache_write, output, thinking_apart=output - visible)


def stated_cost(stated: Any) -> float:
    """A gateway's own bill in USD, or 0."""
    if not isinstance(stated, dict):
        return 0.0
    cost, details = stated.get("cost"), stated.get("cost_details")
    usd = _amount(cost.get("total_cost") if isinstance(cost, dict) else cost)
    # With the user's own key, a gateway's cost is only its fee.
    if stated.get("is_byok") and isinstance(details, dict):
        usd += _amount(details.get("upstream_inference_cost"))
    return max(usd, _amount(stated.get("cost_in_usd_ticks")) / 1e10)


def _largest(stated: dict[str, Any], name: re.Pattern[str]) -> int:
    """One count often stands both at the top and among the details."""
    groups = [stated, *(value for value in stated.values() if isinstance(value, dict))]
    found = (value for group in groups for key, value in group.items() if name.fullmatch(key))
    return max(
        (sum(map(_count, v.values())) if isinstance(v, dict) else _count(v) for v in found),
        default=0,
    )


def _count(value: object) -> int:
    return int(_amount(value))


def _amount(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return number if math.isfinite(number) and number > 0 else 0.0
