"""From a YAML file or a bundled name, and `--set` overrides, to a checked recipe."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from midharness.core.errors import RecipeError
from midharness.core.letter_case import in_any_case
from midharness.recipe.kept_wording import kept_prompting
from midharness.recipe.recipe import Recipe
from midharness.recipe.rounds import merged, objection
from midharness.recipe.yaml_text import Yaml, parse_yaml, read_settings

BUNDLED = Path(str(files("midharness") / "recipes"))
_SHOWN_PROBLEMS = 20

Settings = TypeVar("Settings", bound=BaseModel)
Keys = Sequence[str | int]
Problem = tuple[Keys, str]
"""The nested keys at fault, and what to say after their name."""


def load_recipe(name: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """For a later round, its changes apply before `overrides`, and its folders are its own."""
    path = find_yaml(name, BUNDLED, "recipe")
    recipe = _load(path, overrides)
    kept = {"prompt": kept_prompting(recipe.model_copy(update={"round": 1}))}
    if (number := recipe.round) == 1:
        return recipe.model_copy(update=kept)
    if number > len(recipe.rounds) + 1:
        raise RecipeError(f"{path} has no round {number}. Add an entry to `rounds` for it.")
    later = _load(path, overrides, recipe.rounds[number - 2], ("rounds", number - 2))
    if cause := objection(recipe, later):
        raise RecipeError(f"Round {number} of {path} {cause}")
    return later.model_copy(update={**kept, "round": 1}).in_folders_of(number)


def load_rounds(name: str | Path, overrides: Sequence[str] = ()) -> list[Recipe]:
    """Every round, from the first."""
    numbers = range(1, len(load_recipe(name, overrides).rounds) + 2)
    return [load_recipe(name, [*overrides, f"round={number}"]) for number in numbers]


def default_folders(path: Path) -> dict[str, str]:
    return {"data_dir": f"data/{path.stem}", "checkpoint_dir": f"checkpoints/{path.stem}"}


def _load(
    path: Path, overrides: Sequence[str], changes: dict[str, Any] | None = None, under: Keys = ()
) -> Recipe:
    """`changes` are a later round's, and stand `under` these keys of the file."""
    file = read_settings(path)
    given = merged(file.value, _without_blanks(deepcopy(changes or {}), Recipe))
    overridden = [_apply(override, given) for override in overrides]
    settings = default_folders(path) | _without_blanks(given, Recipe)
    return _checked(Recipe, settings, path, file, overridden, under)


def load_settings(path: Path, kind: type[Settings]) -> Settings:
    """Any other YAML file, with a recipe's limits and messages."""
    file = read_settings(path)
    return _checked(kind, file.value, path, file, [])


def find_yaml(name: str | Path, bundled: Path, what: str) -> Path:
    given = Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib raises for an unknown user.
    for path in given, bundled / f"{name}.yaml", bundled / f"{str(name).lower()}.yaml":
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in bundled.glob("*.yaml")))
    raise RecipeError(f"Found no {what} {name}. Give a YAML file, or one of: {names}.")


def suggestion(key: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(key.lower(), list(known), n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else "Remove it."


def _apply(override: str, settings: dict[str, Any]) -> list[str]:
    """Returns the nested keys that it set."""
    key, equals, value = override.partition("=")
    if not equals:
        raise RecipeError(f"--set {override} has no value. Write it as --set a.b=value.")
    *sections, last = key.strip().split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise RecipeError(f"--set {key}: {section} is a value, not a section. Set it whole.")
    settings[last] = parse_yaml(value, f"--set {key}").value
    return [*sections, last]


def _checked(
    kind: type[Settings],
    given: dict[str, Any],
    path: Path,
    file: Yaml,
    overridden: list[list[str]],
    under: Keys = (),
) -> Settings:
    try:
        settings = in_any_case(kind.model_validate, given)
        problems = list(_switches_for_numbers(given, settings))
    except ValidationError as error:
        problems = list(_problems(error, kind))
    if not problems:
        return settings
    lines = [f"Cannot use {path}{' with --set' if overridden else ''}:"]
    for keys, text in problems[:_SHOWN_PROBLEMS]:
        is_set = any(list(keys[: len(changed)]) == changed for changed in overridden)
        line = file.line_of([*under, *keys])
        place = "--set " if is_set else f"line {line}: " if line else ""
        lines.append(f"  {place}{'.'.join(map(str, keys))}{text}")
    if len(problems) > _SHOWN_PROBLEMS:
        lines.append(f"  and {len(problems) - _SHOWN_PROBLEMS:,} more")
    raise RecipeError("\n".join(lines))


def _problems(error: ValidationError, kind: type[BaseModel]) -> Iterator[Problem]:
    for place, problem in enumerate(error.errors()):
        keys = problem["loc"]
        if problem["type"] == "extra_forbidden" and place < _SHOWN_PROBLEMS:
            nearest = suggestion(".".join(map(str, keys)), recipe_keys(kind))
            yield keys, f" is not a {kind.__name__.lower()} key. {nearest}"
        else:
            yield keys, f": {problem['msg'].removeprefix('Value error, ')}"


def _switches_for_numbers(given: dict[str, Any], section: BaseModel) -> Iterator[Problem]:
    """Pydantic reads `true` as 1, which nobody means by `budget_usd: true`."""
    for key, value in given.items():
        read = getattr(section, key, None)
        if isinstance(value, bool) and type(read) in (int, float):
            yield [key], ": Input should be a number"
        elif isinstance(value, dict) and isinstance(read, BaseModel):
            yield from (([key, *keys], text) for keys, text in _switches_for_numbers(value, read))


def _without_blanks(settings: dict[str, Any], section: type[BaseModel]) -> dict[str, Any]:
    """A section whose keys are all commented out reads as null, and means its defaults."""
    kept = {}
    for key, value in settings.items():
        field = section.model_fields.get(key)
        inner = field and section_in(field.annotation)
        if value is not None or field is None or type(None) in get_args(field.annotation):
            kept[key] = (
                _without_blanks(value, inner) if inner and isinstance(value, dict) else value
            )
    return kept


def recipe_keys(section: type[BaseModel] = Recipe, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if inner := section_in(field.annotation):
            yield from recipe_keys(inner, f"{prefix}{name}.")


def section_in(annotation: object) -> type[BaseModel] | None:
    kinds = annotation, *get_args(annotation)
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)
