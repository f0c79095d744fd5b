"""Starting and stopping the proxy."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from midharness.core.errors import RecipeError
from midharness.core.records import State
from midharness.recipe.specs import GeneratorSpec, VerifierSpec
from midharness.serve.access import proxy_key
from midharness.serve.app import create_app
from midharness.serve.proxy import Proxy
from midharness.serve.recording import recording_to
from midharness.serve.upstream import open_upstream
from midharness.trajectories.actions import ActionFormat
from midharness.verifier.opening import open_verifier, shared_model

log = logging.getLogger(__name__)

MAX_REQUEST_MB = 16.0
MAX_CONNECTIONS = 2_048
SHUTDOWN_SECONDS = 5
# Longer than clients keep an idle connection, or one could close just as it is reused.
IDLE_SECONDS = 620


@asynccontextmanager
async def running_proxy(
    generator: GeneratorSpec,
    verifier: VerifierSpec | None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    record: Path | None = None,
    action_format: ActionFormat | None = None,
    max_request_mb: float = MAX_REQUEST_MB,
    why: str = "",
) -> AsyncIterator[str]:
    """Yields the root URL. Agents use `<root>/v1`, or `<root>/runs/<run key>/v1`."""
    key = proxy_key(host)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        recorder = stack.enter_context(recording_to(record)) if record else None
        opened = await stack.enter_async_context(open_verifier(verifier)) if verifier else None
        if opened:  # This loads the rules for masking, which the first agent would wait for.
            opened.renderer.context(State.start("start-up", "Start."))
        local = shared_model(generator, opened)
        upstream = await stack.enter_async_context(open_upstream(generator, local))
        proxy = Proxy(generator, upstream, opened, recorder, action_format, why)
        app = create_app(proxy, key, int(max_request_mb * 1e6))
        yield await stack.enter_async_context(serving(app, listener))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise RecipeError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[str]:
    """Yields the root URL at once: the listener queues connections until the server is up."""
    host, port = listener.getsockname()[:2]
    server = _Server(
        uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            limit_concurrency=MAX_CONNECTIONS,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        await task


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that runs the proxy."""
        yield
