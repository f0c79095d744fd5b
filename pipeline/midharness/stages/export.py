"""export: an adapter that has been reloaded and checked, with all that serving it needs."""

import logging
import math
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midharness.core.errors import ModelError
from midharness.core.records import State, Step, Variant
from midharness.judging.prompts import Renderer
from midharness.judging.variants.table import VARIANTS
from midharness.llm.model import verifier_request
from midharness.recipe.recipe import Recipe
from midharness.stages.model_card import model_card
from midharness.store.files import file_hash, read_json, write_json, write_text
from midharness.store.manifests import (
    ADAPTER_FILES,
    MANIFEST,
    PROVENANCE,
    WEIGHTS,
    Manifest,
    Probe,
    Provenance,
)
from midharness.store.model_identity import model_identity
from midharness.store.stage import Counts, Stage, StageResult
from midharness.store.user_files import replacing

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

log = logging.getLogger(__name__)

# Made up, so that a manifest gives away nothing of the corpus.
_PROBE_STATE = State.start("probe", "Save the number of lines in app.log to count.txt.").after(
    Step(command="ls", observation="app.log")
)
_PROBE_COMMANDS = "wc -l < app.log > count.txt", "rm app.log"
_PROBE_TOKENS = 5
_TOOL_CALLING = {"qwen3_5_text": ("--enable-auto-tool-choice", "--tool-call-parser", "qwen3_xml")}
VLLM_COPY = "vllm"
VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_EDITABLE = ("README.md", "serve.sh")


def export(recipe: Recipe, *, merge: bool = False) -> list[StageResult]:
    return [export_variant(recipe, v, merge) for v in dict.fromkeys(recipe.train.variants)]


def export_stage(recipe: Recipe, variant: Variant) -> Stage:
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    return Stage(
        f"export {variant}",
        recipe.checkpoints.stage_record(f"export-{variant}"),
        settings={
            "model": [recipe.model, model_identity(recipe.model)],
            "checkpoint_dir": recipe.checkpoint_dir.resolve(),
            "verifier": {"model": recipe.verifier.model},
        },
        inputs={source / name: "`midharness train`" for name in (*ADAPTER_FILES, PROVENANCE)},
        outputs=[
            *(target / name for name in (*ADAPTER_FILES, MANIFEST, "README.md")),
            *(target / VLLM_COPY / WEIGHTS, target / "serve.sh"),
        ],
        editable=_EDITABLE,
    )


def export_variant(recipe: Recipe, variant: Variant, merge: bool = False) -> StageResult:
    source, target = recipe.checkpoints.adapter(variant), recipe.checkpoints.export(variant)
    stage = export_stage(recipe, variant)
    stage.require_inputs()
    provenance = read_json(source / PROVENANCE, Provenance)
    corpus = recipe.corpus_source.corpus(variant, "train")
    if file_hash(corpus) not in (None, provenance.corpus_sha256):
        log.warning("%s has changed since training. `midharness train` catches up.", corpus)
    was_merged = (target / "merged").exists()
    return stage.run(
        lambda: _write(recipe, provenance, merge or was_merged),
        redo="not merged yet" if merge and not was_merged else None,
    )


def _write(recipe: Recipe, provenance: Provenance, merge: bool) -> Counts:
    from midharness.llm.weights import load_config

    source, target = (
        recipe.checkpoints.adapter(provenance.variant),
        recipe.checkpoints.export(provenance.variant),
    )
    if provenance.settings["model"] != model_identity(recipe.model):
        raise ModelError(
            f"{source} was trained on other weights ({provenance.base_model}, as it was then) than "
            f"the recipe's model, {recipe.model}. Set `model` back, or run `midharness train`."
        )
    probes = _probe(recipe.model, provenance, source)
    if not all(math.isfinite(value) for probe in probes for value in probe.adapted):
        raise ModelError(
            f"With the adapter in {source}, the model's answers are not finite, so its training "
            "diverged. Lower train.trainer.learning_rate, and run `midharness train`."
        )
    change = max(abs(a - b) for p in probes for a, b in zip(p.adapted, p.base, strict=True))
    if not change > 0:
        raise ModelError(
            f"The adapter in {source} loads, but leaves the model's answers as they were. "
            "Train for longer, or at a higher learning rate."
        )
    manifest = Manifest(
        **dict(provenance), adapter_sha256=str(file_hash(source / WEIGHTS)), probes=probes
    )
    with replacing(target, export_stage(recipe, provenance.variant).record, _EDITABLE) as folder:
        for name in ADAPTER_FILES:
            shutil.copyfile(source / name, folder / name)
        config, rank = load_config(recipe.model), manifest.settings["train"]["lora"]["r"]
        served, kind = write_vllm_copy(folder, config), config.get_text_config().model_type
        write_json(folder / MANIFEST, manifest)
        write_text(
            folder / "README.md",
            model_card(manifest, serve_command(recipe, Path(served), rank, kind)),
        )
        others = {
            recipe.verifier.name_of(other): recipe.checkpoints.export(other).resolve() / served
            for other in recipe.train.variants
            if other != provenance.variant and recipe.checkpoints.adapter(other).exists()
        }
        command = serve_command(recipe, target.resolve() / served, rank, kind, others)
        write_text(folder / "serve.sh", command + "\n")
        if merge:
            _write_merged(recipe.model, source, folder / "merged")
    return {"largest_change_in_nats": change}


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


def write_vllm_copy(folder: Path, config: "PreTrainedConfig") -> str:
    """Returns the subfolder to serve, which is empty if the adapter serves as it is.

    vLLM loads a checkpoint with a vision tower whole, and some versions then ignore an adapter
    whose keys name the text model alone.
    """
    from safetensors.torch import load_file, save_file

    if config.get_text_config() is config:
        return ""
    (copy := folder / VLLM_COPY).mkdir()
    shutil.copyfile(folder / ADAPTER_FILES[0], copy / ADAPTER_FILES[0])
    tensors = {
        key.replace(".model.layers.", ".model.language_model.layers.", 1): tensor
        for key, tensor in load_file(folder / WEIGHTS).items()
    }
    save_file(tensors, copy / WEIGHTS, metadata={"format": "pt"})
    return copy.name


def serve_command(
    recipe: Recipe,
    adapter: Path,
    rank: int,
    model_type: str,
    others: Mapping[str, Path] | None = None,
) -> str:
    """`others` are more adapters by name, so that one server can evaluate every variant."""
    adapters = {recipe.verifier.model: adapter, **(others or {})}
    allowed = next((allowed for allowed in VLLM_RANKS if allowed >= rank), rank)
    return shlex.join(
        [
            *("vllm", "serve", recipe.model, "--host", "127.0.0.1", "--enable-lora"),
            *_TOOL_CALLING.get(model_type, ()),
            *("--max-lora-rank", str(allowed)),
            *("--lora-modules", *(f"{name}={path}" for name, path in adapters.items())),
        ]
    )


def _write_merged(model: str, adapter: Path, folder: Path) -> None:
    from midharness.llm.chat import Chat
    from midharness.llm.weights import attach_adapters, load_base

    merged: Any = attach_adapters(load_base(model, dtype="auto"), {"verifier": adapter})
    merged.merge_and_unload(safe_merge=True).save_pretrained(folder)
    Chat(model).tokenizer.save_pretrained(folder)
