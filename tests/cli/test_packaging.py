"""What a built package holds. `.ci/check-install` also installs and runs it."""

import ast
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.build import build_sdist, build_wheel
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def source_files():
    """Under the names that they are installed with. `midharness/recipes` is a link."""
    folders = {
        "midharness": "pipeline/midharness",
        "midharness/recipes": "recipes",
        "midharness_eval": "eval/midharness_eval",
    }
    return {
        f"{name}/{path.relative_to(ROOT / folder).as_posix()}": path.read_bytes()
        for name, folder in folders.items()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("source", ["checkout", "sdist"])
def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(source, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if source == "sdist":
        sdist = build_sdist(str(tmp_path))
        shutil.unpack_archive(tmp_path / sdist, tmp_path, filter="data")
        monkeypatch.chdir(tmp_path / sdist.removesuffix(".tar.gz"))

    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}

    assert packed == source_files()
    assert {
        "midharness/recipes/quickstart.yaml",
        "midharness/judging/templates/paper.yaml",
        "midharness_eval/report/page.html.jinja",
    } <= packed.keys()


def imported_modules():
    for name, content in source_files().items():
        for node in ast.walk(ast.parse(content)) if name.endswith(".py") else ():
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["deepspeed"], *extras["gpu"]]
    declared = {canonicalize_name(Requirement(line).name) for line in required}
    # The last two are imported by the agents that run in Harbor's own environment.
    given = {*sys.stdlib_module_names, "midharness", "midharness_eval", "harbor", "Vanillux2Agent"}
    foreign = set(imported_modules()) - given
    providers = packages_distributions()

    assert "pydantic" in foreign
    assert not {
        module
        for module in foreign
        if declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
