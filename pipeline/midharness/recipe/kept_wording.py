"""The `paper` templates have had two wordings. A recipe's folders keep the one that made them."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from midharness.judging.prompts import TEMPLATES, Templates
from midharness.recipe.recipe import Recipe
from midharness.recipe.sections import FIRST_WORDING, PAPER_WORDING, Prompting
from midharness.recipe.yaml_text import read_settings
from midharness.store.folders import DataFolder
from midharness.store.manifests import MANIFEST, PROVENANCE

log = logging.getLogger(__name__)

# The stage that needs a damaged file is the one to report it.
_UNREADABLE = OSError, ValueError, RecursionError


def kept_prompting(recipe: Recipe) -> Prompting:
    """`recipe` is a first round, whose folders hold the later ones."""
    prompt = recipe.prompt
    if prompt.templates.lower() != "paper" or Path(prompt.templates).is_file():
        return prompt
    wording, witness = next(_wordings(recipe), (PAPER_WORDING, Path()))
    if wording == PAPER_WORDING:
        return prompt
    _say_once(witness)
    return prompt.model_copy(update={"templates": wording})


def _wordings(recipe: Recipe) -> Iterator[tuple[str, Path]]:
    """Each with the file that shows it. Where they disagree, paid answers decide."""
    for data in dict.fromkeys([recipe.corpus_source, recipe.data]):
        yield from _stored_in(data.stage_record("judge"), data.prompt_format)
        if _began_in_first_release(data):
            yield FIRST_WORDING, data.ledger
    for folder, patterns in [
        (recipe.checkpoint_dir, [f"export/*/{MANIFEST}", f"*/{PROVENANCE}"]),
        (recipe.data_dir, ["stages/*.json", "unseen-families/stages/*.json"]),
    ]:
        for pattern in patterns:
            yield from _stored_in(*sorted(folder.glob(pattern)))
            yield from _stored_in(*sorted(folder.glob(f"round-*/{pattern}")))
    for trials in recipe.data.harbor, recipe.data.eval_work / "harbor":
        for job in sorted(trials.glob("*/job-001.json")):
            if _verified_in_first_release(job):
                yield FIRST_WORDING, job.parent


def _stored_in(*paths: Path) -> Iterator[tuple[str, Path]]:
    for path in paths:
        for templates in _templates_in(path):
            for wording in FIRST_WORDING, PAPER_WORDING:
                if templates in _stored_forms(wording):
                    yield wording, path


def _templates_in(path: Path) -> list[object]:
    """At any depth, since each kind of record has its own place for them."""
    found = []

    def note(members: dict[str, object]) -> object:
        if "templates" in members:
            found.append(members["templates"])
        return members

    with suppress(*_UNREADABLE):
        json.loads(path.read_bytes(), object_hook=note)
    return found


@cache
def _stored_forms(wording: str) -> list[object]:
    """Harbor's records hold a name, and the others the whole text."""
    settings = Prompting(templates=wording)
    text = Templates.model_validate(read_settings(TEMPLATES / f"{settings.source}.yaml").value)
    return [settings.model_dump(mode="json")["templates"], text.model_dump()]


def _began_in_first_release(data: DataFolder) -> bool:
    """A killed `judge` leaves only its ledger. That release's calls have no address."""
    with suppress(*_UNREADABLE), data.ledger.open("rb") as lines:
        first = json.loads(next(filter(bytes.strip, lines), b""))
        return isinstance(first, dict) and "key" in first and not first.get("address")
    return False


def _verified_in_first_release(job: Path) -> bool:
    """Killed trials leave no stage record either. That release's jobs set no time for builds."""
    with suppress(*_UNREADABLE):
        if b"environment_build_timeout_multiplier" not in job.read_bytes():
            with (job.parent / "proxy" / "steps.jsonl").open("rb") as steps:
                return any(b'"calls":[{' in step for step in steps)
    return False


@cache
def _say_once(witness: Path) -> None:
    log.warning(
        "%s was made with the earlier wording of the `paper` prompts, so this recipe keeps it. "
        "Set prompt.templates to %s to keep it without this note. Set it to %s to move to the new "
        "wording, which buys new judgments and trains again.",
        witness,
        FIRST_WORDING,
        PAPER_WORDING,
    )
