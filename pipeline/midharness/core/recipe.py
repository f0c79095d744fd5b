"""Every setting of an experiment. Defaults are the paper's, where it has one."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from midharness.core.eval_settings import Evaluation
from midharness.core.folder import DataFolder
from midharness.core.gold_settings import Gold
from midharness.core.harbor_settings import Harbor
from midharness.core.model_identity import model_identity
from midharness.core.records import Record, VariableName, Variant
from midharness.core.rounds import check_changes, folder_of
from midharness.core.teacher_settings import Teacher
from midharness.core.verifier_settings import Verifier

Folder = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Generator(Record):
    base_url: str | None = None
    """An OpenAI-compatible server. Without one, `model` runs in process."""
    api_key_env: VariableName = "OPENAI_API_KEY"
    model: str | None = None
    """The server's name for the model, if that is not the recipe's `model`."""
    n: PositiveInt = 8
    temperature: NonNegativeFloat = 0.8
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    max_tokens: PositiveInt = 16_384
    action_format: Literal["native", "line"] = "native"
    """`line` is one command after `$`, for models too small to call tools."""
    concurrency: PositiveInt = 32

    def sampling(self) -> dict[str, Any]:
        """The settings that shape a sample."""
        return self.model_dump(exclude={"base_url", "api_key_env", "concurrency"})


class Collect(Record):
    tasks: PositiveInt = 265
    runs: PositiveInt = 3
    families: tuple[str, ...] | None = None
    """Which bundled task families to draw from. All of them by default."""
    harbor: Harbor | None = None


class Resample(Record):
    max_states: PositiveInt | None = None
    """Stop at this many imported states, spread over the tasks."""


class Pairing(Record):
    scheme: Literal["ring", "all"] = "ring"
    both_orders: bool = False


class Prompting(Record):
    templates: str = "paper"
    """`paper`, `short`, or a YAML file of your own."""
    history_chars: Annotated[int, Field(ge=300)] = 24_000


class Balance(Record):
    analysis_share: Fraction = 21 / 265
    labels: Literal["teacher", "gold", "mixed"] = "teacher"
    """What the corpus is made of. In `mixed`, gold labels win wherever they see a difference."""

    min_gap: Annotated[int, Field(ge=1, le=9)] | None = None
    """Leave out the judgments whose two scores are closer than this, and so every tie."""


class Lora(Record):
    r: PositiveInt = 64
    alpha: PositiveInt = 128
    dropout: Fraction = 0.05
    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """Every projection of the text model by default: twelve names in Qwen3.5."""


class Train(Record):
    variants: Annotated[tuple[Variant, ...], Field(min_length=1)] = ("reasoning", "decision")
    share_prefixes: bool = True
    grouping: Literal["shuffled", "state", "task"] = "state"
    """Which rows are batched together, and so can share a prefix."""
    pass_tokens: PositiveInt | None = None
    """A batch with more tokens runs in several passes. By default, what fits in memory."""
    lora: Lora = Lora()
    trainer: dict[str, Any] = Field(default_factory=dict)
    """Any field of TRL's `SFTConfig`."""
    reasoning: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the reasoning variant alone."""
    decision: dict[str, Any] = Field(default_factory=dict)

    def trainer_settings(self, variant: Variant) -> dict[str, Any]:
        return {**self.trainer, **getattr(self, variant)}


class Recipe(Record):
    model: Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)]
    seed: int = 42
    data_dir: Folder
    checkpoint_dir: Folder
    corpus_from: Folder | None = None
    generator: Generator = Generator()
    collect: Collect | None = None
    """`run` collects on the bundled tasks only if this section is present."""
    resample: Resample = Resample()
    pairs: Pairing = Pairing()
    prompt: Prompting = Prompting()
    teacher: Teacher = Teacher()
    gold: Gold | None = None
    """`run` makes gold labels by branching only if this section is present."""
    balance: Balance = Balance()
    train: Train = Train()
    verifier: Verifier = Verifier()
    eval: Evaluation = Evaluation()
    rounds: tuple[Annotated[dict[str, Any], AfterValidator(check_changes)], ...] = ()
    """For each round after the first, the keys in which it differs from this recipe."""
    round: PositiveInt = 1
    """The round that a single stage, or `serve`, works on. `run` does them all."""

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.data_dir, folder_of(1, self.data_dir, self.round))

    @property
    def corpus_source(self) -> DataFolder:
        """The folder whose corpus is trained on."""
        return DataFolder(self.corpus_from) if self.corpus_from else self.data

    @property
    def earlier_rounds(self) -> list[Self]:
        """These settings, with the folders of each earlier round."""
        return [self.in_folders_of(number) for number in range(1, self.round)]

    def in_folders_of(self, number: int) -> Self:
        folders = {
            key: folder_of(number, getattr(self, key), self.round)
            for key in ("data_dir", "checkpoint_dir")
        }
        return self.model_copy(update={**folders, "round": number})

    def generation(self) -> dict[str, Any]:
        """The settings that shape the generator's samples."""
        model = self.model if self.generator.base_url else model_identity(self.model)
        return {"model": model, "seed": self.seed, "generator": self.generator.sampling()}

    def adapter_dir(self, variant: Variant) -> Path:
        return self.checkpoint_dir / variant

    def earlier_adapter(self, variant: Variant) -> Path | None:
        """The adapter that this round trains further."""
        return self.earlier_rounds[-1].adapter_dir(variant) if self.round > 1 else None

    def checkpoint_record(self, stage: str) -> Path:
        """Beside the checkpoints, since several recipes may train on one data folder."""
        return self.checkpoint_dir / "stages" / f"{stage}.json"

    def export_dir(self, variant: Variant) -> Path:
        return self.checkpoint_dir / "export" / variant
