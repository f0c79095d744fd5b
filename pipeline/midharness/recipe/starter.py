"""The recipe that `midharness init` writes."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from midharness.core.errors import RecipeError
from midharness.recipe.key_docs import as_yaml, key_doc
from midharness.recipe.loading import BUNDLED, default_folders, find_yaml, load_recipe
from midharness.store.files import writing

PLACEHOLDER = "your/model"
_VARIANTS = ["reasoning", "decision", "score"]

_HEADER = """\
# A verifier for your own agent, from its runs. Each commented key shows its default.
# docs/recipes.md has every key, and `midharness status` says what is left to do.
"""
# A section whose keys are all commented out means its defaults, so its own line can stay.
_KEYS: dict[str, tuple[str, ...]] = {
    "model": (),
    "data_dir": (),
    "checkpoint_dir": (),
    "generator": ("base_url", "api_key_env", "model", "n"),
    "resample": ("max_states",),
    "teacher": ("model", "base_url", "api_key_env", "budget_usd"),
    "train": ("variants", "trainer"),
    "verifier": ("variant", "mechanism"),
}


def starter_recipe(path: Path, model: str | None, base_url: str | None) -> str:
    for option, text in {"PATH": path.stem, "--model": model, "--base-url": base_url}.items():
        if text is not None and not (text.strip() and text.isprintable()):
            raise RecipeError(f"{option} is empty, or holds a control character. Type it again.")
    given = {
        "model": model or PLACEHOLDER,
        "generator.base_url": base_url,
        "train.variants": _VARIANTS,
    }
    blocks = ["\n".join(_lines(key, given, default_folders(path))) + "\n" for key in _KEYS]
    return "\n".join([_HEADER, *blocks])


def copied_recipe(name: str) -> str:
    load_recipe(name)  # A copy of a broken one would be no start.
    return find_yaml(name, BUNDLED, "recipe").read_text(encoding="utf-8")


def write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing(path), path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise RecipeError(f"{path} exists, and is left as it is. Give another name.") from None


def _lines(key: str, given: Mapping[str, object], folders: Mapping[str, str]) -> Iterator[str]:
    doc, name = key_doc(key), key.rpartition(".")[2]
    if doc.section:
        yield f"{name}:"
        for inner in _KEYS[key]:
            yield from (f"  {line}" for line in _lines(f"{key}.{inner}", given, folders))
        return
    yield from textwrap.wrap(doc.meaning, 98, initial_indent="## ", subsequent_indent="## ")
    if value := given.get(key):
        yield f"{name}: {as_yaml(value)}"
    else:
        yield f"# {name}: {as_yaml(folders[key]) if key in folders else doc.default}"
