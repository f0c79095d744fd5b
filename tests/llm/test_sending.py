"""The quick way to send a request, held to the SDK's own."""

import json

import httpx2
import pytest
from fastapi import Response

from midharness.llm.client import open_client
from midharness.llm.sending import Sender
from tests.support.model_server import STEP, ModelServer, synchronous

PATH, CONTENT = "/chat/completions", json.dumps(STEP).encode()


@synchronous
async def test_the_server_gets_what_the_sdk_would_send(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    async with ModelServer().running() as server:
        url = f"{server.url}?api-version=1"
        async with open_client(url, "OPENAI_API_KEY", timeout=5, max_retries=0) as client:
            plain = await client.post(PATH, body=STEP, cast_to=httpx2.Response)
            quick = await Sender(client).send(PATH, CONTENT, {}, stream=False)

    assert (quick.url, server.bodies) == (plain.url, [STEP, STEP])
    assert quick.request.extensions["timeout"] == plain.request.extensions["timeout"]
    for name in "authorization", "openai-organization", "content-type", "accept", "user-agent":
        assert server.headers[0][name] == server.headers[1][name]


@pytest.mark.parametrize(
    ("status", "wait", "tries"), [(400, 1, 1), (429, 1, 3), (503, 1, 3), (429, 3_600_000, 1)]
)
@synchronous
async def test_only_errors_that_may_soon_pass_are_tried_again(status, wait, tries):
    async with (
        ModelServer(lambda _: Response("no", status, {"retry-after-ms": str(wait)})).running() as s,
        open_client(s.url, None, timeout=5, max_retries=2) as client,
    ):
        response = await Sender(client).send(PATH, CONTENT, {}, stream=True)

    assert (response.status_code, response.text, len(s.bodies)) == (status, "no", tries)
