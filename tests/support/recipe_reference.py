"""The key tables of docs/recipes.md. `python -m tests.support.recipe_reference` writes them."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from midharness.recipe.key_docs import key_docs
from midharness.recipe.loading import default_folders
from midharness.recipe.recipe import Recipe

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
START = "<!-- Generated from docstrings by: python -m tests.support.recipe_reference -->\n"
END = "<!-- End of the generated part. -->\n"


def choices(annotation):
    if get_origin(annotation) is Literal:
        return [f"`{value}`" for value in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def meaning(doc):
    """With the key's values, unless the docstring names them all."""
    values = choices(doc.field.annotation)
    if all(value in doc.meaning for value in values):
        return doc.meaning
    return f"{', '.join(values[:-1])} or {values[-1]}. {doc.meaning}"


def default(key, doc):
    if folder := default_folders(Path("NAME")).get(key):
        return f"`{folder}`"
    if doc.field.is_required():
        return "required"
    if isinstance(doc.field.default, float):
        return f"`{doc.field.default:.3g}`"
    return "" if doc.section or doc.default == "null" else f"`{doc.default}`"


def tables(section, place, opening, homes):
    """A section that several keys share has its table under the first of them."""
    rows, inner = [], []
    for name, doc in key_docs(section).items():
        key, text = f"{place}.{name}".lstrip("."), meaning(doc)
        if doc.section:
            home = homes.setdefault(doc.section, key)
            if home == key:
                inner += tables(doc.section, key, f"### {key}\n\n{text}\n\n", homes)
                continue
            text += f" Its keys are those of [`{home}`](#{home.replace('.', '')})."
        rows.append(f"| `{key}` | {default(key, doc)} | {text} |")
    header = "| Key | Default | Meaning |\n|---|---|---|"
    return [opening + "\n".join([header, *rows, ""]), *inner]


def regenerated():
    generated = "\n".join([START, *tables(Recipe, "", "", {}), END])
    part = re.compile(f"{re.escape(START)}.*{re.escape(END)}", re.DOTALL)
    page, found = part.subn(lambda _: generated, PAGE.read_text(encoding="utf-8"))
    assert found, f"{PAGE} has lost the comments around its key tables."
    return page


if __name__ == "__main__":
    PAGE.write_text(regenerated(), encoding="utf-8")
