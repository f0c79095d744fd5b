"""Spreading pure work over the cores.

`multiprocessing` would either fork, with this process's threads and locks, or run the caller's
script again. These workers do neither, and they end when this process does, however it ends.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import cycle
from typing import Any, TypeVar

from midharness.core.allocator import holding_many_records
from midharness.core.api_keys import fix_keys, key_variables

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this many, the process that feeds them is the slower part.
MOST_WORKERS = 4
_WAITING_FOR_EACH = 4
_LENGTH_BYTES = 8


def spare_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, MOST_WORKERS) if cores > 1 and os.name == "posix" else 0


def process_map(
    start: Callable[[], Callable[[Item], Result]], items: Iterable[Item], workers: int
) -> Generator[tuple[Item, Result], None, None]:
    """Each item, in order, with its result. `start` gives a process its function, and must pickle.

    What a worker fails at is done here, so an error is raised just as it is with no workers.
    """
    own = cache(start)
    if not workers:
        yield from ((item, own()(item)) for item in items)
        return
    waiting: deque[tuple[Item, Future[Result]]] = deque()

    def oldest() -> tuple[Item, Result]:
        item, result = waiting.popleft()
        with suppress(OSError, EOFError):
            return item, result.result()
        return item, own()(item)

    with ExitStack() as stack:
        started = [stack.enter_context(closing(_Worker(start))) for _ in range(workers)]
        for item, worker in zip(items, cycle(started)):
            waiting.append((item, worker.submit(item)))
            if len(waiting) > _WAITING_FOR_EACH * workers:
                yield oldest()
        while waiting:
            yield oldest()


class _Worker:
    def __init__(self, start: object) -> None:
        self._line, theirs = socket.socketpair()
        self._line.settimeout(None)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(_send, self._line, pickle.dumps((key_variables(), start)))

    def submit(self, item: object) -> Future[Any]:
        return self._thread.submit(self._ask, pickle.dumps(item))

    def close(self) -> None:
        self._process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._process.wait()
        self._line.close()

    def _ask(self, message: bytes) -> Any:
        _send(self._line, message)
        return _receive(self._line)


def _send(line: socket.socket, message: bytes) -> None:
    line.sendall(len(message).to_bytes(_LENGTH_BYTES) + message)


def _receive(line: socket.socket) -> Any:
    return pickle.loads(_read(line, int.from_bytes(_read(line, _LENGTH_BYTES))))


def _read(line: socket.socket, size: int) -> bytes:
    content = b""
    while len(content) < size:
        # In one call, since after each a thread must wait for the interpreter.
        if not (more := line.recv(size - len(content), socket.MSG_WAITALL)):
            raise EOFError
        content += more
    return content


@holding_many_records()
def _serve(line: socket.socket) -> None:
    variables, start = _receive(line)
    fix_keys(variables)  # Or this process would not mask the keys that a recipe names.
    work = start()
    while True:
        _send(line, pickle.dumps(work(_receive(line))))


if __name__ == "__main__":
    _serve(socket.socket(fileno=sys.stdin.fileno()))
