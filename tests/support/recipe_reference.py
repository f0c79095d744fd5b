"""The key tables of docs/recipes.md. `python -m tests.support.recipe_reference` writes them."""

import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from midharness.recipe.key_docs import key_docs
from midharness.recipe.loading import default_folders
from midharness.recipe.recipe import Recipe

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
START = "<!-- Generated from docstrings by: python -m tests.support.recipe_reference -->\n"
END = "<!-- End of the generated part. -->\n"
NAMES = {bool: "boolean", int: "integer", float: "number", str: "text", Path: "path"}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def kind(annotation, limits=()):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return kind(arguments[0], FieldInfo.from_annotation(annotation).metadata)
    if origin in (Union, UnionType):
        return " or ".join(kind(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is tuple:
        return f"list of {kind(arguments[0])}"
    if origin is dict:
        return "mapping"
    bounds = [
        f"{sign} {getattr(limit, name)}"
        for name, sign in BOUNDS.items()
        for limit in limits
        if hasattr(limit, name)
    ]
    return f"{NAMES[annotation]} {', '.join(bounds)}".strip()


def default(key, doc):
    if folder := default_folders(Path("NAME")).get(key):
        return f"`{folder}`"
    if doc.field.is_required():
        return "required"
    if isinstance(doc.field.default, float):
        return f"`{doc.field.default:.3g}`"
    return "" if doc.section or doc.default in ("null", "[]", "{}") else f"`{doc.default}`"


def tables(section, place, homes):
    """A section that several keys share has its table under the first of them."""
    rows, inner = [], []
    for name, doc in key_docs(section).items():
        key = f"{place}.{name}".lstrip(".")
        if doc.section:
            home = homes.setdefault(doc.section, key)
            type_name = f"[section](#{home.replace('.', '')})"
            inner += tables(doc.section, key, homes) if home == key else []
        else:
            type_name = kind(doc.field.annotation, doc.field.metadata)
        rows.append(f"| `{key}` | {type_name} | {default(key, doc)} | {doc.meaning} |")
    heading = f"### {place or 'Top level'}\n"
    header = "| Key | Type | Default | Meaning |\n|---|---|---|---|"
    return ["\n".join([heading, header, *rows, ""]), *inner]


def regenerated():
    generated = "\n".join([START, *tables(Recipe, "", {}), END])
    part = re.compile(f"{re.escape(START)}.*{re.escape(END)}", re.DOTALL)
    page, found = part.subn(lambda _: generated, PAGE.read_text(encoding="utf-8"))
    assert found, f"{PAGE} has lost the comments around its key tables."
    return page


if __name__ == "__main__":
    PAGE.write_text(regenerated(), encoding="utf-8")
