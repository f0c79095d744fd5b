"""Each recipe key's default and meaning, read from the settings' own source."""

import ast
import inspect
import json
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from midharness.recipe.loading import section_in
from midharness.recipe.recipe import Recipe
from midharness.recipe.yaml_text import parse_yaml


@dataclass(frozen=True)
class KeyDoc:
    field: FieldInfo
    meaning: str

    @property
    def section(self) -> type[BaseModel] | None:
        return section_in(self.field.annotation)

    @property
    def default(self) -> str:
        """As YAML."""
        return as_yaml(to_jsonable_python(self.field.get_default(call_default_factory=True)))


@cache
def key_docs(section: type[BaseModel]) -> dict[str, KeyDoc]:
    # Pydantic can read these docstrings too, but would do so whenever a command starts.
    (definition,) = ast.parse(inspect.getsource(section)).body
    meanings = {
        ast.unparse(key.target): " ".join(ast.literal_eval(below.value).split())
        for key, below in pairwise(ast.iter_child_nodes(definition))
        if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    return {
        name: KeyDoc(field, meanings.get(name, "")) for name, field in section.model_fields.items()
    }


def key_doc(key: str) -> KeyDoc:
    """Of a dotted key, such as `train.lora.r`."""
    parent, _, name = key.rpartition(".")
    return key_docs((parent and key_doc(parent).section) or Recipe)[name]


def as_yaml(value: object) -> str:
    """On one line. Text must be printable, and is quoted unless it would read back as itself."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    # Text that starts with a digit may be read as a number or a date.
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z/]([\w./:@-]*\w)?", value, re.ASCII):
        return value if parse_yaml(value, value).value == value else f'"{value}"'
    return json.dumps(value, ensure_ascii=False)
