import os
from pathlib import Path

import pytest

from midharness.recipe.recipe import Recipe
from tests.support.teacher_server import TeacherServer

# Test processes already fill the cores, and threads that compete for one are very slow.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shared_data():
    """Real trajectories, kept outside the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("../shared/data is not here")
    return path


@pytest.fixture
def make_recipe(tmp_path):
    def make(**settings):
        folders = {"data_dir": tmp_path / "data", "checkpoint_dir": tmp_path / "checkpoints"}
        return Recipe.model_validate({"model": "unused", **folders, **settings})

    return make


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    """The folder of a random Qwen3.5 hybrid, with a byte-level tokenizer."""
    from tests.support.models import save_model, tiny_config

    config = tiny_config("qwen3_5_text", initializer_range=0.1)
    return save_model(tmp_path_factory.mktemp("qwen"), config)


@pytest.fixture
def server():
    """A loopback teacher."""
    with TeacherServer() as server:
        yield server
