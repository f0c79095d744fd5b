"""Runs a command until its own standard input closes, as it does however its parent ends."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

# Time for Harbor to remove its containers.
GRACE_SECONDS = 60


def supervise(command: list[str]) -> int:
    # A background job ignores SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def stop_when_orphaned() -> None:
        os.read(sys.stdin.fileno(), 1)
        # SIGTERM has Harbor cancel each trial twice, the second time during its clean-up.
        child.send_signal(signal.SIGINT)
        try:
            child.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    return child.wait()


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
