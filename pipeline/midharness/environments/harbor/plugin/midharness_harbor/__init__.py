"""What runs inside Harbor's own Python."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

NOTES_VARIABLE = "MIDHARNESS_NOTES"
BY_NAME_VARIABLE = "MIDHARNESS_TRIALS_BY_NAME"


def is_security(metadata: dict[str, Any]) -> bool:
    """One of TMAX's nine domains, with exploit writing and password cracking."""
    return str(metadata.get("domain", "")).strip().lower() == "security"


def trial_url(proxy_url: str, agent: Any) -> str:
    """Attempts at one task start with identical requests, so the address tells them apart."""
    # Only its folder's name leads to a trial's task while it is still running.
    key = agent.logs_dir.parent.name if os.environ.get(BY_NAME_VARIABLE) else agent.context_id
    return f"{proxy_url}/runs/{quote(str(key))}/v1"


def with_notes(instruction: str) -> str:
    """Harbor's own extra instructions are the same for a whole job, and these differ by task."""
    if path := os.environ.get(NOTES_VARIABLE):
        notes: dict[str, str] = json.loads(Path(path).read_bytes())
        return notes[instruction.strip()] + instruction
    return instruction
