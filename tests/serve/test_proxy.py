"""The proxy, through the OpenAI SDK over loopback HTTP."""

import asyncio
import json
import re
import signal
import subprocess
import sys

import httpx2
import openai
import pytest
from fastapi import Response
from fastapi.responses import StreamingResponse

from midharness.core.errors import RecipeError
from midharness.recipe.teacher_settings import Teacher
from midharness.trajectories.recorded.steps import read_steps
from tests.support.model_server import (
    STEP,
    ModelServer,
    agent_model,
    call,
    completion,
    is_verification,
    judge,
    proxied,
    proxy_of,
    say,
    served_recipe,
    synchronous,
)

CHAT = {"model": "any", "messages": [{"role": "user", "content": "Name a colour."}]}


def command_of(reply):
    return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["command"]


def sampling(*messages):
    return lambda body: judge(body) if is_verification(body) else completion(messages)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


@synchronous
async def test_the_best_sample_returns_unmodified_and_only_verification_names_the_adapter():
    samples = [{**call(f"echo q{n}"), "reasoning": "SECRET \udc80", "x": [1]} for n in (2, 9, 4)]
    async with proxied(sampling(*samples), n=3) as proxy:
        raw = await proxy.client.chat.completions.with_raw_response.create(**STEP, temperature=0.7)

    (choice,) = json.loads(raw.content)["choices"]
    assert (choice["message"], choice["index"]) == (samples[1], 0)
    assert raw.headers["x-midharness-chosen"] == "1"
    generation, *verifications = proxy.upstream.bodies
    assert generation == {**STEP, "model": "base", "n": 3, "temperature": 0.7}
    assert [(b["model"], b["temperature"]) for b in verifications] == [("verifier", 0)] * 3
    assert "SECRET" not in json.dumps(verifications)


@synchronous
async def test_a_stream_adds_up_to_the_chosen_sample():
    async with proxied() as proxy:
        options = {"stream_options": {"include_usage": True}}
        async with proxy.client.chat.completions.stream(**STEP, **options) as stream:
            reply = await stream.get_final_completion()

    assert command_of(reply) == "echo q8"
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("tool_calls", 101)
    assert "stream" not in proxy.upstream.bodies[0]
    assert proxy.upstream.bodies[0]["temperature"] == 0.8


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("End with one ```bash block.", "```bash\necho q{}\n```"),
        (
            'Reply in JSON, with "keystrokes".',
            '{{"analysis": "SECRET", "plan": "", "commands": [{{"keystrokes": "echo q{}"}}]}}',
        ),
    ],
)
@synchronous
async def test_commands_inside_text_are_verified(prompt, reply):
    samples = [say("no command"), *(say(reply.format(n)) for n in (3, 7))]
    async with proxied(sampling(*samples), n=3) as proxy:
        messages = [{"role": "user", "content": prompt}]
        answer = await proxy.client.chat.completions.create(model="any", messages=messages)

    assert answer.choices[0].message.content == reply.format(7)
    assert "SECRET" not in json.dumps(proxy.upstream.verifications)


@synchronous
async def test_samples_that_would_crash_the_harness_are_never_chosen():
    broken = [call(None), call("echo q9", name="execute_bash"), call("echo q9"), say(" ")]
    broken[2]["tool_calls"][0]["function"]["arguments"] = '["echo q9"]'
    async with proxied(sampling(*broken, call("echo q1")), n=5) as proxy:
        assert command_of(await proxy.client.chat.completions.create(**STEP)) == "echo q1"
    assert not proxy.upstream.verifications


@synchronous
async def test_an_agent_keeps_the_use_of_its_other_tools():
    tools = [*STEP["tools"], {"type": "function", "function": {"name": "edit"}}]
    async with proxied(sampling(call("echo q1"), call("echo q9", name="edit")), n=2) as proxy:
        reply = await proxy.client.chat.completions.create(**{**STEP, "tools": tools})
        health = await proxy.health()

    assert reply.choices[0].message.tool_calls[0].function.name == "edit"
    assert health["fallback_causes"] == {}


@pytest.mark.parametrize("refuses", [False, True])
@synchronous
async def test_samples_are_made_up_when_a_server_ignores_or_refuses_n(refuses):
    def script(body):
        if is_verification(body):
            return judge(body)
        if refuses and body["n"] > 1:
            return Response("n_cmpl cannot be greater than the number of slots", 400)
        return completion([call(f"echo q{body['seed']}")])

    async with proxied(script) as proxy:
        assert command_of(await proxy.client.chat.completions.create(**STEP, seed=1)) == "echo q8"


@synchronous
async def test_other_requests_pass_through_and_stream_as_they_come():
    release = asyncio.Event()

    async def events():
        yield 'data: {"choices": [{"delta": {"content": "red"}}]}\n\n'
        await release.wait()
        yield "data: [DONE]\n\n"

    async with proxied(lambda _: StreamingResponse(events(), media_type="text/event-stream")) as p:
        async for chunk in await p.client.chat.completions.create(**CHAT, stream=True):
            assert chunk.choices[0].delta.content == "red"
            release.set()
        health = await p.health()

    assert p.upstream.bodies == [{**CHAT, "model": "base", "stream": True}]
    assert (health["steps"], health["passed_through"], health["cancelled"]) == (0, 1, 0)


@pytest.mark.parametrize("request_body", [STEP, CHAT])
@pytest.mark.parametrize("status", [400, 429, 500])
@synchronous
async def test_the_generators_errors_are_forwarded_unchanged(request_body, status):
    error = '{"error": {"message": "none left:\\nmaximum context length is 9 tokens"}}'
    async with proxied(lambda _: Response(error, status, {"retry-after": "7"})) as proxy:
        answer = await proxy.http.post("/v1/chat/completions", json=request_body)

    assert (answer.status_code, answer.text, answer.headers["retry-after"]) == (status, error, "7")
    assert len(proxy.upstream.bodies) == 1


@synchronous
async def test_a_generator_that_answers_nonsense_is_a_bad_gateway():
    async with proxied(lambda _: Response("<html>")) as proxy:
        with pytest.raises(openai.InternalServerError, match="ending in /v1") as caught:
            await proxy.client.chat.completions.create(**STEP)
    assert caught.value.status_code == 502


@pytest.mark.parametrize(
    "failure",
    [
        lambda: Response("down", 404),
        lambda: completion([say("no verdict")]),
        lambda: asyncio.sleep(60),
    ],
    ids=["error", "garbage", "silence"],
)
@synchronous
async def test_a_failing_verifier_falls_back_visibly(failure, caplog):
    def script(body):
        return failure() if is_verification(body) else agent_model(body)

    async with proxied(script, n=3, timeout_seconds=0.3) as proxy:
        raw = await proxy.client.chat.completions.with_raw_response.create(**STEP)
        health = await proxy.health()

    assert command_of(raw.parse()) == "echo q1"
    assert raw.headers["x-midharness-fallback"] == "a candidate has no valid comparison"
    assert (health["steps"], health["fallbacks"], health["failed_verifier_calls"]) == (1, 1, 3)
    assert "A step was not verified" in caplog.text


@synchronous
async def test_a_slow_verifier_never_outlasts_the_agents_patience():
    def script(body):
        return asyncio.sleep(60) if is_verification(body) else agent_model(body)

    async with proxied(script, step_seconds=0.3) as proxy:
        raw = await proxy.client.chat.completions.with_raw_response.create(**STEP)
        await until(lambda: not proxy.upstream.open_calls)

    assert command_of(raw.parse()) == "echo q1"
    assert "step_seconds" in raw.headers["x-midharness-fallback"]


@synchronous
async def test_a_recipe_of_one_line_commands_needs_no_hint_in_the_request():
    script = sampling(say("echo q1"), say("echo q5"))
    async with proxied(script, n=2, generator={"action_format": "line"}) as proxy:
        reply = await proxy.client.chat.completions.create(**CHAT)

    assert reply.choices[0].message.content == "echo q5"
    assert proxy.upstream.bodies[0]["stop"] == ["\n"]


@synchronous
async def test_keys_stay_on_their_own_side(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "upstream-key")
    monkeypatch.setenv("MIDHARNESS_API_KEY", "proxy-key")

    def script(body):
        is_step = body.get("tools")
        return agent_model(body) if is_step else Response("Bad key upstream-key.", 401)

    generator = {"api_key_env": "OPENAI_API_KEY"}
    async with proxied(script, record=tmp_path, generator=generator) as proxy:
        for path in "/health", "/v1/models":
            assert (await proxy.http.get(path)).status_code == 401
        with pytest.raises(openai.AuthenticationError, match="MIDHARNESS_API_KEY"):
            await proxy.client.chat.completions.create(**STEP)
        assert not proxy.upstream.bodies
        client = proxy.client.with_options(api_key="proxy-key")
        await client.chat.completions.create(**STEP)
        with pytest.raises(openai.AuthenticationError) as refused:
            await client.chat.completions.create(**CHAT)
        assert refused.value.response.text == "Bad key [key]."

    assert {h["authorization"] for h in proxy.upstream.headers} == {"Bearer upstream-key"}
    written = caplog.text + (tmp_path / "steps.jsonl").read_text()
    assert "Bad key" in written and "upstream-key" not in written


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "example.invalid"])
@synchronous
async def test_other_addresses_are_refused_without_a_key(host, make_recipe, monkeypatch):
    monkeypatch.delenv("MIDHARNESS_API_KEY", raising=False)
    monkeypatch.setattr("midharness.serve.server.listen", lambda *_: pytest.fail("it listened"))
    with pytest.raises(RecipeError, match="Export MIDHARNESS_API_KEY"):
        async with proxy_of(make_recipe(), host=host):
            pass


@synchronous
async def test_bad_requests_are_refused_before_the_generator_hears_of_them():
    async def chunks():
        for _ in range(20):
            yield b" " * 1_000

    path = "/v1/chat/completions"
    cases = [
        (403, path, {"json": STEP, "headers": {"Origin": "http://page.invalid"}}),
        (403, path, {"json": STEP, "headers": {"Host": "page.invalid"}}),
        (413, path, {"content": chunks()}),
        (400, path, {"content": b"{"}),
        (400, path, {"content": b"[" * 5_000}),
        (400, path, {"json": {"messages": []}}),
        (400, f"/runs/{'k' * 300}{path}", {"json": STEP}),
        (404, "/v1/load_lora_adapter", {"json": {}}),
    ]
    async with proxied(options={"max_request_mb": 0.01}) as proxy:
        for status, where, options in cases:
            answer = await proxy.http.post(where, **options)
            assert (answer.status_code, "message" in answer.json()["error"]) == (status, True)
        assert [model.id async for model in proxy.client.models.list()] == ["base"]
    assert not proxy.upstream.bodies


@pytest.mark.parametrize("stage", ["generation", "verification"])
@synchronous
async def test_upstream_calls_end_when_the_client_leaves(stage, tmp_path):
    def script(body):
        hangs = is_verification(body) or stage == "generation"
        return asyncio.sleep(60) if hangs else agent_model(body)

    async with proxied(script, record=tmp_path) as proxy:
        calls = 1 if stage == "generation" else 8
        asking = asyncio.ensure_future(proxy.client.chat.completions.create(**STEP))
        await until(lambda: proxy.upstream.open_calls == calls)
        asking.cancel()
        await until(lambda: proxy.upstream.abandoned == calls)
        assert (await proxy.health())["cancelled"] == 1
    assert not list(read_steps(tmp_path))


@synchronous
async def test_concurrency_is_bounded_and_replies_reach_their_own_agents():
    async def script(body):
        await asyncio.sleep(0.1)
        return completion([call(f"echo {body['user']}")] * 8)

    async with proxied(script, generator={"concurrency": 4}) as proxy:
        create = proxy.client.chat.completions.create
        replies = await asyncio.gather(*(create(**STEP, user=str(n)) for n in range(16)))

    assert list(map(command_of, replies)) == [f"echo {n}" for n in range(16)]
    assert proxy.upstream.most_open_calls == 4


@synchronous
async def test_the_command_serves_until_stopped_and_leaves_runs_to_import(tmp_path):
    program = "import typer; from midharness.cli.serve import serve; typer.run(serve)"
    program = f"import logging; logging.basicConfig(level='INFO'); {program}"
    async with ModelServer().running() as upstream:
        settings = [f"generator.base_url={upstream.url}", "verifier.kind=zero-shot"]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", program, "tmax-9b", "--port=0", f"--record={tmp_path}"),
            *(f"--set={setting}" for setting in settings),
            stderr=subprocess.PIPE,
        )
        try:
            url = re.search(rb"http://\S+/v1", await process.stderr.readline())[0].decode()
            async with httpx2.AsyncClient() as http:
                await http.post(f"{url}/chat/completions", json=STEP, headers={"X-Session-ID": "r"})
        finally:
            process.send_signal(signal.SIGTERM)
            await process.communicate()

    assert process.returncode == 0
    run = json.loads((tmp_path / "runs.jsonl").read_text())
    assert (run["run_id"], run["steps"][0]["command"]) == ("r", "echo q8")
    assert len(run["steps"][0]["candidates"]) == 8


@pytest.mark.parametrize("shares_the_address", [False, True])
@synchronous
async def test_the_teachers_key_goes_to_the_teachers_address_alone(monkeypatch, shares_the_address):
    secrets = {"OPENAI_API_KEY": "teacher-key", "OPENAI_CUSTOM_HEADERS": "X-Key: teacher-key"}
    for name, value in {**secrets, "OPENAI_ORG_ID": "teacher-key"}.items():
        monkeypatch.setenv(name, value)
    async with ModelServer().running() as generator, ModelServer().running() as verifier:
        monkeypatch.setenv("HTTP_PROXY", verifier.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", "")
        monkeypatch.setenv("no_proxy", "")
        teacher = Teacher(base_url=f"{generator.url}/" if shares_the_address else None)
        recipe = served_recipe(generator.url, base_url=verifier.url)
        async with (
            proxy_of(recipe.model_copy(update={"teacher": teacher})) as root,
            httpx2.AsyncClient(base_url=root, trust_env=False) as http,
        ):
            assert (await http.post("/v1/chat/completions", json=STEP)).status_code == 200

    assert verifier.headers and "teacher-key" not in str(verifier.headers)
    assert ("teacher-key" in str(generator.headers[0])) == shares_the_address


@pytest.mark.parametrize(("texts", "chosen"), [(1, "0"), (5, "3")])
@synchronous
async def test_a_stray_text_among_broken_calls_does_not_end_the_run(texts, chosen):
    samples = [call("ls", name="unknown")] * (8 - texts) + [say("Let me edit the file.")] * texts
    async with proxied(lambda body: completion(samples)) as proxy:
        reply = await proxy.http.post("/v1/chat/completions", json=STEP)

    assert reply.headers["X-Midharness-Chosen"] == chosen
