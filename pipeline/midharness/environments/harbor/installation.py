"""Finding Harbor, which lives in a Python of its own, and putting questions to it."""

import asyncio
import json
import os
import shutil
import subprocess
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from midharness.core.errors import MidharnessError
from midharness.recipe.harbor_settings import Harbor
from midharness.serve.access import proxy_key

# The plugin's agents reach into this release's classes.
RELEASE = "0.26"
INSTALL = f"Run `uv tool install --python 3.12 'harbor=={RELEASE}.*'`"
PLUGIN = Path(__file__).with_name("plugin")
_PRINT_VERSION = "import importlib.metadata as m; print(m.version('harbor'))"


class HarborError(MidharnessError):
    """Harbor, or something that it needs, is missing or failed."""


@dataclass(frozen=True)
class Installation:
    program: Path
    python: Path
    variables: dict[str, str] = field(repr=False)

    async def ask(self, question: str, request: dict[str, Any], *, subject: str, fix: str) -> Any:
        """One of the plugin's `probe` questions. `subject` and `fix` frame a failure."""
        with TemporaryDirectory() as folder:
            path = Path(folder, "answer.json")
            said = await asyncio.to_thread(self._probe, question, request, path)
            crash = {"problem": said[-1_000:]}
            answer = json.loads(path.read_bytes()) if path.exists() else crash
        if "problem" in answer:
            raise HarborError(f"Harbor cannot use {subject}: {answer['problem'].strip()}\n{fix}")
        return answer["value"]

    def _probe(self, question: str, request: dict[str, Any], answer: Path) -> str:
        command = [str(self.python), "-P", "-m", "midharness_harbor.probe", question, str(answer)]
        sent = json.dumps(request).encode()
        done = subprocess.run(command, input=sent, env=self.variables, capture_output=True)
        return done.stderr.decode(errors="replace")


def find_harbor(settings: Harbor, withheld: Set[str] = frozenset()) -> Installation:
    fix = f"{INSTALL}, or set collect.harbor.program to the `harbor` of such an installation."
    found = shutil.which(Path(settings.program).expanduser())
    if found is None:
        raise HarborError(f"Found no program named {settings.program}. {fix}")
    program = Path(found).resolve()
    python, variables = _interpreter(program), _variables(settings, withheld)
    version = ""
    if python.is_file():
        command = [str(python), "-P", "-c", _PRINT_VERSION]
        version = subprocess.run(command, env=variables, capture_output=True).stdout.decode()
    if not version.startswith(f"{RELEASE}."):
        what = f"is Harbor {version.strip()}" if version else "has no Python with Harbor beside it"
        raise HarborError(f"{program} {what}, and midharness needs Harbor {RELEASE}. {fix}")
    return Installation(program, python, variables)


def _interpreter(program: Path) -> Path:
    with program.open("rb") as script:
        named = Path(script.readline(1_000).decode(errors="replace").removeprefix("#!").strip())
    # Where the path is long or has a space, installers start the script through sh instead.
    is_python = named.is_absolute() and named.name.startswith("python") and " " not in str(named)
    return named if is_python else program.with_name("python")


def _variables(settings: Harbor, withheld: Set[str]) -> dict[str, str]:
    # Only the proxy talks to the models, so Harbor never gets their keys.
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    folders = [PLUGIN, *(path.expanduser().resolve() for path in settings.python_path)]
    direct = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "OPENAI_API_KEY": proxy_key("127.0.0.1") or "unused-by-the-proxy",
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
