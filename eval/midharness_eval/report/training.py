"""How training went, from the log that the trainer leaves beside each adapter."""

from pathlib import Path

from pydantic import BaseModel

from midharness.core.records import Variant
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json


class Logged(BaseModel):
    step: int
    loss: float | None = None
    winner_accuracy: float | None = None


class TrainerState(BaseModel):
    log_history: list[Logged] = []
    epoch: float | None = None

    @property
    def curve(self) -> list[Logged]:
        # The closing entry holds means over the whole run, and no loss.
        return [entry for entry in self.log_history if entry.loss is not None]


def trainer_state(recipe: Recipe, variant: Variant) -> Path:
    return recipe.checkpoints.adapter(variant) / "trainer_state.json"


def read_trainer_state(recipe: Recipe, variant: Variant) -> TrainerState:
    path = trainer_state(recipe, variant)
    return read_json(path, TrainerState) if path.exists() else TrainerState()
