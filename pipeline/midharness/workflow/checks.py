"""Whether keys, servers, Harbor and GPUs are ready. Nothing here is paid for."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from midharness.core.readiness import Check
from midharness.workflow.needs import Compute, Need, Place, Server
from midharness.workflow.plan import Standing


def run_checks(standings: Sequence[Standing]) -> list[Check]:
    """What only finished stages need cannot fail, and is left out if it is slow to check."""
    due = [need for each in standings if each.state != "done" for need in each.planned.needs]
    needs: list[Need] = []
    for need in (need for each in standings for need in each.planned.needs):
        if need not in needs and (isinstance(need, Server) or need in due):
            needs.append(need)

    remote = [need for need in needs if not isinstance(need, Compute)]

    async def check_all() -> list[list[Check]]:
        return await asyncio.gather(*map(_check, remote))

    checks = []
    for need, found in zip(remote, asyncio.run(check_all()), strict=True):
        is_early = isinstance(need, Server) and need.adapter and not need.adapter.exists()
        excuse = "No stage left needs it." if need not in due else None
        excuse = "It is needed only after `export`." if is_early else excuse
        checks += [_excused(check, excuse) for check in found]
    # Last, since importing torch would hold up the requests until they time out.
    return [*dict.fromkeys(checks), *([_gpus()] if Compute() in needs else [])]


async def _check(need: Server | Place) -> list[Check]:
    from midharness.llm.probing import check_server

    if isinstance(need, Place):
        return await need.environment.checks(need.generator)
    return await check_server(need.endpoint, need.adapter)


def _excused(check: Check, excuse: str | None) -> Check:
    if check.result != "failed" or not excuse:
        return check
    return replace(check, result="warning", detail=f"{check.detail} {excuse}")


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
