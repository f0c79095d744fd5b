"""Terminus-2, naming its trial to the proxy."""

# mypy: disable-error-code="import-not-found, misc"

from typing import Any

from harbor.agents.terminus_2 import Terminus2

from . import trial_url, with_notes


class Agent(Terminus2):
    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        # Harbor gives an agent its trial's id only after constructing it, and with it its client.
        self._llm._api_base = trial_url(self.options.api_base, self)
        await super().run(with_notes(instruction), environment, context)
