"""Every setting of an experiment. Defaults are the paper's, where it has one."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from midharness.core.records import Labels, Record, VariableName, Variant
from midharness.judging.pairing import Pairing
from midharness.recipe.eval_settings import Evaluation
from midharness.recipe.gold_settings import Gold
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.folders import CheckpointFolder, DataFolder, round_folder
from midharness.store.model_identity import model_identity

Folder = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111
Fraction = Annotated[float, Field(ge=0, lt=1)]


class GeneratorSettings(Record):
    base_url: str | None = None
    """An OpenAI-compatible server. Without one, `model` runs in process."""
    api_key_env: VariableName | None = None
    """The variable that holds that server's key. By default no other server's key is sent."""
    model: str | None = None
    """The server's name for the model, if that is not the recipe's `model`."""
    n: PositiveInt = 8
    """Candidates a step."""
    temperature: NonNegativeFloat = 0.8
    """For sampling candidates."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Each token is drawn from the likeliest, which together hold this share."""
    max_tokens: PositiveInt = 16_384
    """For one candidate, reasoning included. One that is cut off counts as invalid."""
    action_format: Literal["native", "line"] = "native"
    """`native` is the harness's own. `line` is one command after `$`, for very small models."""
    concurrency: PositiveInt = 32
    """Runs or requests at once."""

    def sampling(self) -> dict[str, Any]:
        """The settings that shape a sample."""
        return self.model_dump(exclude={"base_url", "api_key_env", "concurrency"})


class Collect(Record):
    tasks: PositiveInt = 265
    """How many tasks to draw."""
    runs: PositiveInt = 3
    """Runs of each task."""
    families: tuple[str, ...] | None = None
    """Which bundled task families to draw from. All of them by default."""
    harbor: Harbor | None = None
    """Collect with a real agent through Harbor, in place of the bundled tasks."""


class Resample(Record):
    max_states: PositiveInt | None = None
    """Stop at this many states, spread over the tasks. Unset, the last limit holds. Null is all."""


class Prompting(Record):
    templates: str = "paper"
    """`paper`, `short`, or a YAML file of your own."""
    history_chars: Annotated[int, Field(ge=300)] = 24_000
    """The most that a prompt shows of the history. Steps are left out or shortened to fit."""


class Balance(Record):
    analysis_share: Fraction = 21 / 265
    """The share of tasks held out from training. The paper's is 21 of 265."""
    labels: Labels = "teacher"
    """What the corpus is made of. In `mixed`, gold labels win wherever they see a difference."""
    min_gap: Annotated[int, Field(ge=1, le=9)] | None = None
    """Leave out the judgments whose two scores are closer than this, ties too, in both splits."""


class Lora(Record):
    r: PositiveInt = 64
    """The adapter's rank."""
    alpha: PositiveInt = 128
    """The adapter's update is scaled by `alpha / r`."""
    dropout: Fraction = 0.05
    """On the adapter's inputs, in training."""
    targets: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The names of the modules to adapt. By default every projection of the text model."""


class Train(Record):
    variants: Annotated[tuple[Variant, ...], Field(min_length=1)] = ("reasoning", "decision")
    """`reasoning` writes reasons, scores and a winner. `decision` answers in one token."""
    share_prefixes: bool = True
    """Compute a prefix that rows share once. `false` runs the same batches as padded rows."""
    grouping: Literal["shuffled", "state", "task"] = "state"
    """Which rows are batched together, and so can share a prefix."""
    pass_tokens: PositiveInt | None = None
    """A batch with more tokens runs in several passes. By default, what fits in memory."""
    lora: Lora = Lora()
    """The adapter's shape."""
    trainer: dict[str, Any] = Field(default_factory=dict)
    """Any field of TRL's `SFTConfig`, such as `{learning_rate: 5e-5}`."""
    reasoning: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the reasoning variant alone."""
    decision: dict[str, Any] = Field(default_factory=dict)
    """`SFTConfig` fields for the decision variant alone."""

    def trainer_settings(self, variant: Variant) -> dict[str, Any]:
        return {**self.trainer, **getattr(self, variant)}


class Recipe(Record):
    model: Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)]
    """The generator, and the verifier's base: a Hugging Face name or a folder."""
    seed: int = 42
    """For tasks, samples, pairs, the split, balancing, training and tournaments."""
    data_dir: Folder
    """For runs, labels, the corpus and results."""
    checkpoint_dir: Folder
    """For checkpoints, adapters and exports."""
    corpus_from: Folder | None = None
    """Another recipe's `data_dir`, whose corpus is trained on. `run` then starts at training."""
    generator: GeneratorSettings = GeneratorSettings()
    """The model that proposes commands."""
    collect: Collect | None = None
    """`run` collects only if this section is present. `{}` means its defaults."""
    resample: Resample = Resample()
    """More candidates at imported states."""
    pairs: Pairing = Pairing()
    """Which candidates are compared."""
    prompt: Prompting = Prompting()
    """What the teacher and the verifier are shown."""
    teacher: Teacher = Teacher()
    """What labels the pairs."""
    gold: Gold | None = None
    """`run` makes gold labels by branching only if this section is present."""
    balance: Balance = Balance()
    """From labels to a corpus."""
    train: Train = Train()
    """Training the adapters."""
    verifier: VerifierSettings = VerifierSettings()
    """Choosing among candidates, in `serve` and in evaluation."""
    eval: Evaluation = Evaluation()
    """Measuring the verifier."""
    rounds: tuple[dict[str, Any], ...] = ()
    """For each round after the first, the keys in which it differs from this recipe."""
    round: PositiveInt = 1
    """The round that a single stage, or `serve`, works on. `run` does them all."""

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.data_dir, self.data_dir.parent if self.round > 1 else None)

    @property
    def corpus_source(self) -> DataFolder:
        """The folder whose corpus is trained on."""
        return DataFolder(self.corpus_from) if self.corpus_from else self.data

    @property
    def earlier_rounds(self) -> list[Self]:
        """These settings, with the folders of each earlier round."""
        return [self.in_folders_of(number) for number in range(1, self.round)]

    def in_folders_of(self, number: int) -> Self:
        own = {"data_dir": self.data_dir, "checkpoint_dir": self.checkpoint_dir}
        folders = {
            key: round_folder(folder.parent if self.round > 1 else folder, number)
            for key, folder in own.items()
        }
        return self.model_copy(update={**folders, "round": number})

    def generation(self) -> dict[str, Any]:
        """The settings that shape the generator's samples."""
        model = self.model if self.generator.base_url else model_identity(self.model)
        return {"model": model, "seed": self.seed, "generator": self.generator.sampling()}

    @property
    def checkpoints(self) -> CheckpointFolder:
        return CheckpointFolder(self.checkpoint_dir)

    def earlier_adapter(self, variant: Variant) -> Path | None:
        """The adapter that this round trains further."""
        return self.earlier_rounds[-1].checkpoints.adapter(variant) if self.round > 1 else None
