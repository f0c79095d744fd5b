"""Many agents, on every protocol, through one proxy: errors, mixed-up replies and memory."""

import argparse
import asyncio
import itertools
import json
import os
import random
import time
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks.proxy_setup import our_proxy, output_of
from midharness.trajectories.recorded.runs import read_recorded
from tests.support.model_server import STEP, ModelServer, call, completion, is_verification, judge
from tests.support.protocols import PATHS, history_in, reply_in, request_in

STEPS_A_RUN = 12
ALLOWED_GROWTH = 1.02


async def soak(agents: int, seconds: float, latency: float, variant: str, folder: str) -> bool:
    rng, counts = random.Random(0), Counter(steps=0, errors=0, mixed_up=0)
    deadline = time.monotonic() + seconds
    undrawn: dict[str, list[int]] = {}

    async def upstream(body: dict[str, Any]) -> Any:
        verifies = is_verification(body)
        await asyncio.sleep(latency * rng.uniform(0.5, 1.5) / (10 if verifies else 1))
        if verifies:
            return judge(body)
        history = history_in(body)
        tag = f"{history[0]['content']} {len(history)}"
        left = undrawn.pop(tag, None) or rng.sample(range(1, 9), 8)
        drawn = [left.pop() for _ in range(body.get("n", 1))]
        if left:
            undrawn[tag] = left
        return completion([call(f"echo q{n} # {tag}") for n in drawn])

    async def agent(number: int, http: httpx2.AsyncClient) -> None:
        path = PATHS[number % len(PATHS)]
        for attempt in itertools.count():
            run = f"run-{number}-{attempt}"
            messages: list[Any] = [{"role": "user", "content": run}]
            # The first runs differ in length, so that the agents' histories do not grow in step.
            for _ in range(STEPS_A_RUN if attempt else 1 + number % STEPS_A_RUN):
                if time.monotonic() > deadline:
                    return
                try:
                    body = request_in(path, {**STEP, "messages": messages})
                    answer = await http.post(f"/runs/{run}/v1/{path}", json=body)
                    reply = reply_in(answer.raise_for_status().json())
                except httpx2.HTTPError:
                    counts["errors"] += 1
                    continue
                command = json.loads(reply["tool_calls"][0]["function"]["arguments"])["command"]
                counts.update(steps=1, mixed_up=command != f"echo q8 # {run} {len(messages)}")
                messages += [reply, output_of(reply, counts["steps"])]

    settings = f"generator.concurrency={agents}", f"verifier.variant={variant}"
    async with (
        ModelServer(upstream, keep=False).running() as server,
        our_proxy(server.url, folder, *settings) as (root, process),
        httpx2.AsyncClient(base_url=root, timeout=120 + 10 * latency) as http,
    ):
        working = asyncio.gather(*(agent(number, http) for number in range(agents)))
        megabytes = []
        while time.monotonic() < deadline:
            megabytes.append(process.memory_info().rss / 1e6)
            await asyncio.sleep(seconds / 200)
        await working
        health = (await http.get("/health")).json()

    size = len(megabytes) / 5
    fifths = [median(megabytes[int(n * size) : int((n + 1) * size)]) for n in range(5)]
    recorded = sum(len(found.run.steps) for found in read_recorded(Path(folder)))
    print(f"{agents} agents, {seconds:.0f} s, load average {os.getloadavg()[1]:.1f}")
    print(f"agents saw {dict(counts)}\nproxy reports {health}\nrecorded steps {recorded}")
    print("resident MB, by fifth of the time:", *(f"{value:.1f}" for value in fifths))
    faults = counts["errors"] + counts["mixed_up"] + health["failed_verifier_calls"]
    # The first fifths fill the bounded caches.
    return not faults and recorded == counts["steps"] and fifths[4] <= ALLOWED_GROWTH * fifths[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--latency", type=float, default=10, help="of the generator, in seconds")
    parser.add_argument("--variant", default="reasoning", help="of the verifier")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if not asyncio.run(soak(**vars(options), folder=folder)):
            raise SystemExit("The soak failed.")


if __name__ == "__main__":
    main()
