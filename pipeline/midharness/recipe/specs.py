"""A recipe, resolved into what the layers below the stages take."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from midharness.core.addresses import plain_address
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.sections import GeneratorSettings, Prompting
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.folders import CheckpointFolder, DataFolder
from midharness.store.model_identity import model_identity


@dataclass(frozen=True)
class Endpoint:
    """A model on a server."""

    role: Literal["generator", "verifier", "teacher"]
    base_url: str
    api_key_env: str | None
    model: str


class RoundFolders(NamedTuple):
    data: DataFolder
    checkpoints: CheckpointFolder


@dataclass(frozen=True)
class GeneratorSpec:
    weights: str
    """A Hugging Face name or a folder."""
    server: Endpoint | None
    """None runs it in process."""
    settings: GeneratorSettings
    seed: int
    data: DataFolder
    """Where its samples are kept."""

    @property
    def name(self) -> str:
        return self.settings.model or self.weights

    def identity(self) -> dict[str, Any]:
        """The settings that shape its samples."""
        model = self.weights if self.server else model_identity(self.weights)
        return {"model": model, "seed": self.seed, "generator": self.settings.sampling()}

    def of_width(self, n: int) -> Self:
        return replace(self, settings=self.settings.model_copy(update={"n": n}))


@dataclass(frozen=True)
class VerifierSpec:
    settings: VerifierSettings
    base: GeneratorSpec
    """The model without an adapter."""
    server: Endpoint | None
    """None runs it in process. It names the model itself, not an adapter."""
    prompt: Prompting
    data: DataFolder
    checkpoints: CheckpointFolder
    teacher: Teacher
    """Whose settings and budget a frontier model uses."""
    sets_history: bool = False
    """Whether `prompt.history_chars` holds even for an adapter trained with another limit."""
    given_export: Path | None = None
    """The folder that `settings.adapter` means, once it has been found."""

    def with_history(self, chars: int) -> Self:
        prompt = self.prompt.model_copy(update={"history_chars": chars})
        return replace(self, prompt=prompt, sets_history=True)

    @property
    def export(self) -> Path:
        return self.given_export or self.checkpoints.export(self.settings.variant)

    @property
    def has_adapter(self) -> bool:
        return self.settings.kind == "distilled" and self.settings.mechanism != "first-runnable"

    @property
    def has_own_server(self) -> bool:
        """It may then hold merged weights."""
        own, generators = (
            plain_address(s.base_url) if s else None for s in (self.server, self.base.server)
        )
        return own != generators


@dataclass(frozen=True)
class TaskSet:
    """Which tasks are attempted, and where."""

    purpose: Literal["collect", "evaluate"]
    count: int
    seed: int
    round: int
    data: DataFolder
    """Where attempts are kept."""
    seen_runs: tuple[Path, ...]
    """Their tasks are not drawn again."""
    checkpoints: CheckpointFolder
    """No evaluation meets a task that these adapters were trained on."""
    families: tuple[str, ...] | None
    unseen_families: tuple[str, ...]
    reuse_samples: bool
    harbor: Harbor | None
    security: Literal["asked", "allowed", "withheld"]
    """What becomes of TMAX's security domain."""
    key_variables: frozenset[str]
    """The models' keys, which no task may see."""
