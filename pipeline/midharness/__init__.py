"""Distil a verifier for terminal agents, and put it to work.

with midharness.Selector("tmax-9b") as selector:
    command = candidates[selector.select(task, candidates, history).chosen]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from midharness.judging.mechanisms.tournament import Selection
    from midharness.verifier.api import AsyncSelector, Selector

__all__ = ["AsyncSelector", "Selection", "Selector"]


def __getattr__(name: str) -> object:
    # On demand, because every command imports this package first.
    if name in __all__:
        return getattr(import_module("midharness.verifier.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
