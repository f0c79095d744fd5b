"""Publishing with the Hub's real client, and using the result with nothing else."""

import json
import shutil
import subprocess

import pytest
from huggingface_hub import constants, hf_api

from midharness import Selector
from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.recipe.recipe import Recipe
from midharness.stages.export import export
from midharness.stages.publish import publish
from midharness.stages.train import training_stage
from midharness.store.manifests import MANIFEST, exported_manifest
from midharness.verifier.adapter import trained_manifest
from midharness.verifier.evidence import serving_line, what_to_serve
from midharness.verifier.identity import shaping_settings, verifier_identity
from tests.support.corpora import with_corpus
from tests.support.exports import as_if_trained, vllm_arguments
from tests.support.hub_server import Hub
from tests.support.models import save_model, tiny_config
from tests.support.teacher_setup import made_up_runs

REPO = "team/verifier"
RUNS = made_up_runs(tasks=4, steps=1, candidates=4)
CHOICE = "Count the lines.", ["wc -l a", "rm a", "cat a"], [("ls", "a")]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("publisher")
    recipe = Recipe(
        model=save_model(folder / "tiny", tiny_config("llama", initializer_range=0.3)),
        data_dir=folder / "data",
        checkpoint_dir=folder / "checkpoints",
        prompt={"templates": "short", "history_chars": 999},
        train={"variants": ["decision", "score"]},
        verifier={"variant": "score"},
    )
    with_corpus(recipe, RUNS)
    # An older training recorded every setting.
    trainer = {"hub_token": "hf_secret", "deepspeed": f"{folder}/zero.json", "max_steps": 77}
    settings = dict(training_stage(recipe, "score").settings)
    settings["train"] |= {"trainer": trainer}
    export(as_if_trained(recipe, settings=settings, task_ids=[RUNS[0].task]), gguf=True)
    for name in "notes.txt", "README.md", "serve.sh":
        (recipe.checkpoints.export("score") / name).write_text(f"{RUNS[0].task} {folder}")
    return recipe


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub().running() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        yield hub


@pytest.fixture
def colleague(recipe, make_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = str(shutil.copytree(recipe.model, tmp_path / "their copy"))
    return lambda adapter, **keys: make_recipe(model=model, verifier={"adapter": adapter, **keys})


def test_a_colleague_chooses_as_the_publisher_does(recipe, hub, colleague):
    publish(recipe, REPO)
    with Selector(recipe) as selector:
        expected = selector.select(*CHOICE)

    for adapter in REPO, str(recipe.checkpoints.export("score")):
        with Selector(colleague(adapter)) as selector:
            assert selector.select(*CHOICE) == expected
    assert "score verifier: verifier.adapter" in serving_line(colleague(REPO).verifier_spec())


def test_only_the_export_is_sent_and_privately(recipe, hub):
    publish(recipe, REPO)

    names = "adapter_config.json adapter_model.safetensors adapter.gguf README.md serve.sh".split()
    expected = {folder + name for folder in ("", "decision/") for name in (*names, MANIFEST)}
    assert hub.private[REPO] and hub.files[REPO].keys() == expected
    texts = [text for run in RUNS for text in (run.task, run.task_id)]
    for private in *texts, "hf_secret", str(recipe.data_dir.parent):
        assert private.encode() not in hub.received
    card = hub.files[REPO]["README.md"].decode()
    assert f"adapter: {REPO}" in card and '"max_steps": 77' in card


def test_each_variant_comes_with_its_prompts_and_the_script_serves_all(recipe, hub, colleague):
    publish(recipe, REPO)

    spec = what_to_serve(colleague(f"{REPO}@main", variant="decision").verifier_spec()).spec
    ours, theirs = exported_manifest(recipe.checkpoints, "decision"), trained_manifest(spec)
    assert (theirs.adapter_sha256, theirs.masking) == (ours.adapter_sha256, ours.masking)
    assert theirs.prompt_format == ours.prompt_format
    top = spec.export.parent
    arguments = vllm_arguments("bash", top / "serve.sh", BASE_MODEL="/their/model")
    assert arguments["serve"] == ["/their/model"]
    assert arguments["--lora-modules"] == [f"verifier={top}", f"verifier-decision={top}/decision"]
    with pytest.raises(subprocess.CalledProcessError):
        vllm_arguments("bash", top / "serve.sh")


def test_publishing_again_removes_only_its_own_outdated_files(recipe, hub):
    publish(recipe, REPO)
    hub.files[REPO]["LICENSE"] = b"Ours."
    alone = recipe.train.model_copy(update={"variants": ("score",)})

    publish(recipe.model_copy(update={"train": alone}), REPO)

    assert "LICENSE" in hub.files[REPO] and not any("/" in name for name in hub.files[REPO])


def test_a_public_repository_gets_nothing_unless_asked(recipe, hub):
    hub.create(REPO, private=False)
    with pytest.raises(RecipeError, match=r"is public.*--public"):
        publish(recipe, REPO)
    assert not hub.files[REPO] and b"safetensors" not in hub.received

    publish(recipe, REPO, public=True)

    assert MANIFEST in hub.files[REPO]


def test_what_cannot_be_published_or_used_is_explained(recipe, hub, colleague, tmp_path):
    with pytest.raises(DataError, match="Run `midharness export`"):
        publish(colleague(None), REPO)
    with pytest.raises(ModelError, match="OWNER/NAME"):
        publish(recipe, "not a name")
    with pytest.raises(RecipeError, match="other weights"):
        publish(recipe.model_copy(update={"model": "other/model"}), REPO)
    with pytest.raises(RecipeError, match="no valid port"):
        generator = recipe.generator.model_copy(update={"base_url": "http://127.0.0.1:abc"})
        publish(recipe.model_copy(update={"generator": generator}), REPO)
    assert not hub.files

    newer = shutil.copytree(recipe.checkpoints.export("score"), tmp_path / "newer")
    manifest = json.loads((newer / MANIFEST).read_text())
    (newer / MANIFEST).write_text(json.dumps(manifest | {"masking": 99}))
    for adapter, keys, complaint in [
        ("team/missing", {}, "no folder here, nor on the Hub"),
        ("./missing", {}, "neither a folder nor a Hub name"),
        (recipe.model, {}, "has no manifest.json"),
        (str(newer), {}, "newer midharness"),
        (str(recipe.checkpoints.export("score")), {"variant": "decision"}, "only the score"),
    ]:
        assert complaint in serving_line(colleague(adapter, **keys).verifier_spec())


def test_an_adapter_is_known_by_its_weights_and_evaluation_keeps_to_the_recipes_own(
    recipe, colleague, tmp_path
):
    score, decision = map(recipe.checkpoints.export, ("score", "decision"))
    here, moved, other = (
        verifier_identity(colleague(str(folder)).verifier_spec())
        for folder in (score, shutil.copytree(score, tmp_path / "moved"), decision)
    )

    assert here == moved != other
    assert "adapter" not in json.dumps(shaping_settings(recipe.verifier_spec()))
    assert colleague(str(score)).verifier_spec(kind="distilled").settings.adapter is None
