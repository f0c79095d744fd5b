"""Whether a model's chat template suits a verifier. This needs neither weights nor torch."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from midharness.core.errors import ModelError
from midharness.llm.model import Message

HUB_SECONDS = 5

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_OPEN_THOUGHT = re.compile(r"[<\[]\|?(\w+:)?think(ing)?\|?[>\]]\s*$", re.IGNORECASE)
_EMPTY_THOUGHT = re.compile(r"<think>\s*</think>")
_RULES, _QUESTION, _ANSWER = "(rules)", "(question)", "(answer)"


def require_verifier_template(model: str, template: str | None = None) -> None:
    """Says nothing of a model that cannot be read here, since it may be trained elsewhere."""
    template = template or _template_of(model)
    if template and (fault := template_fault(template)):
        raise ModelError(
            f"{model} cannot be a verifier, because its chat template {fault}. Set `model` to "
            "another model, or to a copy of this one whose chat_template.jinja you have changed, "
            "and serve that copy."
        )


@cache
def template_fault(template: str) -> str | None:
    """A verifier's prompt is a system and a user message, and its answer must come right after.

    Servers render the template themselves, so mending a prompt here would not mend theirs.
    """
    from transformers.utils.chat_template_utils import render_jinja_template

    def text(*messages: Message) -> str:
        rendered = render_jinja_template(
            [list(messages)],
            chat_template=template,
            add_generation_prompt=messages[-1]["role"] == "user",
            enable_thinking=False,
            bos_token="<s>",
            eos_token="</s>",
        )
        return rendered[0][0]

    asked = {"role": "system", "content": _RULES}, {"role": "user", "content": _QUESTION}
    try:
        prompt = text(*asked)
        whole = text(*asked, {"role": "assistant", "content": _ANSWER})
    except Exception as error:  # A template is a program, and may fail in any way.
        return f"fails on a system message and a user's ({str(error)[:200]})"
    if _RULES not in prompt or _QUESTION not in prompt:
        return "leaves out the text of a system message or of a user's"
    opening = prompt.rpartition(_QUESTION)[2]
    if _OPEN_THOUGHT.search(opening):
        return "opens a think block even with thinking off, so an answer would be read as thought"
    before_answer = whole.rpartition(_QUESTION)[2].partition(_ANSWER)[0]
    header = before_answer.removeprefix(opening) if before_answer.startswith(opening) else ""
    if header := _EMPTY_THOUGHT.sub("", header).strip():
        return f"leaves the model to write {header} before its answer, which must come first"
    return None


def _template_of(model: str) -> str | None:
    read: Callable[[str], str | None]
    if Path(model).is_dir():
        read = partial(_from_folder, Path(model))
    elif _HUB_NAME.fullmatch(model):
        read = partial(_from_hub, model)
    else:
        return None
    with suppress(OSError, ValueError, LookupError, TypeError):
        found = read("chat_template.jinja")
        found = found or json.loads(read("tokenizer_config.json") or "{}")["chat_template"]
        if isinstance(found, list):
            found = {named["name"]: named["template"] for named in found}["default"]
        return found if isinstance(found, str) else None
    return None


def _from_folder(folder: Path, name: str) -> str | None:
    return (folder / name).read_text("utf-8") if (folder / name).is_file() else None


@cache
def _from_hub(model: str, name: str) -> str | None:
    """One try, where the Hub's own download would go on for half a minute without a network."""
    import httpx2
    from huggingface_hub import get_session, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    if cached := try_to_load_from_cache(model, name):
        return Path(cached).read_text("utf-8") if isinstance(cached, str) else None
    with suppress(httpx2.HTTPError, OSError):
        response = get_session().get(
            hf_hub_url(model, name), headers=build_hf_headers(), timeout=HUB_SECONDS
        )
        return response.raise_for_status().text
    return None
