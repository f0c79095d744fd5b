"""Settings in YAML, within limits, and the line on which each key stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from midharness.core.errors import RecipeError

# A recipe that names all 15,000 tasks of a dataset takes half of this. Ours nest 4 deep.
_MAX_BYTES = 1_000_000
_MAX_DEPTH = 50

_TOO_DEEP = f"is nested more than {_MAX_DEPTH} levels deep, or holds itself. Flatten it."


@dataclass(frozen=True)
class Yaml:
    value: Any
    """Every alias is a copy, so changing one place changes no other."""
    root: Node | None

    def line_of(self, keys: Sequence[str | int]) -> int | None:
        """Of the last of these nested keys that the text has."""
        node, line = self.root, None
        for wanted in keys:
            for key, start, inner in _members(node) if node else ():
                if key == str(wanted):
                    node, line = inner, start
                    break
            else:
                break
        return line


def read_settings(path: Path) -> Yaml:
    if path.stat().st_size > _MAX_BYTES:
        raise RecipeError(f"{path} is over 1 MB, too large for settings. Check the file name.")
    found = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(found.value, dict):
        raise RecipeError(f"{path} holds no settings. Write them as `key: value` lines.")
    return found


def parse_yaml(content: bytes | str, place: str) -> Yaml:
    # YAML 1.2: 1e-4 is a number, and `no` is a word.
    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(content)) is None:
            return Yaml(None, None)
        _Limits(place).check(root)
        return Yaml(_copied(yaml.constructor.construct_document(root)), root)
    except RecursionError:
        raise RecipeError(f"{place} {_TOO_DEEP}") from None
    # The library lets Python's own errors out for a date such as 2026-13-01, or a wrong tag.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}," if mark else ""
        if isinstance(content, bytes) and (position := getattr(error, "position", None)):
            cause, before = f"{cause}; save it as UTF-8", content[:position].count(b"\n")
            line = f", line {before + 1},"
        raise RecipeError(f"{place}{line} is not valid YAML: {cause}. Correct it.") from None


@dataclass
class _Limits:
    """Follows every alias, and so stops within _MAX_BYTES steps however far they would expand."""

    place: str
    room: int = _MAX_BYTES

    def check(self, node: Node, depth: int = 0) -> None:
        self.room -= len(node.value) + 1 if isinstance(node, ScalarNode) else 10
        if self.room < 0:
            raise RecipeError(f"{self.place} is over 1 MB with its aliases written out. Use fewer.")
        if depth > _MAX_DEPTH:
            raise RecipeError(f"{self.place}, line {node.start_mark.line + 1}, {_TOO_DEEP}")
        if isinstance(node, MappingNode):
            self._refuse_duplicates(node)
            for key, value in node.value:
                self.check(key, depth + 1)
                self.check(value, depth + 1)
        elif not isinstance(node, ScalarNode):
            for item in node.value:
                self.check(item, depth + 1)

    def _refuse_duplicates(self, node: Node) -> None:
        """The library's own message quotes both values, and one may be a pasted key."""
        lines: dict[str, int] = {}
        for key, line, _ in _members(node):
            if key in lines:
                raise RecipeError(
                    f"{self.place}, line {line}, has the duplicate key {key[:40]!r}, which is "
                    f"also on line {lines[key]}. Keep one."
                )
            lines[key] = line


def _members(node: Node) -> list[tuple[str, int, Node]]:
    """Each key or index, its line, and its value."""
    if isinstance(node, MappingNode):
        named = [(key, value) for key, value in node.value if isinstance(key, ScalarNode)]
        return [(key.value, key.start_mark.line + 1, value) for key, value in named]
    items = () if isinstance(node, ScalarNode) else node.value
    return [(str(index), item.start_mark.line + 1, item) for index, item in enumerate(items)]


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
