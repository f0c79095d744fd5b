"""A Harbor environment without a container engine. It ignores Dockerfiles, so it is for tests."""

import asyncio
import io
import os
import shutil
import tarfile
import tempfile
from asyncio.subprocess import PIPE
from pathlib import Path, PurePosixPath
from shlex import quote

from harbor.environments.base import BaseEnvironment, ExecResult

# Root ignores the limit on processes.
USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
VARIABLES = {"PATH": "/usr/bin", "HOME": "/tmp", "LANG": "C.UTF-8", "SHELL": "/bin/bash"}


class Bubblewrap(BaseEnvironment):
    root = tmux = None

    @staticmethod
    def type():
        return "bubblewrap"

    @classmethod
    def preflight(cls, kwargs=None):
        if not (shutil.which("bwrap") and shutil.which("tmux")):
            raise SystemExit("Install bubblewrap and tmux.")

    def _validate_definition(self):
        """Every task runs on the host's /usr, so none has anything to define."""

    async def start(self, force_build):
        if "unbuildable" in self.environment_name:
            raise RuntimeError("The image did not build.")
        if (marker := os.environ.get("FAIL_ONCE")) and not Path(marker).exists():
            Path(marker).touch()
            raise TimeoutError  # Harbor reports it as its own limit on starting.
        self.root = Path(tempfile.mkdtemp(prefix="bubblewrap-"))
        for name in "bin", "lib", "lib64":
            (self.root / name).symlink_to(f"usr/{name}")
        if USER:
            os.chown(self.root, USER["user"], USER["group"])
        # Each command's sandbox ends with it, so Terminus-2's terminal needs one that stays.
        self.tmux = await self._spawn("mkdir -p /logs/agent /logs/verifier; exec tmux -D")
        await self._must("until [ -S /tmp/tmux-*/default ]; do sleep 0.05; done")

    async def stop(self, delete):
        if self.tmux and self.tmux.returncode is None:
            self.tmux.kill()
            await self.tmux.wait()
        if self.root:
            shutil.rmtree(self.root, ignore_errors=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        status, out, err = await self._run(command, timeout_sec, cwd=cwd, env=env)
        out, err = (text.decode(errors="replace") for text in (out, err))
        return ExecResult(stdout=out, stderr=err, return_code=status)

    async def upload_file(self, source_path, target_path):
        folder = quote(str(PurePosixPath(target_path).parent))
        content = Path(source_path).read_bytes()
        await self._must(f"mkdir -p {folder} && cat > {quote(str(target_path))}", content)

    async def upload_dir(self, source_dir, target_dir):
        for path in Path(source_dir).rglob("*"):
            if path.is_file():
                await self.upload_file(path, f"{target_dir}/{path.relative_to(source_dir)}")

    async def download_file(self, source_path, target_path):
        Path(target_path).write_bytes(await self._must(f"cat {quote(str(source_path))}"))

    async def download_dir(self, source_dir, target_dir):
        packed = await self._must(f"tar -cC {quote(str(source_dir))} .")
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(target_dir, filter="data")

    async def _must(self, command, content=b""):
        status, out, err = await self._run(command, 30, content)
        if status:
            raise RuntimeError(f"{command} failed: {err.decode()}")
        return out

    async def _run(self, command, seconds, content=b"", **place):
        process = await self._spawn(command, **place)
        try:
            out, err = await asyncio.wait_for(process.communicate(content), seconds)
        except TimeoutError:
            # As Harbor's Docker environment does.
            raise RuntimeError(f"Command timed out after {seconds} seconds") from None
        finally:
            if process.returncode is None:
                process.kill()
        return process.returncode, out, err

    async def _spawn(self, command, cwd=None, env=None):
        variables = [f"{name}={value}" for name, value in (VARIABLES | (env or {})).items()]
        return await asyncio.create_subprocess_exec(
            shutil.which("bwrap"),
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *("--bind", self.root, "/", "--ro-bind", "/usr", "/usr"),
            *("--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/app"),
            *("--chdir", cwd or "/app", "env", *variables, "bash", "-c", command),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={},
            cwd="/",
            **USER,
        )
