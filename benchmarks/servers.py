"""A generator, a verifier and a teacher on loopback. They answer at once, in their own process."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

from benchmarks import workload
from midharness_eval.offline import review
from tests.support.corpora import SCORES
from tests.support.model_server import ModelServer, call, completion, is_verification, say
from tests.support.teacher_server import Received, TeacherServer


@dataclass(frozen=True)
class Servers:
    model_url: str
    teacher_url: str


@contextmanager
def loopback_servers() -> Iterator[Servers]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", __name__], text=True, **pipes) as child:
        yield Servers(*child.stdout.readline().split())


def _verdict(rng: Random) -> str:
    winner = workload.winner(rng)
    scores = dict(zip("AB", SCORES[winner], strict=True))
    return json.dumps({"reasoning": workload.reasoning(rng), "scores": scores, "winner": winner})


def _model(body: dict[str, Any]) -> Any:
    rng = Random(f"{body.get('seed')} {body['model']} {body['messages'][-1]['content'][-2000:]}")
    if body.get("logprobs"):
        return completion([say("A")], {"A": -rng.random(), "B": -rng.random()})
    if is_verification(body):
        return completion([say(_verdict(rng))])
    samples = range(body.get("n", 1))
    if body.get("tools"):
        return completion([call(workload.command(rng), content="Next.") for _ in samples])
    return completion([say(f"```bash\necho {rng.getrandbits(40)}\n```") for _ in samples])


def _teacher(received: Received) -> str:
    rng = Random(received.text[-2000:])
    if not received.text.startswith(review.INSTRUCTIONS):
        return _verdict(rng)
    label = {"teacher_is_clearly_right": rng.random() < 0.5, "category": "other"}
    return json.dumps({"explanation": workload.reasoning(rng), **label})


async def _serve_until_input_ends() -> None:
    with TeacherServer(_teacher, keep_requests=False) as teacher:
        async with ModelServer(_model, keep=False).running() as model:
            print(model.url, teacher.url, flush=True)
            await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve_until_input_ends())
