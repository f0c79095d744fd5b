"""Each protocol, through its maker's SDK over loopback HTTP."""

import asyncio
import itertools
import json
import logging
import threading

import anthropic
import openai
import pytest
from fastapi import Response
from fastapi.responses import StreamingResponse
from prometheus_client.parser import text_string_to_metric_families

from midharness.judging.prompts import Renderer
from midharness.serve.server import running_proxy
from midharness.trajectories.recorded.runs import read_recorded
from tests.support.model_server import (
    STEP,
    call,
    completion,
    is_verification,
    judge,
    proxied,
    say,
    synchronous,
)
from tests.support.protocols import CHAT, MESSAGES, PATHS, RESPONSES, reply_in, request_in

TALK = {"model": "any", "messages": [{"role": "user", "content": "Name a colour."}]}
SDK_ERRORS = (openai.APIError, anthropic.APIError)
TOO_LONG = {"error": {"message": "This model's maximum context length is 9 tokens.", "code": 400}}
each_protocol = pytest.mark.parametrize("path", PATHS)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("midharness.serve.delivery.KEEP_ALIVE_SECONDS", 0.02)


def in_turn(*samples, delay=0):
    """Gives one sample a request. An error is given as it is."""
    waiting = itertools.cycle(samples)

    async def script(body):
        if is_verification(body):
            return judge(body)
        sample = next(waiting)
        await asyncio.sleep(delay)
        is_message = isinstance(sample, dict) and "role" in sample
        return completion([sample]) if is_message else sample

    return script


def thoughtful(quality):
    return {
        **call(f"echo q{quality}", content=f"Trying é{quality}."),
        "reasoning": f"SECRET{quality}",
    }


def command_in(answer):
    return json.loads(reply_in(answer)["tool_calls"][0]["function"]["arguments"])["command"]


async def through_sdk(proxy, path, body=STEP, stream=False, key="client-key"):
    """The answer, as the SDK puts it together."""
    body = request_in(path, body)
    if path == MESSAGES:
        client = anthropic.AsyncAnthropic(base_url=proxy.root, api_key=key, max_retries=0)
        api, final = client.messages, "get_final_message"
    else:
        client = openai.AsyncOpenAI(base_url=f"{proxy.root}/v1", api_key=key, max_retries=0)
        api, final = client.responses, "get_final_response"
    if path == CHAT:
        api, final = client.chat.completions, "get_final_completion"
        body = body | ({"stream_options": {"include_usage": True}} if stream else {})
    async with client:
        if not stream:
            return (await api.create(**body)).model_dump(exclude_none=True, warnings=False)
        async with api.stream(**body) as events:
            return (await getattr(events, final)()).model_dump(exclude_none=True, warnings=False)


def post(proxy, path, body=STEP, **fields):
    return proxy.http.post(f"/v1/{path}", json=request_in(path, body) | fields)


def events_in(response):
    lines = (line for line in response.text.splitlines() if line.startswith("data: {"))
    return [json.loads(line.removeprefix("data: ")) for line in lines]


@each_protocol
@pytest.mark.parametrize(("stream", "delay"), [(False, 0), (True, 0), (True, 0.1)])
@synchronous
async def test_the_agent_gets_the_winners_own_content_and_usage(path, stream, delay, request):
    if delay:
        request.getfixturevalue("impatient")
    async with proxied(in_turn(*map(thoughtful, (2, 9, 4)), delay=delay), n=3) as proxy:
        answer = await through_sdk(proxy, path, stream=stream)

    assert (command_in(answer), reply_in(answer)["content"]) == ("echo q9", "Trying é9.")
    assert ("SECRET9" if path == CHAT else "by SECRET9") in json.dumps(answer)
    assert {100, 7} <= {count for count in answer["usage"].values() if isinstance(count, int)}
    assert proxy.upstream.paths[:3] == [f"/v1/{path}"] * 3
    assert path == CHAT or not any("n" in body for body in proxy.upstream.bodies[:3])
    assert "SECRET" not in json.dumps(proxy.upstream.verifications)
    assert "client-key" not in json.dumps(proxy.upstream.headers)


@synchronous
async def test_tokens_that_were_counted_together_are_shared_out_by_length():
    samples = [call("echo q1", content="x" * 3_000), call("echo q9", content="x" * 900)]
    usage = {"prompt_tokens": 50, "completion_tokens": 1_000, "total_tokens": 1_050}
    async with proxied(in_turn(completion(samples) | {"usage": usage}), n=2) as proxy:
        own = (await through_sdk(proxy, CHAT))["usage"]

    assert own["completion_tokens"] == pytest.approx(250, abs=10)
    assert (own["prompt_tokens"], own["total_tokens"]) == (50, 50 + own["completion_tokens"])


@pytest.mark.parametrize(
    ("path", "sign"), [(CHAT, ": keep-alive"), (RESPONSES, "in_progress"), (MESSAGES, "ping")]
)
@synchronous
async def test_a_stream_is_kept_alive_until_there_is_a_choice(path, sign, impatient):
    release = asyncio.Event()

    async def script(body):
        await release.wait()
        return completion([call("ls")])

    body, text = request_in(path, STEP) | {"stream": True}, ""
    async with proxied(script, n=1) as p, p.http.stream("POST", f"/v1/{path}", json=body) as answer:
        async for piece in answer.aiter_text():
            if (text := text + piece).count(sign) > 3:
                release.set()

    assert '\\"ls\\"' in text


@synchronous
async def test_a_slow_response_has_one_id_and_events_in_order(impatient):
    async with proxied(in_turn(thoughtful(1), delay=0.1), n=1) as proxy:
        events = events_in(await post(proxy, RESPONSES, stream=True))
        stored = events_in(await post(proxy, RESPONSES, stream=True, store=None))

    kinds = [event["type"].removeprefix("response.") for event in events]
    assert (kinds[0], kinds.count("created"), kinds[-1]) == ("created", 1, "completed")
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    for stream in events, stored:
        assert len({event["response"]["id"] for event in stream if "response" in event}) == 1


@each_protocol
@synchronous
async def test_a_step_goes_on_with_the_samples_that_came(path):
    cut_off = completion([say("echo q9")], finish_reason="length")
    script = in_turn(call("echo q1"), Response("busy", 503), cut_off, call("echo q5"))
    async with proxied(script, n=4) as proxy:
        answer = await post(proxy, path)
        health = await proxy.health()

    assert command_in(answer.json()) == "echo q5"
    assert (health["failed_samples"], health["generator_errors"]) == (1, 0)


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
@synchronous
async def test_each_sample_has_a_seed_of_its_own(path):
    async with proxied(in_turn(call("ls")), n=3) as proxy:
        await post(proxy, path, seed=5, temperature=0)

    sent = sorted((body["seed"], body["temperature"]) for body in proxy.upstream.bodies)
    assert sent == [(5, 0.8), (6, 0.8), (7, 0.8)]


@each_protocol
@pytest.mark.parametrize("body", [STEP, TALK], ids=["step", "relayed"])
@pytest.mark.parametrize("status", [200, 400])
@synchronous
async def test_a_quick_error_keeps_its_cause_and_status_even_inside_a_200(path, body, status):
    error = Response(json.dumps(TOO_LONG), status, media_type="application/json")
    async with proxied(in_turn(error), n=2) as proxy:
        for stream in False, True:
            with pytest.raises(SDK_ERRORS, match="maximum context length") as caught:
                await through_sdk(proxy, path, body, stream)
            assert caught.value.status_code == 400
        assert (await proxy.health())["generator_errors"] == 2


@each_protocol
@synchronous
async def test_a_late_error_ends_the_stream_with_its_cause(path, impatient):
    async with proxied(in_turn(Response(json.dumps(TOO_LONG), 400), delay=0.1), n=2) as proxy:
        last = events_in(await post(proxy, path, stream=True))[-1]

    error = last.get("response", last)["error"]
    assert (error["code"], error["type"]) == ("context_length_exceeded", "invalid_request_error")
    assert error["message"] == TOO_LONG["error"]["message"]


@each_protocol
@pytest.mark.parametrize("breaks", [True, False])
@synchronous
async def test_a_relayed_stream_that_fails_says_why(path, breaks):
    async def events():
        yield 'data: {"tool": {"error": "a name"}}\n\ndata: {"error": '
        await asyncio.sleep(0.05)
        if breaks:
            raise ConnectionError
        yield '{"message": "out of memory"}}\n\n'

    async with proxied(lambda _: StreamingResponse(events(), media_type="text/event-stream")) as p:
        first, last = events_in(await post(p, path, TALK, stream=True))
        health = await p.health()

    assert (first, health["generator_errors"]) == ({"tool": {"error": "a name"}}, 1)
    cause = "broke off" if breaks else "out of memory"
    assert cause in last.get("response", last)["error"]["message"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"store": True}),
        (RESPONSES, {"background": True}),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        (RESPONSES, {"tools": [{"type": "web_search"}, {"type": "local_shell"}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "s"}, {"name": "bash"}]}),
        (MESSAGES, {"mcp_servers": [{"name": "remote"}]}),
    ],
)
@synchronous
async def test_a_step_that_cannot_be_repeated_is_sent_once_and_warned_of(path, fields, caplog):
    async with proxied(in_turn(call("ls"))) as proxy:
        answer = await post(proxy, path, **fields)
        health = await proxy.health()

    assert command_in(answer.json()) == "ls"
    assert proxy.upstream.bodies == [request_in(path, STEP) | fields | {"model": "base"}]
    ((cause, count),) = health["passed_through_causes"].items()
    assert (count, "server" in cause, cause in health["warning"]) == (1, True, True)
    assert "steps are going unverified" in caplog.text


@synchronous
async def test_a_title_or_a_summary_raises_no_warning_but_a_run_of_such_requests_does():
    warned = []
    async with proxied(in_turn(call("ls")), n=1) as proxy:
        for body in TALK, STEP, TALK, TALK, TALK, TALK, STEP:
            await post(proxy, CHAT, body)
            warned.append(bool((await proxy.health())["warning"]))

    assert warned == [False] * 5 + [True, False]


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
@pytest.mark.parametrize("field", ["tools", "tool_choice", "input", "messages", "system"])
@synchronous
async def test_malformed_requests_are_left_to_the_server(path, field):
    async with proxied(in_turn(Response("Its own words.", 422)), n=1) as proxy:
        for value in 7, [7], {"type": []}, [{"type": {}, "role": 1, "content": [1]}]:
            answer = await post(proxy, path, **{field: value})
            assert (answer.status_code, answer.text) == (422, "Its own words.")


@pytest.mark.parametrize(("path", "name"), [(RESPONSES, "Responses"), (MESSAGES, "Messages")])
@synchronous
async def test_a_generator_without_the_protocol_is_named(path, name, make_recipe, tiny_qwen):
    async with proxied(in_turn(Response('{"detail": "Not Found"}', 404))) as proxy:
        with pytest.raises(SDK_ERRORS, match=f"does not serve /{path}, of the {name} API"):
            await through_sdk(proxy, path)
        async with running_proxy(make_recipe(model=tiny_qwen).generator_spec(), None) as proxy.root:
            with pytest.raises(SDK_ERRORS, match=f"only Chat Completions, not the {name} API"):
                await through_sdk(proxy, path, stream=True)


@synchronous
async def test_other_calls_are_served_under_a_runs_name_with_the_right_keys(
    monkeypatch,
):
    monkeypatch.setenv("MIDHARNESS_API_KEY", "proxy-key")
    monkeypatch.setenv("SERVER_KEY", "upstream-key")
    script = in_turn({"input_tokens": 12}, {"id": "resp_7"})
    async with proxied(script, generator={"api_key_env": "SERVER_KEY"}) as proxy:
        root = f"{proxy.root}/runs/one"
        async with anthropic.AsyncAnthropic(base_url=root, api_key="proxy-key") as client:
            counted = await client.beta.messages.count_tokens(**TALK, betas=["some-beta"])
            assert [model.id async for model in client.models.list()] == ["base"]
        with pytest.raises(anthropic.AuthenticationError):
            await through_sdk(proxy, MESSAGES)
        fetched = await proxy.client.with_options(api_key="proxy-key").responses.retrieve("resp_7")
        assert (await proxy.http.get("/metrics")).status_code == 401

    assert (counted.input_tokens, fetched.id) == (12, "resp_7")
    assert proxy.upstream.paths == ["/v1/messages/count_tokens", "/v1/responses/resp_7"]
    headers = proxy.upstream.headers[0]
    assert headers["x-api-key"] == "upstream-key"
    assert headers["anthropic-version"] == client.default_headers["anthropic-version"]
    assert "some-beta" in headers["anthropic-beta"]
    assert "proxy-key" not in json.dumps(proxy.upstream.headers)


@each_protocol
@synchronous
async def test_steps_are_recorded_logged_and_measured(path, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    messages = list(STEP["messages"])
    script = in_turn(*map(thoughtful, (2, 9, 2)))
    async with proxied(script, n=3, record=tmp_path) as proxy:
        for output in "one", "two":
            body = request_in(path, {**STEP, "messages": messages})
            reply = reply_in((await proxy.http.post(f"/runs/r/v1/{path}", json=body)).json())
            result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"]}
            messages += [reply, {**result, "content": output}]
        metrics = text_string_to_metric_families((await proxy.http.get("/metrics")).text)

    (found,) = read_recorded(tmp_path)
    steps = [(s.command, s.observation, len(s.candidates)) for s in found.run.steps]
    assert (found.run.run_id, steps) == ("r", [("echo q9", "one", 3), ("echo q9", None, 3)])
    assert caplog.text.count("Step of 'r': 3 candidates, 2 distinct, chose #") == 2
    values = {sample.name: sample.value for metric in metrics for sample in metric.samples}
    assert values["midharness_steps_total"] == values["midharness_step_seconds_count"] == 2
    assert values["midharness_changed_steps_total"] == caplog.text.count("differs from the first")


@synchronous
async def test_others_are_served_while_a_large_state_is_masked(monkeypatch):
    began, served, mask = threading.Event(), threading.Event(), Renderer.context

    def held_up(renderer, state):
        if len(state.task) > 100_000 and not began.is_set():
            began.set()
            assert served.wait(10)
        return mask(renderer, state)

    monkeypatch.setattr(Renderer, "context", held_up)
    large = {**STEP, "messages": [{"role": "user", "content": "Fix it. " * 20_000}]}
    async with proxied() as proxy:
        slow = asyncio.ensure_future(post(proxy, CHAT, large))
        await asyncio.to_thread(began.wait, 10)
        quick = await post(proxy, CHAT)
        served.set()
        assert command_in(quick.json()) == command_in((await slow).json()) == "echo q8"


@synchronous
async def test_every_request_of_a_real_agent_is_verified(shared_data):
    for file in sorted((shared_data / "agent-requests").glob("*.json")):
        sent = json.loads(file.read_text())
        body, path = sent.get("body", sent), sent.get("path", f"/v1/{CHAT}")
        names = {tool.get("function", tool).get("name") for tool in body.get("tools", ())}
        shells = {"bash", "Bash", "exec_command", "run_shell_command", "terminal"} & names
        samples = [_asking(next(iter(shells), None), f"echo q{n}") for n in (1, 9)]
        async with proxied(in_turn(*samples), n=2) as proxy:
            answer = await proxy.http.post(path, json=body)
            health = await proxy.health()

        assert "echo q9" in answer.text, file.name
        assert (health["verifier_calls"], health["fallbacks"]) == (1, 0), file.name


def _asking(shell, command):
    if shell is None:
        commands = [{"keystrokes": f"{command}\n"}]
        return say(json.dumps({"analysis": "", "plan": "", "commands": commands}))
    reply, key = call(command, shell), "cmd" if shell == "exec_command" else "command"
    risk = {"security_risk": "LOW"} if shell == "terminal" else {}
    reply["tool_calls"][0]["function"]["arguments"] = json.dumps({key: command, **risk})
    return reply
