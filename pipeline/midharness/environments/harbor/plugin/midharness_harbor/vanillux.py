"""Vanillux2, naming its trial to the proxy and surviving slow commands."""

# mypy: disable-error-code="import-not-found, misc"

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from harbor.environments.base import ExecResult
from Vanillux2Agent import Vanillux2Agent

from . import trial_url, with_notes

# Each request blocks a thread, and Python's own pool has only cores + 4. Threads start on demand.
_THREADS = ThreadPoolExecutor(max_workers=4_096)


class UnpatchedAgent(Vanillux2Agent):
    """Every step is TMAX's own."""

    def __init__(self, *args: Any, api_base: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._proxy_url = api_base

    async def setup(self, environment: Any) -> None:
        # Its own ten seconds are too few on a busy machine. Harbor's limit on set-up still holds.
        patient = SimpleNamespace(exec=lambda command, **_: environment.exec(command=command))
        await super().setup(patient)

    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        asyncio.get_running_loop().set_default_executor(_THREADS)
        self.api_base = trial_url(self._proxy_url, self)
        await super().run(with_notes(instruction), environment, context)


class Agent(UnpatchedAgent):
    async def _execute_bash(self, command: str, environment: Any) -> Any:
        try:
            return await super()._execute_bash(command, environment)
        except RuntimeError as error:
            # Docker and Podman raise, which would end the run. Daytona answers like this.
            if not str(error).startswith("Command timed out"):
                raise
            return ExecResult(stdout="", stderr=str(error), return_code=124)
