import asyncio

import pytest

from midharness.llm.probing import check_server
from midharness.recipe.specs import Endpoint
from tests.support.sampling_server import sampling_server

server = pytest.fixture(sampling_server)


def test_a_check_shows_no_credential_that_the_address_holds(server):
    host = f"127.0.0.1:{server.server_port}"
    endpoint = Endpoint("generator", f"http://me:hunter2@{host}/v1?key=hunter2", None, "m")

    shown = str(asyncio.run(check_server(endpoint)))

    assert f"http://{host}/v1" in shown and "hunter2" not in shown
