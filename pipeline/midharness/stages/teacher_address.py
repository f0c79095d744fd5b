"""The teacher's address among a stage's settings, which the first release did not record."""

from dataclasses import replace
from pathlib import Path

from midharness.recipe.teacher_settings import Teacher
from midharness.store.files import exclusive, write_json
from midharness.store.folders import DataFolder
from midharness.store.stage import Stage
from midharness.teacher.entries import Adoption
from midharness.teacher.ledger import Ledger, open_ledger


def with_address(stage: Stage, teacher: Teacher) -> Stage:
    """A record that names no server is current for any, until `adopt_record` gives it one."""
    if (saved := stage.saved()) and "address" not in saved.settings:
        return stage
    return replace(stage, settings={**stage.settings, "address": teacher.address})


def adopt_record(record: Path, data: DataFolder, teacher: Teacher) -> None:
    saved = Stage(record.stem, record, {}).saved()
    if saved is None or "address" in saved.settings:
        return
    ledger: Ledger[None]
    with exclusive(record), open_ledger(data.ledger, None) as ledger:
        if ledger.has_first_release_calls and ledger.adopter is None:
            ledger.record(Adoption(address=teacher.address))
        settings = {**saved.settings, "address": ledger.adopter or teacher.address}
        write_json(record, saved.model_copy(update={"settings": settings}))
