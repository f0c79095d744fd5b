"""A scripted generator and verifier for the bundled tasks, and adapters to go with them."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from midharness.recipe.templates import load_prompt_format
from midharness.store.files import write_json
from midharness.store.manifests import MANIFEST, Manifest
from tests.support.model_server import ModelServer, completion, is_verification, judge, say


def models(body):
    """Of four samples only the last is right, and the middle two agree. Notes make all right."""
    system, asked = body["messages"][0]["content"], body["messages"][-1]["content"]
    if is_verification(body):
        return judge(body)
    if system.startswith("You summarise"):
        return completion([say("Approach: Findings: Failures: Unverified: Next: <|im_end|>")])
    if system.startswith("You compare"):
        a, b = (int(re.search(r"echo q(\d)", run)[1]) for run in asked.split("# Run ")[1:])
        verdict = {"reasoning": "r", "scores": {"A": a, "B": b}, "winner": "AB"[b > a]}
        return completion([say(json.dumps(verdict))])
    right = "echo q9; mkdir " + re.search(r"named (\w+)", asked)[1]
    commands = ["echo q1", "echo q2", "echo q2", right]
    if "Notes on an earlier attempt" in asked:
        commands = [right] * 4
    return completion([say(f"```bash\n{c}\n```") for c in commands[: body["n"]]])


def models_server():
    with threaded(models) as served:
        yield served


@contextmanager
def threaded(script):
    """On a thread of its own, since the stages run their own event loops."""
    served, ready, control = ModelServer(script), threading.Event(), SimpleNamespace()

    async def serve():
        control.loop, control.stop = asyncio.get_running_loop(), asyncio.Event()
        async with served.running():
            ready.set()
            await control.stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    ready.wait()
    try:
        yield served
    finally:
        control.loop.call_soon_threadsafe(control.stop.set)
        thread.join()


def export(recipe, task_ids=(), weights="1"):
    for variant in recipe.train.variants:
        manifest = Manifest(
            base_model=recipe.model,
            variant=variant,
            prompt_format=load_prompt_format(recipe.prompt),
            corpus_sha256="",
            task_ids=list(task_ids),
            settings={},
            adapter_sha256=weights,
            probes=[],
        )
        write_json(recipe.checkpoints.export(variant) / MANIFEST, manifest)
    return recipe
