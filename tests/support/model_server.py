"""A scripted model server, for the proxy's tests and benchmarks."""

import asyncio
import inspect
import json
import re
import uuid
from contextlib import asynccontextmanager
from functools import wraps
from types import SimpleNamespace

import httpx2
from fastapi import FastAPI, Request, Response
from openai import AsyncOpenAI

from midharness.core.records import State, Step
from midharness.recipe.recipe import Recipe
from midharness.serve.server import listen, running_proxy, serving
from midharness.trajectories.tool_calls import BASH_TOOL
from midharness.verifier.opening import open_verifier
from tests.support.protocols import answer_in

STEP = {"model": "any", "messages": [{"role": "user", "content": "Fix it."}], "tools": [BASH_TOOL]}


def synchronous(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def call(command, name="bash", content="SECRET-REASONING</think>"):
    arguments = json.dumps({"command": command})
    function = {"name": name, "arguments": arguments}
    tool_call = {"id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [tool_call]}


def say(content):
    return {"role": "assistant", "content": content}


def completion(messages, logprobs=None, usage=True, finish_reason="stop"):
    top = [{"token": token, "logprob": value} for token, value in (logprobs or {}).items()]
    choices = [
        {
            "index": index,
            "message": message,
            "finish_reason": "tool_calls" if message.get("tool_calls") else finish_reason,
            "logprobs": {"content": [{**top[0], "top_logprobs": top}]} if top else None,
        }
        for index, message in enumerate(messages)
    ]
    tokens = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
    return {**envelope, "choices": choices, **({"usage": tokens} if usage else {})}


def is_verification(body):
    match body:
        case {"messages": [{"content": str(first)}, *_]}:
            return first.startswith(("You verify", "Which next", "Is the cand"))
    return False


def shown(body):
    """The quality of each candidate in a verifier's prompt: the number in `echo q7`."""
    candidates = body["messages"][-1]["content"].split("# Candidate")[1:]
    return [int(re.search(r"echo q(\d+)", text)[1]) for text in candidates]


def judge(body):
    """Prefers the higher quality, under every mechanism."""
    qualities, instructions = shown(body), body["messages"][0]["content"]
    if not qualities:
        return completion([say("{")], finish_reason="length")
    if '"best"' in instructions:
        answer = {"reason": "r", "best": qualities.index(max(qualities)) + 1}
    elif '"predicted_next_state"' in instructions:
        answer = {"reason": "r", "predicted_next_state": "s", "score": qualities[0]}
    elif "Yes or No" in instructions:
        return completion([say("No")], {"No": -1.0, "Yes": qualities[0] - 11.0})
    else:
        a, b = qualities
        if body.get("logprobs"):
            return completion([say("A")], {"A": a - 11.0, "B": b - 11.0})
        winner = "A" if a > b else "B" if b > a else "TIE"
        answer = {"reasoning": "r", "scores": {"A": a, "B": b}, "winner": winner}
    return completion([say(json.dumps(answer))])


def agent_model(body):
    """Samples qualities 1 to n, and judges them."""
    if is_verification(body):
        return judge(body)
    return completion([call(f"echo q{number + 1}") for number in range(body.get("n", 1))])


class ModelServer:
    """`script` turns a request's body into a completion or a Response, and may be async.

    On another protocol's path, a completion's first choice is answered in that protocol.
    """

    def __init__(self, script=agent_model, keep=True):
        self.script, self.keep = script, keep
        self.bodies, self.headers, self.paths = [], [], []
        self.open_calls = self.most_open_calls = self.abandoned = 0

    @property
    def verifications(self):
        return list(filter(is_verification, self.bodies))

    @asynccontextmanager
    async def running(self, port=0):
        app = FastAPI()
        app.add_route("/v1/chat/completions", self._answer, ["POST"])
        for path in "/v1/responses{rest:path}", "/v1/messages{rest:path}":
            app.add_route(path, self._answer, ["GET", "POST"])
        with listen("127.0.0.1", port) as listener:
            async with serving(app, listener) as root:
                self.url = f"{root}/v1"
                yield self

    async def _answer(self, request: Request):
        body = json.loads(await request.body() or "{}")
        if self.keep:
            self.bodies.append(body)
            self.headers.append(dict(request.headers))
            self.paths.append(request.url.path)
        answer = self.script(body)
        if inspect.isawaitable(answer):
            answer = await self._unless_abandoned(answer, request)
        if isinstance(answer, Response):
            return answer
        if answer.get("choices"):
            answer = answer_in(request.url.path.removeprefix("/v1/"), answer)
        return Response(json.dumps(answer), media_type="application/json")

    async def _unless_abandoned(self, answer, request):
        self.open_calls += 1
        self.most_open_calls = max(self.most_open_calls, self.open_calls)
        work, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(request.receive())
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        self.open_calls -= 1
        leaving.cancel()
        if work.cancel():
            self.abandoned += 1
            return Response(status_code=499)
        return work.result()


def served_recipe(url, generator=(), **verifier):
    return Recipe(
        model="base",
        data_dir="unused",
        checkpoint_dir="unused",
        generator={"base_url": url, **dict(generator)},
        verifier={"check": False, **verifier},
    )


@asynccontextmanager
async def proxied(script=agent_model, *, n=8, generator=(), record=None, options=(), **verifier):
    """A proxy in front of a scripted server, with clients for it."""
    async with ModelServer(script).running() as upstream:
        recipe = served_recipe(upstream.url, {"n": n, **dict(generator)}, **verifier)
        async with (
            proxy_of(recipe, record=record, **dict(options)) as root,
            httpx2.AsyncClient(base_url=root, timeout=30) as http,
            AsyncOpenAI(base_url=f"{root}/v1", api_key="client-key", max_retries=0) as client,
        ):

            async def health():
                return (await http.get("/health")).json()

            yield SimpleNamespace(
                upstream=upstream, client=client, http=http, health=health, root=root
            )


STATE = State.start("t", "Fix it.").after(Step(command="ls", observation="app.py"))


EIGHT = [f"echo q{n}" for n in (3, 1, 4, 2, 5, 9, 7, 6)]


def choose(candidates=EIGHT, script=judge, state=STATE, **settings):
    async def run():
        async with (
            ModelServer(script).running() as server,
            verifier_of(served_recipe(server.url, **settings)) as verifier,
        ):
            return await verifier.choose(state, candidates, seed=0), server.bodies

    return asyncio.run(run())


def verifier_of(recipe, **keys):
    return open_verifier(recipe.verifier_spec(**keys))


def proxy_of(recipe, **options):
    return running_proxy(recipe.generator_spec(), recipe.verifier_spec(), **options)
