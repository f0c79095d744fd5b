"""publish: the exports, to a repository on the Hugging Face Hub.

The variant that `serve` takes lies at the top, and each other one in a folder of its name. Only
files that are named here are sent, so nothing that a user keeps in an export can leave with it.
"""

import json
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import get_args

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from midharness.core.errors import RecipeError
from midharness.core.records import Variant
from midharness.llm.hub import explained_hub
from midharness.llm.weights import load_config
from midharness.recipe.recipe import Recipe
from midharness.stages.export import CARD, SCRIPT, has_gguf
from midharness.stages.model_card import model_card
from midharness.stages.serve_script import Serving, serve_script
from midharness.store.manifests import (
    ADAPTER_FILES,
    GGUF,
    MANIFEST,
    VLLM_COPY,
    WEIGHTS,
    exported_manifest,
    is_exported,
)
from midharness.store.model_identity import model_identity
from midharness.store.shareable import has_local_base, shareable
from midharness.store.stage import StageResult
from midharness.verifier.check import check_files
from midharness.verifier.evidence import what_to_serve

log = logging.getLogger(__name__)

_CONFIG = ADAPTER_FILES[0]
_NAMES = (*ADAPTER_FILES, *(f"{VLLM_COPY}/{name}" for name in ADAPTER_FILES))
_OURS = {
    folder + name
    for folder in ("", *(f"{variant}/" for variant in get_args(Variant)))
    for name in (*_NAMES, GGUF, MANIFEST, CARD, SCRIPT)
}


def publish(recipe: Recipe, repository: str, *, public: bool = False) -> StageResult:
    started = time.monotonic()
    served = what_to_serve(recipe.verifier_spec(kind="distilled"))
    first = served.spec.settings.variant
    variants = [v for v in recipe.train.variants if is_exported(recipe.checkpoints, v)]
    with explained_hub(f"Cannot publish to {repository}"):
        files = _files(recipe, first, repository, is_first=True)
        for variant in set(variants) - {first}:
            own = _files(recipe, variant, repository, is_first=False)
            files |= {f"{variant}/{name}": content for name, content in own.items()}
        url = _upload(files, repository, public)
    log.info("Published at %s. Unless a recipe names a variant, it gets %s.", url, served)
    counts = {"variants": len({first, *variants}), "files": len(files)}
    return StageResult("publish", counts, [], time.monotonic() - started)


def _files(
    recipe: Recipe, variant: Variant, repository: str, *, is_first: bool
) -> dict[str, Path | bytes]:
    """Every text is written afresh, since the export's own may name this machine's folders."""
    folder = recipe.checkpoints.export(variant)
    manifest = exported_manifest(recipe.checkpoints, variant)
    check_files(manifest, folder)
    if manifest.settings["model"] != model_identity(recipe.model):
        raise RecipeError(
            f"{folder} was trained on other weights than the recipe's model, {recipe.model}. "
            "Set `model` back, or run `midharness run`."
        )
    if (folder / CARD).exists() and (folder / CARD).read_bytes() != model_card(manifest).encode():
        log.warning("%s was edited or is older, so a new card is sent instead.", folder / CARD)
    shared, serving = shareable(manifest), Serving.of(recipe, variant)
    script = serve_script(
        replace(serving, model_name=None, others=serving.others if is_first else {}),
        None if has_local_base(manifest) else manifest.base_model,
        load_config(recipe.model),
        manifest.settings["train"]["lora"]["r"],
        others_in="",
    )
    config = json.loads((folder / _CONFIG).read_bytes())
    texts = {
        _CONFIG: json.dumps(config | {"base_model_name_or_path": shared.base_model}, indent=2),
        MANIFEST: shared.model_dump_json(indent=2),
        CARD: model_card(manifest, repository),
        SCRIPT: script,
    }
    weights = [WEIGHTS, *([GGUF] if has_gguf(recipe, variant) else [])]
    if (folder / VLLM_COPY).exists():
        weights.append(f"{VLLM_COPY}/{WEIGHTS}")
        texts[f"{VLLM_COPY}/{_CONFIG}"] = texts[_CONFIG]
    return {
        **{name: folder / name for name in weights},
        **{name: text.encode() for name, text in texts.items()},
    }


def _upload(files: dict[str, Path | bytes], repository: str, public: bool) -> str:
    """In one commit, so that nobody downloads one adapter with another's manifest."""
    hub = HfApi()
    url = hub.create_repo(repository, private=not public, exist_ok=True)
    found = hub.model_info(url.repo_id)
    if not (found.private or public):
        raise RecipeError(
            f"{url.repo_id} is public, and an adapter can give away what it was trained on. "
            "Nothing was sent. Name a private or a new repository, or add --public."
        )
    if found.private and public:
        log.warning("%s was private, and stays so. Change that in its settings.", url.repo_id)
    outdated = _OURS.intersection(file.rfilename for file in found.siblings or ()) - files.keys()
    hub.create_commit(
        url.repo_id,
        [
            *(CommitOperationAdd(name, content) for name, content in sorted(files.items())),
            *(CommitOperationDelete(name) for name in sorted(outdated)),
        ],
        commit_message="Publish the verifier",
    )
    return str(url)
