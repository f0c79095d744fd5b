"""What must work before a trial is worth starting, or a crashed one is worth believing."""

from typing import Any

from openai import APIError

from midharness.core.api_keys import error_without_keys
from midharness.core.errors import ModelError
from midharness.environments.harbor.installation import Installation
from midharness.environments.harbor.job_config import agent_config, environment_config
from midharness.llm.client import open_client
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.trajectories.conversation import BASH_TOOL
from midharness.workflow.needs import generator_server

_AGENT_FIXES = {
    "vanillux2": "Run `git clone https://github.com/hamishivi/tmax`, and list that folder in "
    "collect.harbor.python_path. Installing it with pip leaves out its prompts.",
    "terminus-2": "Check collect.harbor.agent_options.",
}


async def check_services(harbor: Installation, recipe: Recipe, settings: Harbor) -> None:
    await check_generator(recipe, settings)
    await check_environment(harbor, settings)


async def check_generator(recipe: Recipe, settings: Harbor) -> None:
    generator = generator_server(recipe)
    if generator.base_url is None:
        return
    name = generator.model
    body: dict[str, Any] = {"messages": [{"role": "user", "content": "Ready?"}], "max_tokens": 1}
    if settings.agent == "vanillux2":
        # vLLM refuses tools unless it was started with a parser for them.
        body["tools"] = [BASH_TOOL]
    # A busy server may keep even one token waiting for minutes.
    client = open_client(generator.base_url, generator.api_key_env, timeout=300, max_retries=1)
    async with client:
        try:
            served = [model.id async for model in client.models.list(timeout=30)]
            if name not in served:
                raise ModelError(
                    f"{generator.base_url} serves {', '.join(served) or 'no model'}, not {name}. "
                    f"Serve {name}, or set generator.model to the server's name for it."
                )
            await client.post("/chat/completions", body={"model": name, **body}, cast_to=object)
        except APIError as error:
            raise ModelError(
                f"The generator at {generator.base_url} is not working: "
                f"{error_without_keys(str(error))}\nStart it as docs/collecting.md "
                "shows, then run this again. Finished trials are kept."
            ) from None


async def check_environment(harbor: Installation, settings: Harbor) -> None:
    await harbor.ask(
        "environment",
        environment_config(settings),
        subject=f"the {settings.environment} environment",
        fix="Fix that, or set collect.harbor.environment to another. Finished trials are kept.",
    )


async def check_agent(harbor: Installation, recipe: Recipe, settings: Harbor) -> None:
    config = agent_config(recipe, settings, proxy_url="http://127.0.0.1")
    fix = _AGENT_FIXES[settings.agent]
    await harbor.ask("agent", config, subject=f"the {settings.agent} agent", fix=fix)
