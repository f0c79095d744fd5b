import os
import shutil

import pytest

from tests.support.scripted_generator import HARBOR_FILES, MODEL, ScriptedGenerator


@pytest.fixture
def installed():
    def find(program):
        path = shutil.which(program, path=os.environ.get("HARBOR_BIN"))
        if path is None:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"{program} is not installed. Run: export HARBOR_BIN=$(.ci/install-harbor)")
        return path

    return find


@pytest.fixture
def generator():
    with ScriptedGenerator() as server:
        yield server
        server.shutdown()


@pytest.fixture
def recipe_with(make_recipe, generator):
    def make(tasks=1, runs=1, **harbor):
        harbor = {
            "dataset": str(HARBOR_FILES / "tasks"),
            "agent": "terminus-2",
            "environment": "bubblewrap_environment:Bubblewrap",
            **harbor,
            "python_path": [HARBOR_FILES / "plugin", *harbor.get("python_path", ())],
        }
        return make_recipe(
            model=MODEL,
            generator={"base_url": generator.url, "n": 4},
            collect={"tasks": tasks, "runs": runs, "harbor": harbor},
        )

    return make
