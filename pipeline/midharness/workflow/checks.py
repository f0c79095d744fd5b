"""Whether keys, servers, Harbor and GPUs are ready. Nothing here is paid for."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ValidationError

from midharness.core.api_keys import error_without_keys
from midharness.core.errors import MidharnessError
from midharness.workflow.needs import Compute, HarborJobs, Need, Server
from midharness.workflow.plan import Standing

SERVER_SECONDS = 5
_SHOWN_MODELS = 5


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    """Unless all is well, it ends with the next step."""


class _Served(BaseModel):
    id: str


class _ModelList(BaseModel):
    data: list[_Served]


def run_checks(standings: Sequence[Standing]) -> list[Check]:
    """What only finished stages need cannot fail, and is left out if it is slow to check."""
    due = [need for each in standings if each.state != "done" for need in each.planned.needs]
    needs: list[Need] = []
    for need in (need for each in standings for need in each.planned.needs):
        if need not in needs and (isinstance(need, Server) or need in due):
            needs.append(need)

    remote = [need for need in needs if not isinstance(need, Compute)]

    async def check_all() -> list[list[Check]]:
        return await asyncio.gather(
            *(_server(need) if isinstance(need, Server) else _harbor(need) for need in remote)
        )

    checks = []
    for need, found in zip(remote, asyncio.run(check_all()), strict=True):
        is_early = isinstance(need, Server) and need.adapter and not need.adapter.exists()
        excuse = "No stage left needs it." if need not in due else None
        excuse = "It is needed only after `export`." if is_early else excuse
        checks += [_excused(check, excuse) for check in found]
    # Last, since importing torch would hold up the requests until they time out.
    return [*dict.fromkeys(checks), *([_gpus()] if Compute() in needs else [])]


def _excused(check: Check, excuse: str | None) -> Check:
    if check.result != "failed" or not excuse:
        return check
    return replace(check, result="warning", detail=f"{check.detail} {excuse}")


async def _server(server: Server) -> list[Check]:
    from openai import APIConnectionError, APIStatusError

    from midharness.llm.client import open_client

    role, url, variable = server.role, server.base_url, server.api_key_env
    try:
        client = open_client(url, variable, timeout=SERVER_SECONDS, max_retries=0)
    except MidharnessError as error:
        return [Check(f"{role} key", "failed", str(error))]
    unset = f"{variable or f'{role}.api_key_env'} is not set, so no key is sent."
    found = f"{variable} is set." if variable and os.environ.get(variable, "").strip() else unset
    key = Check(f"{role} key", "ok", found)
    async with client:
        if url is None:
            return [key]
        try:
            async with asyncio.timeout(SERVER_SECONDS):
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
    return [key, _listing(server, reply)]


def _error_reply(server: Server, code: int) -> Check:
    fix = f"Read its log, and see that {server.role}.base_url ends as it should, often in /v1."
    detail = f"{server.base_url} answers a request for its models with HTTP {code}. {fix}"
    # Not every server that completes chats has a list of models.
    return Check(server.role, "warning" if code in (404, 405) else "failed", detail)


def _listing(server: Server, reply: bytes) -> Check:
    role, url, name = server.role, server.base_url, server.model
    try:
        served = [model.id for model in _ModelList.model_validate_json(reply).data]
    except ValidationError:
        fix = f"Set {role}.base_url to an OpenAI-compatible server."
        return Check(role, "failed", f"{url} answers, but not with a list of models. {fix}")
    if name in served:
        return Check(role, "ok", f"{url} serves {name}.")
    names = [error_without_keys(each)[:100] for each in served[:_SHOWN_MODELS]]
    shown = ", ".join(names) + (" and more" if served[_SHOWN_MODELS:] else "")
    start = f"Start it as {server.adapter / 'serve.sh'} does" if server.adapter else f"Serve {name}"
    fix = f"{start}, or set {role}.model to the server's name for it."
    return Check(role, "failed", f"{url} serves {shown or 'no model'}, not {name}. {fix}")


async def _harbor(jobs: HarborJobs) -> list[Check]:
    from midharness.environments.harbor.installation import HarborError, find_harbor
    from midharness.environments.harbor.prerequisites import check_agent, check_environment

    settings = jobs.settings
    try:
        harbor = await asyncio.to_thread(find_harbor, jobs.recipe, settings)
    except HarborError as error:
        return [Check("Harbor", "failed", str(error))]
    outcomes = await asyncio.gather(
        check_environment(harbor, settings),
        check_agent(harbor, jobs.recipe, settings),
        return_exceptions=True,
    )

    def parts() -> Iterator[Check]:
        subjects = {"environment": settings.environment, "agent": settings.agent}
        for (part, subject), problem in zip(subjects.items(), outcomes, strict=True):
            if problem and not isinstance(problem, HarborError):
                raise problem
            detail = error_without_keys(str(problem)) if problem else f"{subject} is ready."
            yield Check(f"Harbor's {part}", "failed" if problem else "ok", detail)

    return [Check("Harbor", "ok", str(harbor.program)), *parts()]


def _gpus() -> Check:
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    if found := [f"{card.name} ({card.total_memory / 2**30:.0f} GiB)" for card in cards]:
        return Check("GPUs", "ok", ", ".join(found))
    return Check(
        "GPUs",
        "warning",
        f"torch {torch.__version__} finds no CUDA GPU, which is enough only for a small model. "
        "For a larger one, use a machine with a GPU and a CUDA build of torch.",
    )
