"""Whether a server is up, takes our key and has the model. Nothing here is paid for."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from openai import APIConnectionError, APIStatusError
from pydantic import BaseModel, ValidationError

from midharness.core.addresses import plain_address
from midharness.core.api_keys import error_without_keys
from midharness.core.errors import MidharnessError
from midharness.core.readiness import Check
from midharness.llm.client import open_client
from midharness.recipe.providers import provider_at
from midharness.recipe.specs import Endpoint

SERVER_SECONDS = 5


_SHOWN_MODELS = 5


class _ListedModel(BaseModel):
    id: str
    owned_by: object = None


class _ModelList(BaseModel):
    data: list[_ListedModel]


async def check_server(
    server: Endpoint, adapter: Path | None = None, seconds: float | None = None
) -> list[Check]:
    """`adapter` is the export's folder, if the model is one."""
    seconds = seconds or SERVER_SECONDS
    role, url, variable = server.role, plain_address(server.base_url), server.api_key_env
    try:
        client = open_client(server.base_url, variable, timeout=seconds, max_retries=0)
    except MidharnessError as error:
        return [Check(f"{role} key", "failed", str(error))]
    unset = f"{variable or f'{role}.api_key_env'} is not set, so no key is sent."
    found = f"{variable} is set." if variable and os.environ.get(variable, "").strip() else unset
    key = Check(f"{role} key", "ok", found)
    async with client:
        if provider_at(url):
            return [key]
        try:
            async with asyncio.timeout(seconds):
                reply = await client.get("/models", cast_to=bytes)
        except (APIConnectionError, TimeoutError):
            fix = f"Start it, or correct {role}.base_url."
            return [key, Check(role, "failed", f"{url} does not answer. {fix}")]
        except APIStatusError as error:
            if error.status_code not in (401, 403):
                return [key, _error_reply(server, error.status_code)]
            fix = f"Export its key in the variable that {role}.api_key_env names."
            refusal = f"{url} refuses the request with HTTP {error.status_code}. {found} {fix}"
            return [replace(key, result="failed", detail=refusal)]
    return [key, _listing(server, adapter, reply)]


def _error_reply(server: Endpoint, code: int) -> Check:
    url = plain_address(server.base_url)
    fix = f"Read its log, and see that {server.role}.base_url ends as it should, often in /v1."
    detail = f"{url} answers a request for its models with HTTP {code}. {fix}"
    # Not every server that completes chats has a list of models.
    return Check(server.role, "warning" if code in (404, 405) else "failed", detail)


def _listing(server: Endpoint, adapter: Path | None, reply: bytes) -> Check:
    role, url, name = server.role, plain_address(server.base_url), server.model
    try:
        models = _ModelList.model_validate_json(reply).data
    except ValidationError:
        fix = f"Set {role}.base_url to an OpenAI-compatible server."
        return Check(role, "failed", f"{url} answers, but not with a list of models. {fix}")
    served = [model.id for model in models]
    if any(model.owned_by == "llamacpp" for model in models):
        return Check(role, "ok", f"{url} is a llama-server, which takes any name.")
    if name in served:
        return Check(role, "ok", f"{url} serves {name}.")
    names = [error_without_keys(each)[:100] for each in served[:_SHOWN_MODELS]]
    shown = ", ".join(names) + (" and more" if served[_SHOWN_MODELS:] else "")
    start = f"Start it as {adapter / 'serve.sh'} does" if adapter else f"Serve {name}"
    fix = f"{start}, or set {role}.model to the server's name for it."
    return Check(role, "failed", f"{url} serves {shown or 'no model'}, not {name}. {fix}")
