"""export: an adapter that has been reloaded and checked, with all that serving it needs."""

import logging
import math
import shutil
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from midharness.core.errors import ModelError
from midharness.core.records import State, Step, Variant
from midharness.judging.prompts import Renderer
from midharness.judging.variants.table import VARIANTS
from midharness.llm.model import verifier_request
from midharness.recipe.recipe import Recipe
from midharness.stages.model_card import model_card
from midharness.stages.serve_script import Serving, has_vision_tower, serve_script
from midharness.store.files import file_hash, read_json, write_json, write_text
from midharness.store.manifests import (
    ADAPTER_FILES,
    GGUF,
    MANIFEST,
    PROVENANCE,
    VLLM_COPY,
    WEIGHTS,
    Manifest,
    Probe,
    Provenance,
)
from midharness.store.model_identity import model_identity
from midharness.store.stage import Counts, Stage, StageResult, saved_record
from midharness.store.user_files import replacing

log = logging.getLogger(__name__)

# Made up, so that a manifest gives away nothing of the corpus.
_PROBE_STATE = State.start("probe", "Save the number of lines in app.log to count.txt.").after(
    Step(command="ls", observation="app.log")
)
_PROBE_COMMANDS = "wc -l < app.log > count.txt", "rm app.log"
_PROBE_TOKENS = 5
CARD, SCRIPT = _EDITABLE = "README.md", "serve.sh"


def export(recipe: Recipe, *, merge: bool = False, gguf: bool = False) -> list[StageResult]:
    return [export_variant(recipe, v, merge, gguf) for v in recipe.train.variants]


def export_stage(recipe: Recipe, variant: Variant, gguf: bool = False) -> Stage:
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    serving = to_jsonable_python(Serving.of(recipe, variant))
    asked = [GGUF] if gguf or has_gguf(recipe, variant) else []
    names = *ADAPTER_FILES, *asked, MANIFEST, CARD, f"{VLLM_COPY}/{WEIGHTS}", SCRIPT
    return Stage(
        f"export {variant}",
        _record(recipe, variant),
        settings={
            "model": [recipe.model, model_identity(recipe.model)],
            "checkpoint_dir": recipe.checkpoint_dir.resolve(),
            "verifier": {"model": recipe.verifier.model},
            "serving": serving,
        },
        inputs={source / name: "`midharness train`" for name in (*ADAPTER_FILES, PROVENANCE)},
        outputs=[target / name for name in names],
        defaults={"serving": serving},  # An older export stays, with any edits to its script.
        editable=_EDITABLE,
    )


def has_gguf(recipe: Recipe, variant: Variant) -> bool:
    """One that the user made does not count."""
    return _is_as_written(recipe, variant, GGUF)


def _is_as_written(recipe: Recipe, variant: Variant, name: str) -> bool:
    saved = saved_record(_record(recipe, variant))
    written = saved and saved.outputs.get(name)
    return bool(written) and written == file_hash(recipe.checkpoints.export(variant) / name)


def _record(recipe: Recipe, variant: Variant) -> Path:
    return recipe.checkpoints.stage_record(f"export-{variant}")


def export_variant(
    recipe: Recipe, variant: Variant, merge: bool = False, gguf: bool = False
) -> StageResult:
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    stage = export_stage(recipe, variant, gguf)
    stage.require_inputs()
    provenance = read_json(source / PROVENANCE, Provenance)
    corpus = recipe.corpus_source.corpus(variant, "train")
    if file_hash(corpus) not in (None, provenance.corpus_sha256):
        log.warning("%s has changed since training. `midharness train` catches up.", corpus)
    was_merged = (target / "merged").exists()
    lacks = (merge and not was_merged) or (gguf and not has_gguf(recipe, variant))
    return stage.run(
        lambda: _write(recipe, provenance, merge or was_merged, target / GGUF in stage.outputs),
        redo="not in that form yet" if lacks else None,
    )


def _write(recipe: Recipe, provenance: Provenance, merge: bool, gguf: bool) -> Counts:
    from midharness.llm.weights import load_config
    from midharness.stages.gguf_adapter import write_gguf

    variant = provenance.variant
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    if provenance.settings["model"] != model_identity(recipe.model):
        raise ModelError(
            f"{source} was trained on other weights ({provenance.base_model}, as it was then) than "
            f"the recipe's model, {recipe.model}. Set `model` back, or run `midharness train`."
        )
    standing = _standing_manifest(recipe, provenance)
    manifest = standing or _checked_manifest(recipe.model, provenance, source)
    with replacing(target, _record(recipe, variant), _EDITABLE) as folder:
        for name in ADAPTER_FILES:
            shutil.copyfile(source / name, folder / name)
        if standing:  # Byte for byte, so that its evaluations stay current.
            shutil.copyfile(target / MANIFEST, folder / MANIFEST)
        else:
            write_json(folder / MANIFEST, manifest)
        write_text(folder / CARD, model_card(manifest))
        config, rank = load_config(recipe.model), manifest.settings["train"]["lora"]["r"]
        model = str(Path(recipe.model).resolve()) if Path(recipe.model).is_dir() else recipe.model
        script = serve_script(Serving.of(recipe, variant), model, config, rank, others_in="../")
        write_text(folder / SCRIPT, script)
        (folder / SCRIPT).chmod(0o755)
        if has_vision_tower(config):
            _write_vllm_copy(folder)
        if gguf:
            write_gguf(folder, config, variant)
        if merge:
            _write_merged(recipe.model, source, folder / "merged")
    return {"largest_change_in_nats": _largest_change(manifest.probes)}


def _standing_manifest(recipe: Recipe, provenance: Provenance) -> Manifest | None:
    """The last export's, if that was of this very adapter: a new port needs no model loaded."""
    variant = provenance.variant
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    is_same = all(file_hash(source / name) == file_hash(target / name) for name in ADAPTER_FILES)
    if not (is_same and _is_as_written(recipe, variant, MANIFEST)):
        return None
    manifest = read_json(target / MANIFEST, Manifest)
    expected = {**dict(provenance), "adapter_sha256": file_hash(source / WEIGHTS)}
    return manifest if manifest == manifest.model_copy(update=expected) else None


def _checked_manifest(model: str, provenance: Provenance, source: Path) -> Manifest:
    probes = _probe(model, provenance, source)
    if not all(math.isfinite(value) for probe in probes for value in probe.adapted):
        raise ModelError(
            f"With the adapter in {source}, the model's answers are not finite, so its training "
            "diverged. Lower train.trainer.learning_rate, and run `midharness train`."
        )
    if not _largest_change(probes) > 0:
        raise ModelError(
            f"The adapter in {source} loads, but leaves the model's answers as they were. "
            "Train for longer, or at a higher learning rate."
        )
    weights = str(file_hash(source / WEIGHTS))
    return Manifest(**dict(provenance), adapter_sha256=weights, probes=probes)


def _largest_change(probes: list[Probe]) -> float:
    return max(abs(a - b) for p in probes for a, b in zip(p.adapted, p.base, strict=True))


def _probe(model: str, provenance: Provenance, adapter: Path) -> list[Probe]:
    """Loads the adapter afresh, which refuses a damaged one, and asks with it on and off."""
    from midharness.llm.engine import Engine

    engine = Engine(model, {"verifier": adapter})
    renderer = Renderer(provenance.prompt_format, provenance.masking)
    form = VARIANTS[provenance.variant]
    context, probes = renderer.context(_PROBE_STATE), []
    for commands in _PROBE_COMMANDS, _PROBE_COMMANDS[::-1]:
        messages = form.prompt(renderer, context, commands).messages()
        base, adapted = engine.first_logprobs(
            [verifier_request(messages, adapter=name) for name in (None, "verifier")]
        )
        likeliest = [
            *adapted.topk(_PROBE_TOKENS).indices.tolist(),
            *base.topk(_PROBE_TOKENS).indices.tolist(),
        ]
        ids = list(dict.fromkeys([*engine.chat.label_ids(form.labels), *likeliest]))
        probes.append(
            Probe(
                messages=messages,
                tokens=[engine.chat.text([token]) for token in ids],
                token_ids=ids,
                base=base[ids].tolist(),
                adapted=adapted[ids].tolist(),
            )
        )
    return probes


def _write_vllm_copy(folder: Path) -> None:
    """vLLM loads a checkpoint with a vision tower whole, and some versions then ignore an adapter
    whose keys name the text model alone.
    """
    from safetensors.torch import load_file, save_file

    (copy := folder / VLLM_COPY).mkdir()
    shutil.copyfile(folder / ADAPTER_FILES[0], copy / ADAPTER_FILES[0])
    tensors = {
        key.replace(".model.layers.", ".model.language_model.layers.", 1): tensor
        for key, tensor in load_file(folder / WEIGHTS).items()
    }
    save_file(tensors, copy / WEIGHTS, metadata={"format": "pt"})


def _write_merged(model: str, adapter: Path, folder: Path) -> None:
    from midharness.llm.chat import Chat
    from midharness.llm.weights import attach_adapters, load_base

    merged: Any = attach_adapters(load_base(model, dtype="auto"), {"verifier": adapter})
    merged.merge_and_unload(safe_merge=True).save_pretrained(folder)
    Chat(model).tokenizer.save_pretrained(folder)
