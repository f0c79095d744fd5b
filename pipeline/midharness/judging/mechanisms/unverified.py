"""No verification: the first valid candidate runs."""

from midharness.judging.inquiry import Inquiry
from midharness.judging.mechanisms.tournament import Selection, first_runnable


async def choose(inquiry: Inquiry) -> Selection:
    return first_runnable(inquiry.candidates)
