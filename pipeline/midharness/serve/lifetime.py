"""Running the proxy as a program, until a signal ends it."""

import asyncio
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from midharness.core.errors import RecipeError
from midharness.core.figures import counted
from midharness.recipe.specs import VerifierSpec
from midharness.serve.recording import write_runs
from midharness.serve.server import running_proxy
from midharness.store.folders import DataFolder
from midharness.trajectories.recorded.steps import JOURNAL
from midharness.verifier.evidence import what_to_serve

log = logging.getLogger(__name__)


async def serve_until_stopped(verifier: VerifierSpec, record: Path | None, **options: Any) -> None:
    """Ctrl-C, SIGTERM and the closing of its terminal all end it in good order."""
    if record and DataFolder(record).runs.exists() and not (record / JOURNAL).exists():
        raise RecipeError(
            f"{record} holds a runs.jsonl that is not a recording's. "
            "Give --record a folder of its own, and import that."
        )
    stop, generator, served = asyncio.Event(), verifier.base, what_to_serve(verifier)
    async with running_proxy(
        generator, served.spec, record=record, why=served.why, **options
    ) as root:
        for number in _stop_signals():
            with suppress(NotImplementedError):  # Windows
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        log.info(
            "Serving %s with %s. Set your agent's base URL to %s/v1",
            generator.weights,
            served,
            root,
        )
        await stop.wait()
    if record:
        log.info("Wrote %s to %s.", counted(write_runs(record), "run"), DataFolder(record).runs)


def _stop_signals() -> list[signal.Signals]:
    # Under nohup a hang-up is ignored, and must stay so.
    hears_hang_up = sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hears_hang_up else [])]
