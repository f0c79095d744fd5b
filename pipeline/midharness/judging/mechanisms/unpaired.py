"""What the listwise and pointwise mechanisms share: instructions, and a number in a reply."""

from functools import cache

from jinja2 import Template

from midharness.judging.prompts import TEMPLATES
from midharness.judging.verdicts import InvalidReply, answer_objects


@cache
def instructions(listwise: bool) -> str:
    """For templates that have none of their own."""
    source = (TEMPLATES / "unpaired.jinja").read_text(encoding="utf-8")
    return str(Template(source).render(listwise=listwise))


def number(reply: str, key: str, low: int, high: int) -> float:
    # Models often quote a number.
    given = [str(found[key]).strip() for found in answer_objects(reply) if key in found]
    if not given:
        raise InvalidReply(f"no JSON object with {key}")
    if len(set(given)) > 1:
        raise InvalidReply("conflicting answers")
    try:
        value = float(given[0])
    except ValueError:
        raise InvalidReply(f"{key} is not a number") from None
    if not low <= value <= high:
        raise InvalidReply(f"{key} is not from {low} to {high}")
    return value
