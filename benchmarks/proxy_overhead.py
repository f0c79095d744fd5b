"""The proxy's own time a step on each protocol, beside TurboAgent's. The upstream is instant.

Both sample 8 candidates, run a ring with 4 pivots, judge each pair once and record each step.
TurboAgent needs an environment of its own: `pip install turbo-agent==0.2.1`.
"""

import argparse
import asyncio
import itertools
import json
import os
import subprocess
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks.proxy_setup import Started, our_proxy, output_of, started
from tests.support.model_server import (
    STEP,
    ModelServer,
    call,
    completion,
    is_verification,
    judge,
    say,
)
from tests.support.protocols import CHAT, PATHS, request_in

HISTORY_STEPS = 20
WARM_UP_STEPS = 3
VARIANTS = "reasoning", "decision"


def turbo_agent(python: Path, upstream: str, folder: str) -> AbstractAsyncContextManager[Started]:
    model = {"name": "openai/m", "api_key": "none", "base_url": upstream}
    settings = {
        "backend": {"models": [{**model, "num_candidates": 8}]},
        "verifier": {"model": model, "method": {"pivots": 4, "n_verifications": 1}},
    }
    (Path(folder) / "turbo-agent.yaml").write_text(json.dumps(settings))
    environment = {
        "OPENAI_BASE_URL": upstream,
        "OPENAI_API_KEY": "none",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [str(python.absolute()), "-m", "turbo_agent"]
    return started(command, cwd=folder, env=environment, **quiet)


def _marked(body: dict[str, Any], path: str) -> dict[str, Any]:
    """So that no protocol finds the masking of its outputs done by another."""
    messages = [
        {**m, "content": f"{path}\n{m['content']}"} if m["role"] == "tool" else m
        for m in body["messages"]
    ]
    return {**body, "messages": messages}


async def measure(turbo_python: Path | None, other: Path | None, steps: int, folder: str) -> None:
    numbers, calls = itertools.count(), 0

    def upstream(body: dict[str, Any]) -> Any:
        nonlocal calls
        calls += 1
        if body.get("tools"):
            drawn = itertools.islice(numbers, body.get("n", 1))
            return completion([call(f"echo q{n % 8 + 1} # {n}", content="Next.") for n in drawn])
        if is_verification(body):
            return judge(body)
        return completion([say("A")], {"A": -0.5, "B": -1.0})  # TurboAgent's scores are letters.

    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(ModelServer(upstream, keep=False).running())
        http = await stack.enter_async_context(httpx2.AsyncClient(timeout=300))
        proxies = {
            variant: our_proxy(server.url, f"{folder}/{variant}", f"verifier.variant={variant}")
            for variant in VARIANTS
        }
        if other:
            setting = f"verifier.variant={VARIANTS[0]}"
            proxies["other install"] = our_proxy(
                server.url, f"{folder}/other", setting, program=other
            )
        if turbo_python:
            proxies["TurboAgent"] = turbo_agent(turbo_python, server.url, folder)
        running = {name: await stack.enter_async_context(it) for name, it in proxies.items()}
        rows: dict[tuple[str, str], list[tuple[float, float, int]]] = {
            (name, path): [] for name in running for path in (PATHS if name in VARIANTS else [CHAT])
        }
        turns = []
        for step in range(-HISTORY_STEPS - WARM_UP_STEPS, steps):
            reply = call(f"make check{step}", content="Next.")
            turns += [reply, output_of(reply, step)]
            if len(turns) <= 2 * HISTORY_STEPS:
                continue
            body = {**STEP, "messages": [*STEP["messages"], *turns[-2 * HISTORY_STEPS :]]}
            # In turns, so that other load on the machine falls on all alike.
            for name, path in rows:
                (root, process), request = running[name], request_in(path, _marked(body, path))
                calls, cpu, start = 0, sum(process.cpu_times()[:2]), time.perf_counter()
                (await http.post(f"{root}/v1/{path}", json=request)).raise_for_status()
                wall = time.perf_counter() - start
                if step >= 0:
                    rows[name, path].append((wall, sum(process.cpu_times()[:2]) - cpu, calls))

    print(f"{steps} steps, load average {os.getloadavg()[0]:.1f}")
    print(f"{'':32}{'median ms':>10}{'CPU ms':>10}{'upstream calls':>16}")
    for (name, path), measured in rows.items():
        walls, cpus, counts = zip(*measured, strict=True)
        cpu_ms, mean_calls = 1000 * sum(cpus) / steps, sum(counts) / steps
        print(f"{name:14}{path:18}{1000 * median(walls):10.0f}{cpu_ms:10.1f}{mean_calls:16.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turbo-python", type=Path, help="the interpreter that has TurboAgent")
    parser.add_argument("--other", type=Path, help="the program of another midharness version")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        asyncio.run(measure(options.turbo_python, options.other, options.steps, folder))


if __name__ == "__main__":
    main()
