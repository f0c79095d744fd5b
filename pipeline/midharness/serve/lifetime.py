"""Running the proxy as a program, until a signal ends it."""

import asyncio
import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from midharness.core.errors import RecipeError
from midharness.core.folder import DataFolder
from midharness.core.recipe import Recipe
from midharness.serve.recording import JOURNAL, write_runs
from midharness.serve.server import running_proxy

log = logging.getLogger(__name__)


async def serve_until_stopped(recipe: Recipe, record: Path | None, **options: Any) -> None:
    """Ctrl-C and SIGTERM both end it in good order."""
    if record and DataFolder(record).runs.exists() and not (record / JOURNAL).exists():
        raise RecipeError(
            f"{record} holds a runs.jsonl that recording would replace. "
            "Give --record a folder of its own, and import that."
        )
    stop = asyncio.Event()
    async with running_proxy(recipe, record=record, **options) as root:
        for number in signal.SIGINT, signal.SIGTERM:
            with suppress(NotImplementedError):  # Windows
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        log.info("Serving %s. Set your agent's base URL to %s/v1", recipe.model, root)
        await stop.wait()
    if record:
        log.info("Wrote %d runs to %s.", write_runs(record), DataFolder(record).runs)
