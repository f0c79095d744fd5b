"""The time to choose among 8 candidates, on a short and a long state that are new every time.

The proxy and `Selector` ask a loopback server that answers at once. In process, the verifier is a
tiny random model with SmolLM2's tokenizer. So these are midharness's own costs.
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import httpx2
import psutil

from benchmarks import workload
from benchmarks.common import machine, tiny_model
from benchmarks.proxy_setup import our_proxy
from benchmarks.servers import loopback_servers
from midharness import Selector
from midharness.core.ids import seeded
from tests.support.model_server import STEP
from tests.support.trajectories import calls, result, user

# Steps of history: none, and the most that the paper's agent has.
STATES = {"short": 0, "long": 63}
VARIANTS = "reasoning", "decision"

Choose = Callable[[], object]
Prepare = Callable[[Random, int], Choose]
"""Makes up a state with that many steps, before the clock starts."""


def history(rng: Random, steps: int) -> list[tuple[str, str]]:
    return [(workload.command(rng), workload.output(rng)) for _ in range(steps)]


def time_choices(name: str, prepare: Prepare, process: psutil.Process, repeats: int) -> None:
    prepare(seeded(name), 1)()
    for state, steps in STATES.items():
        walls, cpu, resident = [], 0.0, 0
        for repeat in range(repeats):
            choose = prepare(seeded(name, state, repeat), steps)
            cpu, started = cpu - sum(process.cpu_times()[:2]), time.perf_counter()
            choose()
            walls.append(time.perf_counter() - started)
            cpu += sum(process.cpu_times()[:2])
            resident = max(resident, process.memory_info().rss)
        figures = 1000 * median(walls), 1000 * cpu / repeats, resident / 1e6
        print(f"{name:32}{state:6}" + "".join(f"{value:13,.0f}" for value in figures), flush=True)


async def time_proxy(url: str, variant: str, folder: str, repeats: int) -> None:
    async with our_proxy(url, f"{folder}/{variant}", f"verifier.variant={variant}") as started:
        root, process = started
        with httpx2.Client(base_url=root, timeout=300) as http:

            def prepare(rng: Random, steps: int) -> Choose:
                messages = [user(workload.task(rng))]
                for turn, (command, output) in enumerate(history(rng, steps)):
                    messages += [calls(command, turn=turn), result(output, turn)]
                body = {**STEP, "messages": messages}
                return lambda: http.post("/v1/chat/completions", json=body).raise_for_status()

            time_choices(f"proxy, {variant}", prepare, process, repeats)
            assert not http.get("/health").json()["fallback_causes"], "The proxy fell back."


def time_selector(name: str, repeats: int, *settings: str) -> None:
    with Selector("tmax-9b", "verifier.kind=zero-shot", *settings) as selector:

        def prepare(rng: Random, steps: int) -> Choose:
            candidates = [workload.command(rng) for _ in range(8)]
            state = workload.task(rng), candidates, history(rng, steps)

            def choose() -> None:
                selection = selector.select(*state)
                assert not selection.fallback, selection.fallback

            return choose

        time_choices(name, prepare, psutil.Process(), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30, help="a sixth as many in process")
    repeats = parser.parse_args().repeats
    print(__doc__, machine(), sep="\n")
    print(f"{'':38}{'median ms':>13}{'mean CPU ms':>13}{'resident MB':>13}")
    with TemporaryDirectory() as folder, loopback_servers() as servers:
        for variant in VARIANTS:
            asyncio.run(time_proxy(servers.model_url, variant, folder, repeats))
        served = f"generator.base_url={servers.model_url}", "generator.api_key_env=NO_KEY"
        for variant in VARIANTS:
            time_selector(f"Selector, {variant}", repeats, *served, f"verifier.variant={variant}")
        local = f"model={tiny_model(Path(folder))}", "generator.base_url=null"
        name = "Selector in process, decision"
        time_selector(name, max(repeats // 6, 1), *local, "verifier.variant=decision")


if __name__ == "__main__":
    main()
