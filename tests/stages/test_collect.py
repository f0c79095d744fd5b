"""Samples do not outlive their source, and collecting again loses nothing."""

import pytest

from midharness.core.errors import DataError
from midharness.core.records import Run
from midharness.environments.harbor.trial_folder import note_generator, trial_folder
from midharness.environments.interface import Player
from midharness.recipe.harbor_settings import Harbor
from midharness.stages.collect import collect
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl, write_jsonl
from tests.support.sampling_server import sampling_server
from tests.support.trajectories import says

server = pytest.fixture(sampling_server)


@pytest.fixture
def recipe_with(make_recipe, server):
    server.reply = lambda command: says(f"```bash\n{command}\n```")

    def make(model="org/old", path="v1", tasks=2, **generator):
        url = f"http://127.0.0.1:{server.server_port}/{path}"
        generator = {"base_url": url, "model": "agent", "n": 2, **generator}
        return make_recipe(model=model, generator=generator, collect={"tasks": tasks, "runs": 1})

    return make


@pytest.fixture
def asks(server):
    def collecting_asks(recipe):
        server.requests.clear()
        collect(recipe)
        return bool(server.requests)

    return collecting_asks


def stored(path):
    return list(read_jsonl(path, Run))


@pytest.mark.parametrize("change", [{"model": "org/new"}, {"path": "other/v1"}])
def test_another_source_is_asked_and_the_first_is_remembered(recipe_with, asks, change):
    assert asks(recipe_with())
    assert asks(recipe_with(**change))
    assert not asks(recipe_with(**change))
    assert not asks(recipe_with(path="v1/"))


def test_new_weights_in_the_same_folder_are_another_source(recipe_with, asks, tmp_path):
    for weights in "old", "new":
        (tmp_path / "model.safetensors").write_text(weights)
        assert asks(recipe_with(str(tmp_path)))


@pytest.mark.parametrize("model", ["org/old", "org/new"])
def test_samples_with_no_note_belong_to_the_model_in_the_record(recipe_with, asks, model):
    collect(recipe_with())
    recipe_with().data.sources.unlink()

    assert asks(recipe_with(model)) == (model == "org/new")
    assert not asks(recipe_with())


def test_edits_survive_more_tasks_and_are_set_aside_by_other_changes(recipe_with):
    data = recipe_with().data
    collect(recipe_with())
    edited = [run.model_copy(update={"reward": 0.5}) for run in stored(data.runs)]
    write_jsonl(data.runs, edited)

    collect(recipe_with(tasks=3))
    grown = stored(data.runs)
    assert [run for run in grown if run.reward == 0.5] == edited
    assert len(grown) == 3 and not data.replaced_runs.exists()

    collect(recipe_with(temperature=0.1))
    assert stored(data.replaced_runs / "1/runs.jsonl") == grown
    assert len(stored(data.runs)) == 2


@pytest.mark.parametrize("change", [{"temperature": 0.1}, {"tasks": 1}, {"path": "other/v1"}])
@pytest.mark.parametrize("keeps", [True, False])
def test_judged_runs_are_replaced_only_by_choice(recipe_with, change, keeps):
    data = recipe_with().data
    collect(recipe_with())
    pairs(recipe_with())
    data.ledger.write_text("{}\n")
    collect(recipe_with(tasks=3))
    before = stored(data.runs)

    with pytest.raises(DataError, match="2 runs of org/old"):
        collect(recipe_with(**{"tasks": 3, **change}))
    assert stored(data.runs) == before

    (data.collected if keeps else data.stage_record("collect")).unlink()
    collect(recipe_with(**{"tasks": 3, **change}))
    aside = [] if keeps else stored(data.replaced_runs / "1/runs.jsonl")
    assert all(run in stored(data.runs) + aside for run in before)


def test_trials_outlast_a_new_port_but_not_a_new_host(recipe_with, tmp_path):
    def folder_at(url):
        return trial_folder(
            Player(recipe_with(base_url=url).generator_spec()), Harbor(dataset="d"), tmp_path
        )

    folder = folder_at("http://127.0.0.1:1/v1")
    note_generator(recipe_with().generator_spec(), folder)
    (folder / "job-001/trial").mkdir(parents=True)
    (folder / "job-001/trial/result.json").touch()

    assert folder_at("http://localhost:2/v1") == folder
    with pytest.raises(DataError, match=r"came from org/old at http://127\.0\.0\.1"):
        folder_at("http://other.invalid/v1")
    (folder / "source.json").unlink()
    assert folder_at("http://other.invalid/v1") == folder


def test_deleted_runs_stay_out_but_lost_ones_come_back(recipe_with):
    data = recipe_with().data
    collect(recipe_with())
    gone, left = stored(data.runs)
    write_jsonl(data.runs, [left])

    assert collect(recipe_with()).seconds is None
    assert collect(recipe_with(tasks=3)).counts["runs_deleted_by_hand"] == 1
    assert len(stored(data.runs)) == 2 and gone not in stored(data.runs)

    for path in data.collected, data.runs:
        path.unlink()
        collect(recipe_with(tasks=3))
        assert len(stored(data.runs)) == 3


def test_runs_that_a_kill_kept_from_being_stored_do_not_pass_for_deleted(recipe_with):
    data = recipe_with().data
    collect(recipe_with())
    before = {path: path.read_bytes() for path in (data.runs, data.stage_record("collect"))}
    collect(recipe_with(tasks=3))
    for path, content in before.items():
        path.write_bytes(content)

    collect(recipe_with(tasks=3))
    assert len(stored(data.runs)) == 3
