"""Telling a verifier that was out from one that answered badly."""

from collections.abc import Sequence

from midharness.judging.calls import Call, outage_in


def verifier_outage(calls: Sequence[Call], fallback: str | None) -> str | None:
    """The cause, if a step's choice says nothing about the verifier."""
    return fallback if fallback in (VERIFIER_CRASHED, VERIFIER_TIMED_OUT) else outage_in(calls)


VERIFIER_CRASHED = "the verifier failed"


VERIFIER_TIMED_OUT = "the verifier took longer than verifier.step_seconds"
