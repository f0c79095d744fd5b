"""Every setting of an experiment. Defaults are the paper's, where it has one."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from midharness.core.addresses import or_openai, plain_address
from midharness.core.errors import RecipeError, first_problem
from midharness.core.records import Record, Variant
from midharness.judging.pairing import Pairing
from midharness.recipe.eval_settings import Evaluation
from midharness.recipe.gold_settings import Gold
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.hosting import is_hosted
from midharness.recipe.sections import (
    Balance,
    Collect,
    GeneratorSettings,
    Prompting,
    Resample,
)
from midharness.recipe.specs import Endpoint, GeneratorSpec, RoundFolders, TaskSet, VerifierSpec
from midharness.recipe.teacher_settings import Teacher
from midharness.recipe.train_settings import Train
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.folders import CheckpointFolder, DataFolder, round_folder

Folder = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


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
    security_tasks: bool = False
    """Let a hosted teacher see TMAX's `security` domain, over which it may suspend an account."""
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
    train: Train = Field(default=Train(), validate_default=True)
    """Training the adapters."""
    verifier: VerifierSettings = VerifierSettings()
    """Choosing among candidates, in `serve` and in evaluation."""
    eval: Evaluation = Evaluation()
    """Measuring the verifier."""
    rounds: tuple[dict[str, Any], ...] = ()
    """For each round after the first, the keys in which it differs from this recipe."""
    round: PositiveInt = 1
    """The round that a single stage, or `serve`, works on. `run` does them all."""

    @field_validator("train")
    @classmethod
    def _defaults_to_what_labels_teach(cls, train: Train, info: ValidationInfo) -> Train:
        teacher, balance = info.data.get("teacher"), info.data.get("balance")
        if teacher is None or balance is None:  # They were refused.
            return train
        if (
            teacher.gives_reasoning
            or balance.labels == "gold"
            or "variants" in train.model_fields_set
        ):
            return train
        return train.model_copy(update={"variants": ("decision", "score")})

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.data_dir, self.data_dir.parent if self.round > 1 else None)

    @property
    def corpus_source(self) -> DataFolder:
        """The folder whose corpus is trained on."""
        return DataFolder(self.corpus_from) if self.corpus_from else self.data

    @property
    def checkpoints(self) -> CheckpointFolder:
        return CheckpointFolder(self.checkpoint_dir)

    @property
    def earlier_rounds(self) -> list[RoundFolders]:
        return list(map(self._folders_of, range(1, self.round)))

    def earlier_adapter(self, variant: Variant) -> Path | None:
        """The adapter that this round trains further."""
        return self.earlier_rounds[-1].checkpoints.adapter(variant) if self.round > 1 else None

    def in_folders_of(self, number: int) -> Self:
        data, checkpoints = self._folders_of(number)
        folders = {"data_dir": data.root, "checkpoint_dir": checkpoints.root}
        return self.model_copy(update={**folders, "round": number})

    def generator_spec(self) -> GeneratorSpec:
        settings = self.generator
        server = self._endpoint("generator", settings.base_url, settings.api_key_env, settings)
        return GeneratorSpec(self.model, server, settings, self.seed, self.data)

    def teacher_endpoint(self) -> Endpoint:
        teacher = self.teacher
        return Endpoint("teacher", or_openai(teacher.base_url), teacher.api_key_env, teacher.model)

    def verifier_spec(self, **keys: object) -> VerifierSpec:
        """`keys` replace those of the `verifier` section."""
        settings = self._verifier_with(keys) if keys else self.verifier
        is_frontier = settings.kind == "frontier"
        neighbour = self.teacher if is_frontier else self.generator
        usual = or_openai(self.teacher.base_url) if is_frontier else self.generator.base_url
        url = settings.base_url or usual
        server = self._endpoint("verifier", url, settings.api_key_env, neighbour)
        if server and is_frontier and settings.model != VerifierSettings().model:
            server = replace(server, model=settings.model)
        base = self.generator_spec()
        return VerifierSpec(
            settings, base, server, self.prompt, self.data, self.checkpoints, self.teacher
        )

    def collecting_verifier(self) -> VerifierSpec | None:
        """A later round collects with the last one's adapter."""
        if self.round > 1:
            last = self.earlier_rounds[-1].checkpoints
            return replace(self.verifier_spec(kind="distilled"), checkpoints=last)
        harbor = self.collect and self.collect.harbor
        return self.verifier_spec() if harbor and harbor.verify else None

    def tasks_to_collect(self) -> TaskSet:
        size, roles = self.collect or Collect(), (self.generator, self.verifier, self.teacher)
        return TaskSet(
            purpose="collect",
            count=size.tasks,
            seed=self.seed,
            round=self.round,
            data=self.data,
            seen_runs=tuple(earlier.data.runs for earlier in self.earlier_rounds),
            checkpoints=self.checkpoints,
            families=size.families,
            unseen_families=self.eval.unseen_families,
            reuse_samples=self.eval.reuse_samples,
            harbor=size.harbor,
            security=self._security(size.harbor),
            key_variables=frozenset(filter(None, (role.api_key_env for role in roles))),
        )

    def tasks_to_evaluate(self) -> list[TaskSet]:
        """New tasks like the collected ones, and then any of the families that were kept out."""
        collected, settings = self.tasks_to_collect(), self.eval
        harbor, count = settings.harbor_tasks(collected.harbor)
        seen = (self.corpus_source.runs,)
        alike = replace(collected, purpose="evaluate", count=count, seen_runs=seen, harbor=harbor)
        if harbor or not settings.unseen_families:
            # A benchmark is whole, whatever its domains.
            return [
                replace(alike, security="asked" if settings.benchmark else self._security(harbor))
            ]
        unseen = replace(
            alike,
            count=settings.unseen_tasks or count,
            data=DataFolder(self.data.shared / "unseen-families").of_round(self.round),
            families=settings.unseen_families,
            unseen_families=(),
        )
        return [alike, unseen]

    def _security(self, harbor: Harbor | None) -> Literal["asked", "allowed", "withheld"]:
        domains = harbor.where.get("domain", ()) if harbor else ()
        if self.security_tasks or "security" in map(str.lower, domains):
            return "asked"
        return "withheld" if is_hosted(self.teacher) else "allowed"

    def _folders_of(self, number: int) -> RoundFolders:
        first = self.checkpoint_dir.parent if self.round > 1 else self.checkpoint_dir
        return RoundFolders(
            self.data.of_round(number), CheckpointFolder(round_folder(first, number))
        )

    def _verifier_with(self, keys: Mapping[str, object]) -> VerifierSettings:
        """The section's server and model are those of its own kind of verifier."""
        kinds, left_out = (self.verifier.kind, keys.get("kind", self.verifier.kind)), set()
        if kinds.count("frontier") == 1:
            left_out = {"base_url", "api_key_env", "model", "max_tokens", "price"}
        elif kinds == ("distilled", "zero-shot") and self.verifier.base_url:
            left_out = {"base_url", "api_key_env"}  # That server may hold merged weights.
        if "kind" in keys:  # Evaluation and later rounds are about this recipe's own adapters.
            left_out.add("adapter")
        given = self.verifier.model_dump(exclude_unset=True, exclude=left_out)
        try:
            return VerifierSettings.model_validate({**given, **keys})
        except ValidationError as error:
            raise RecipeError(f"Cannot use the verifier section: {first_problem(error)}.") from None

    def _endpoint(
        self,
        role: Literal["generator", "verifier"],
        url: str | None,
        key_env: str | None,
        neighbour: Teacher | GeneratorSettings,
    ) -> Endpoint | None:
        """Without a key of its own, it gets only one that is given for this very address."""
        if not url:
            return None
        for section in neighbour, self.generator, self.teacher:
            own = or_openai(section.base_url) if section is self.teacher else section.base_url
            if own and plain_address(own) == plain_address(url):
                key_env = key_env or section.api_key_env
        return Endpoint(role, url, key_env, neighbour.model or self.model)
