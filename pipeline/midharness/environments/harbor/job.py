"""One `harbor run`, watched until it ends."""

import asyncio
import json
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from midharness.core.progress import Bar
from midharness.environments.harbor import supervisor
from midharness.environments.harbor.installation import HarborError, Installation
from midharness.environments.harbor.trials import INTERRUPTIONS, ended_trials
from midharness.store.files import write_text

log = logging.getLogger(__name__)

POLL_SECONDS = 1


def next_job(folder: Path) -> Path:
    numbers = [int(path.stem.removeprefix("job-")) for path in folder.glob("job-[0-9]*")]
    return folder / f"job-{max(numbers, default=0) + 1:03}"


async def run_job(
    harbor: Installation,
    config: dict[str, Any],
    *,
    share_variables: bool,
    check_services: Callable[[], Awaitable[None]],
    bar: Bar,
    will_retry: bool,
) -> None:
    """`check_services` raises in an outage, which stops Harbor and leaves crashes unconfirmed.

    With `will_retry`, so are those that deserve another try.
    """
    job = Path(config["jobs_dir"], config["job_name"])
    request, output = job.with_suffix(".json"), job.with_suffix(".log")
    write_text(request, json.dumps(config, indent=2))
    command = [str(harbor.program), "run", "--config", str(request)]
    command += ["--yes"] if share_variables else []
    log.info("Harbor is running %d trials. Its output is in %s", len(config["tasks"]), output)
    seen: set[Path] = set()
    async with _supervised(command, harbor.variables, output) as exited:
        running = True
        while running:
            running = not (await asyncio.wait([exited], timeout=POLL_SECONDS))[0]
            ended = list(ended_trials(job, skip=seen))
            if any(trial.error for trial in ended):
                await check_services()
            for trial in ended:
                seen.add(trial.folder)
                if trial.error and trial.error not in INTERRUPTIONS:
                    if not (is_due := will_retry and trial.deserves_retry):
                        trial.confirm_crash()
                    again = ", and will run again" if is_due else ""
                    log.warning("%s failed with %s%s", trial.folder.name, trial.error, again)
                bar.advance(trial.finished)
    if status := exited.result():
        said = output.read_text(encoding="utf-8", errors="replace")
        # With nobody to answer, Harbor ends at its question about the host's variables.
        fix = (
            "Tasks ask for host variables. Set collect.harbor.share_variables to allow that"
            if "Proceed?" in said
            else "Fix the cause"
        )
        raise HarborError(
            f"Harbor stopped with status {status}. The end of {output}:\n{said[-1_500:].strip()}\n"
            f"{fix}, then run this again. Finished trials are kept."
        )


@asynccontextmanager
async def _supervised(
    command: list[str], variables: dict[str, str], output: Path
) -> AsyncIterator[asyncio.Task[int]]:
    with output.open("wb") as sink:
        # In its own session, Harbor gets one signal to stop. A second would cut its clean-up short.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", supervisor.__file__, *command),
            stdin=asyncio.subprocess.PIPE,
            stdout=sink,
            stderr=sink,
            env=variables,
            start_new_session=True,
        )
    exited = asyncio.create_task(process.wait())
    try:
        yield exited
    finally:
        assert process.stdin is not None
        process.stdin.close()
        if not exited.done():
            log.info("Stopping Harbor, which may take %d seconds", supervisor.GRACE_SECONDS)
        await exited
