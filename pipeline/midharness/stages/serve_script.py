"""An export's serve.sh, which starts vLLM with the generator and the adapters."""

from dataclasses import dataclass
from shlex import quote
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from midharness.core.errors import RecipeError
from midharness.core.records import Variant
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Recipe
from midharness.recipe.specs import Endpoint
from midharness.store.manifests import MANIFEST, VLLM_COPY

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

VLLM_PORT = 8_000
VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_TOOL_PARSERS = {
    "qwen3_5_text": "qwen3_xml",
    "qwen3_5_moe_text": "qwen3_xml",
    "qwen2": "hermes",
    "qwen3": "hermes",
    "gpt_oss": "openai",
}


@dataclass(frozen=True)
class Serving:
    """What a recipe says of its server."""

    port: int
    model_name: str | None
    """None if the model is served under the name or path that it is loaded by."""
    context: int
    adapter_name: str
    others: dict[Variant, str]
    """The served name of each other variant, so that one server can evaluate them all."""

    @classmethod
    def of(cls, recipe: Recipe, variant: Variant) -> Self:
        spec = recipe.verifier_spec(kind="distilled")
        others = [other for other in recipe.train.variants if other != variant]
        collecting = recipe.collect.harbor if recipe.collect else None
        harbors = list(filter(None, [collecting, recipe.eval.harbor_tasks(collecting)[0]]))
        return cls(
            port=_port(spec.server) if spec.server else VLLM_PORT,
            model_name=spec.base.name,
            context=max(harbor.context_tokens for harbor in harbors or [Harbor()]),
            adapter_name=spec.settings.model,
            others={other: spec.settings.name_of(other) for other in others},
        )


def _port(server: Endpoint) -> int:
    try:
        return urlsplit(server.base_url).port or VLLM_PORT
    except ValueError:
        raise RecipeError(
            "generator.base_url or verifier.base_url has no valid port. "
            "Write it as in http://127.0.0.1:8000/v1."
        ) from None


def has_vision_tower(config: "PreTrainedConfig") -> bool:
    return config.get_text_config() is not config


def serve_script(
    serving: Serving, model: str | None, config: "PreTrainedConfig", rank: int, others_in: str
) -> str:
    """Without `model`, its user must name one. `others_in` leads to the other variants' folders."""
    inner = f"/{VLLM_COPY}" if has_vision_tower(config) else ""
    others = "".join(
        f'if [ -f "$here/{others_in}{variant}/{MANIFEST}" ]; then\n'
        f'    adapters+=({quote(name)}="$here/{others_in}{variant}{inner}")\n'
        "fi\n"
        for variant, name in serving.others.items()
    )
    base = quote(model) if model else '"${BASE_MODEL:?Set it to the folder of the base model.}"'
    options = " \\\n    ".join(_options(serving, config, rank))
    return f"""\
#!/usr/bin/env bash
# Serves the generator and its verifier. Further arguments go to vLLM, and override these.
set -euo pipefail
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
[ -f "$here/{MANIFEST}" ] || here=$(dirname -- "$(readlink -f -- "$0")")  # Run through a link.

adapters=({quote(serving.adapter_name)}="$here{inner}")
{others}
exec vllm serve {base} \\
    --lora-modules "${{adapters[@]}}" \\
    {options} \\
    "$@"
"""


def _options(serving: Serving, config: "PreTrainedConfig", rank: int) -> list[str]:
    from midharness.llm.weights import context_length

    text = config.get_text_config()
    options = [f"--served-model-name {quote(serving.model_name)}"] if serving.model_name else []
    options += [
        f"--enable-lora --max-lora-rank {next((r for r in VLLM_RANKS if r >= rank), rank)}",
        f"--max-model-len {min(serving.context, context_length(config) or serving.context)}",
    ]
    if parser := _TOOL_PARSERS.get(text.model_type):
        options.append(f"--enable-auto-tool-choice --tool-call-parser {parser}")
    if has_vision_tower(config):
        options.append("--language-model-only")  # TMAX has no image processor to load.
    if "linear_attention" in (getattr(text, "layer_types", None) or ()):
        # A hybrid's cache blocks hold hundreds of tokens, and 16 divides any block's size.
        options.append("--prefix-match-unit 16")
    return [*options, f"--host 127.0.0.1 --port {serving.port}"]
