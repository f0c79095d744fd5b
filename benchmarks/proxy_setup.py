"""What the proxy's benchmarks share: proxies as processes of their own, and an agent's history."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import PROGRAM
from midharness.serve.server import listen

Started = tuple[str, psutil.Process]
"""A proxy's root URL, and its process."""


@asynccontextmanager
async def started(command: Sequence[str], **options: Any) -> AsyncIterator[Started]:
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}"], **options) as child:
        try:
            process = psutil.Process(child.pid)
            while not any(c.status == "LISTEN" for c in process.net_connections()):
                if child.poll() is not None:
                    raise SystemExit(f"{command[0]} ended before it listened.")
                await asyncio.sleep(0.2)
            yield f"http://127.0.0.1:{port}", process
        finally:
            child.terminate()


def our_proxy(
    upstream: str, record: str, *settings: str, program: Path = PROGRAM
) -> AbstractAsyncContextManager[Started]:
    settings = (f"generator.base_url={upstream}", "verifier.check=false", *settings)
    overrides = [f"--set={setting}" for setting in settings]
    command = [str(program), "serve", "tmax-9b", f"--record={record}", *overrides]
    return started(command, stderr=subprocess.DEVNULL)  # It logs a line a step.


def output_of(reply: dict[str, Any], tag: object) -> dict[str, Any]:
    """About 1,000 characters that no other step has."""
    text = "".join(f"src/module_{line}.py:{line}: check {tag} passed\n" for line in range(25))
    return {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}
