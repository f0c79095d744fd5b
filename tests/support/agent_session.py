"""A real agent does a task and a follow-up through the proxy, in front of a scripted model.

The agent approves its own tool calls, so it runs in bubblewrap. All three share a network that
has nothing but loopback.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from midharness.serve import delivery
from tests.support.agents import AGENTS, HOME, ROOT, WORKSPACE
from tests.support.model_server import (
    ModelServer,
    call,
    completion,
    is_verification,
    proxy_of,
    say,
    served_recipe,
)
from tests.support.protocols import history_in

TASK = "Create notes.txt with a greeting for {}, and fix any typo."
FOLLOW_UP = "Now make it say goodbye."
THOUGHT = "SECRET-REASONING"
SAMPLES = 3


def run_sessions(folder, *names):
    """Leaves `<name>/{home,workspace,recording,seen.json}` in the folder."""
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    command = [*isolated, sys.executable, "-m", __name__, folder, *names]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)


def quality(candidate):
    """The last mark such as `q9`. Reading a file has none."""
    return int(["5", *re.findall(r"\bq(\d)\b", candidate)][-1])


def _calling(name, arguments):
    reply = {**call("", name, content=None), "reasoning": THOUGHT}
    reply["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments)
    return reply


def _plan(agent):
    """Each step's samples. The first is a needless command, and the last is the best."""

    def ending(text):
        return _calling(*agent.finish(text)) if agent.finish else say(text)

    steps = [
        [agent.write("hlo q2\n"), agent.write("helo q9\n")],
        [agent.shell("echo q2"), agent.read],
        [agent.edit("helo q9", "hullo q2"), agent.edit("helo q9", "hello q9")],
        "It says hello. q9",
        [agent.shell("echo q2"), agent.read],
        [agent.edit("hello q9", "bye q2"), agent.edit("hello q9", "goodbye q9")],
        "It says goodbye. q9",
    ]
    for step in steps:
        uses = [agent.shell("echo q2")] if isinstance(step, str) else step
        replies = [_calling(*use) for use in (agent.shell("echo q1"), *uses)]
        yield [*replies, ending(step)] if isinstance(step, str) else replies


def _model(agent):
    plan, drawn = list(_plan(agent)), Counter()

    async def answer(body):
        if is_verification(body):
            a, b = map(quality, body["messages"][-1]["content"].split("# Candidate")[1:])
            verdict = {"reasoning": "r", "scores": {"A": a, "B": b}, "winner": "AB"[b > a]}
            return completion([say(json.dumps(verdict))])
        turn = sum(message["role"] == "assistant" for message in history_in(body))
        if not body.get("tools") or turn >= len(plan):
            return completion([say("Notes")] * body.get("n", 1))
        first = drawn[turn] % SAMPLES
        drawn[turn] += body.get("n", 1)
        if turn == 2:  # This step's stream begins with keep-alives.
            await asyncio.sleep(2.5 * delivery.KEEP_ALIVE_SECONDS)
        return completion(plan[turn][first : first + body.get("n", 1)])

    return answer


async def _in_sandbox(agent, folder, script, instruction):
    installed = os.environ["AGENTS_DIR"]
    path = f"{installed}/node_modules/.bin:{installed}/py312/bin:/usr/bin:/bin"
    variables = {"HOME": HOME, "PATH": path, "LANG": "C.UTF-8", **agent.variables}
    shown = ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd", "/etc/alternatives", installed]
    process = await asyncio.create_subprocess_exec(
        *("bwrap", "--unshare-all", "--share-net", "--die-with-parent", "--new-session"),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
        *(word for place in shown for word in ("--ro-bind-try", place, place)),
        *("--bind", folder / "home", HOME, "--bind", folder / "workspace", WORKSPACE),
        *("--chdir", WORKSPACE, "env", "-i", *(f"{k}={v}" for k, v in variables.items())),
        *("bash", "-c", script, "agent", instruction),
        stdin=subprocess.DEVNULL,
    )
    assert await process.wait() == 0, script


async def _session(agent, folder):
    for name in "home", "workspace":
        (folder / name).mkdir(parents=True)
    for name, text in agent.files.items():
        (folder / "home" / name).parent.mkdir(parents=True)
        (folder / "home" / name).write_text(text)
    async with ModelServer(_model(agent)).running() as upstream:
        recipe = served_recipe(upstream.url, {"n": SAMPLES})
        async with (
            proxy_of(recipe, port=urlsplit(ROOT).port, record=folder / "recording"),
            httpx2.AsyncClient(base_url=ROOT, trust_env=False) as http,
        ):
            await _in_sandbox(agent, folder, agent.start, TASK.format(folder.name))
            await _in_sandbox(agent, folder, agent.follow_up, FOLLOW_UP)
            health = (await http.get("/health")).json()
    prompts = [body["messages"][-1]["content"] for body in upstream.verifications]
    seen = {"health": health, "prompts": prompts, "paths": sorted(set(upstream.paths))}
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    assert socket.if_nameindex() == [(1, "lo")], "Start this with run_sessions."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    delivery.KEEP_ALIVE_SECONDS = 0.2
    for name in sys.argv[2:]:
        asyncio.run(_session(AGENTS[name], Path(sys.argv[1]) / name))
