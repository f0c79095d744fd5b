"""What a built package holds. `.ci/check-install` also installs and runs it."""

import shutil
import zipfile
from pathlib import Path

import pytest
from hatchling.build import build_sdist, build_wheel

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
