import asyncio
import hashlib
import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError

from midharness.core.errors import ModelError, RecipeError
from midharness.environments.harbor.installation import HarborError, find_harbor
from midharness.environments.harbor.prerequisites import check_environment, check_generator
from midharness.environments.harbor.tasks import TaskChoice
from midharness.environments.harbor.trial_folder import trial_settings
from midharness.environments.interface import Player
from midharness.recipe.harbor_settings import Harbor
from midharness.stages.collect import collect


def test_a_missing_harbor_comes_with_its_install_command(recipe_with, tmp_path):
    with pytest.raises(HarborError, match=r"Found no program.*uv tool install"):
        collect(recipe_with(program=str(tmp_path / "harbor")))


def test_another_release_of_harbor_is_refused(recipe_with, tmp_path):
    program = tmp_path / "harbor"
    program.write_text(f"#!{sys.executable}\n")
    program.chmod(0o755)
    (tmp_path / "harbor-0.6.6.dist-info").mkdir()
    (tmp_path / "harbor-0.6.6.dist-info/METADATA").write_text("Name: harbor\nVersion: 0.6.6\n")

    with pytest.raises(HarborError, match=r"is Harbor 0\.6\.6, and midharness needs Harbor 0\.26"):
        collect(recipe_with(program=str(program), python_path=[tmp_path]))


def test_a_server_with_another_model_is_refused(recipe_with):
    recipe = recipe_with().model_copy(update={"model": "org/other"})

    with pytest.raises(ModelError, match=r"serves org/scripted, not org/other.*generator\.model"):
        asyncio.run(check_generator(recipe.generator_spec(), recipe.collect.harbor))


def test_a_missing_container_engine_is_named(recipe_with, installed, monkeypatch, tmp_path):
    recipe = recipe_with(environment="docker", program=installed("harbor"))
    monkeypatch.setenv("PATH", str(tmp_path))
    harbor = find_harbor(recipe.collect.harbor)

    with pytest.raises(HarborError, match="the docker environment: Docker is not installed"):
        asyncio.run(check_environment(harbor, recipe.collect.harbor))


def test_tasks_are_drawn_by_the_stated_rule_or_named(recipe_with, installed, tmp_path):
    def choose(count, **settings):
        recipe = recipe_with(count, program=installed("harbor"), **settings)
        wanted = replace(recipe.tasks_to_collect(), seed=7)
        harbor = find_harbor(recipe.collect.harbor)
        tasks = asyncio.run(TaskChoice(recipe.collect.harbor, wanted, tmp_path).draw(harbor))
        return [task.task_id.removeprefix("test/") for task in tasks]

    names = ["apple", "pear", "plum"]
    names.sort(key=lambda name: hashlib.sha256(f"7:{name}".encode()).digest())

    assert choose(2, exclude=["unbuildable"]) == names[:2]
    assert choose(265, task_names=["plum"]) == ["plum"]
    with pytest.raises(RecipeError, match="has 1 tasks that fit, and the recipe asks for 2"):
        choose(2, where={"task_complexity": ["short"]})
    with pytest.raises(HarborError, match=r"No task is named \['pl\*'\]"):
        choose(1, task_names=["pl*"])


def test_options_that_would_put_a_key_in_the_job_folder_are_refused():
    assert Harbor(agent_options={"max_tokens": 5}).agent_options
    with pytest.raises(ValidationError, match="api_key would be written into the job folder"):
        Harbor(agent_options={"llm_kwargs": {"api_key": "sk-1"}})


def test_only_settings_that_shape_a_trial_start_new_trials(recipe_with):
    def shaping(**settings):
        recipe = recipe_with(**settings)
        player = Player(recipe.generator_spec(), verifier=recipe.collecting_verifier())
        return trial_settings(player, recipe.collect.harbor)

    assert shaping(tasks=9, runs=5, concurrency=1, exclude=["plum"]) == shaping()
    assert shaping(max_steps=2) != shaping() != shaping(verify=True)
    assert shaping(build_multiplier=20) == shaping() != shaping(patch_timeouts=False)
    assert "patch_timeouts" not in shaping()["harbor"]
