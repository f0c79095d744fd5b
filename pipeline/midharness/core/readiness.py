"""Whether something that a stage needs is ready."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    """Unless all is well, it ends with the next step."""
