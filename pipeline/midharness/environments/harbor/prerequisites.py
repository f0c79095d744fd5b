"""What must work before a trial is worth starting, or a crashed one is worth believing."""

import asyncio
from collections.abc import Awaitable, Set
from typing import Any

from midharness.core.api_keys import error_without_keys
from midharness.core.errors import ModelError
from midharness.core.readiness import Check
from midharness.environments.harbor.installation import HarborError, Installation, find_harbor
from midharness.environments.harbor.job_config import agent_config, environment_config
from midharness.llm.probing import check_server
from midharness.llm.server import connected
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import GeneratorSpec
from midharness.trajectories.tool_calls import BASH_TOOL

_KEPT = "Finished trials are kept."
_AGENT_FIXES = {
    "vanillux2": "Run `git clone https://github.com/hamishivi/tmax`, and list that folder in "
    "the recipe's harbor.python_path. Installing it with pip leaves out its prompts.",
    "terminus-2": "Check collect.harbor.agent_options.",
}


async def check_generator(generator: GeneratorSpec, settings: Harbor) -> None:
    if (server := generator.server) is None:
        return
    for check in await check_server(server, seconds=30):
        if check.result == "failed":
            raise ModelError(f"The generator is not working: {check.detail} {_KEPT}")
    body: dict[str, Any] = {"messages": [{"role": "user", "content": "Ready?"}], "max_tokens": 1}
    if settings.agent == "vanillux2":
        # vLLM refuses tools unless it was started with a parser for them.
        body["tools"] = [BASH_TOOL]
    # A busy server may keep even one token waiting for minutes.
    async with connected(server, timeout=300, max_retries=1) as model:
        try:
            await model.post({"model": server.model, **body})
        except ModelError as error:
            raise ModelError(f"{error} docs/collecting.md shows how to start it. {_KEPT}") from None


async def check_environment(harbor: Installation, settings: Harbor) -> None:
    await harbor.ask(
        "environment",
        environment_config(settings),
        subject=f"the {settings.environment} environment",
        fix="Fix that, or set collect.harbor.environment to another. Finished trials are kept.",
    )


async def check_agent(harbor: Installation, generator: GeneratorSpec, settings: Harbor) -> None:
    config = agent_config(generator, settings, proxy_url="http://127.0.0.1")
    fix = _AGENT_FIXES[settings.agent]
    await harbor.ask("agent", config, subject=f"the {settings.agent} agent", fix=fix)


async def readiness(settings: Harbor, generator: GeneratorSpec, withheld: Set[str]) -> list[Check]:
    try:
        harbor = await asyncio.to_thread(find_harbor, settings, withheld)
    except HarborError as error:
        return [Check("Harbor", "failed", str(error))]

    async def part(name: str, subject: str, check: Awaitable[None]) -> Check:
        try:
            await check
        except HarborError as problem:
            return Check(f"Harbor's {name}", "failed", error_without_keys(str(problem)))
        return Check(f"Harbor's {name}", "ok", f"{subject} is ready.")

    parts = await asyncio.gather(
        part("environment", settings.environment, check_environment(harbor, settings)),
        part("agent", settings.agent, check_agent(harbor, generator, settings)),
    )
    return [Check("Harbor", "ok", str(harbor.program)), *parts]
