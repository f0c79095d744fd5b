"""The `eval` section of a recipe, and what the name of an online setting means."""

import re
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt

from midharness.core.records import Record
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.benchmarks import BENCHMARKS, BenchmarkName
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.teacher_settings import Price


def _verifier(kind: str, mechanism: str, variant: str = "reasoning") -> dict[str, str]:
    return {"kind": kind, "mechanism": mechanism, "variant": variant}


CHOOSERS: dict[str, dict[str, str] | None] = {
    "base": None,
    "first-runnable": None,
    "majority": None,
    "oracle": None,
    "listwise": _verifier("zero-shot", "listwise"),
    "pointwise": _verifier("zero-shot", "pointwise"),
    **{f"zero-shot-{name}": _verifier("zero-shot", "pairwise", name) for name in VARIANTS},
    **{f"distilled-{name}": _verifier("distilled", "pairwise", name) for name in VARIANTS},
    **{f"adaptive-{name}": _verifier("distilled", "adaptive", name) for name in VARIANTS},
    "frontier": _verifier("frontier", "listwise"),
}
"""The ways to choose a step's command, each with the `verifier` keys that it sets."""

_SEVERAL = r"[2-9]|[1-9]\d+"
_SETTING = re.compile(
    rf"(?:(?P<chooser>{'|'.join(CHOOSERS)})(?:(?<!base)-n(?P<width>{_SEVERAL}))?(?:\+(?=.)|$))?"
    rf"(?:best-of-(?P<best_of>{_SEVERAL})|(?P<refine>refine)(?:-(?P<rounds>{_SEVERAL}))?)?"
)


@dataclass(frozen=True)
class OnlineSetting:
    name: str
    chooser: str
    width: int | None
    """Candidates a step. None is the recipe's `generator.n`."""
    best_of: int | None
    refine_rounds: int

    @classmethod
    def named(cls, name: str) -> Self:
        if not name or not (parts := _SETTING.fullmatch(name)):
            raise ValueError(
                f"{name!r} is not a setting. Use one of {', '.join(CHOOSERS)}; add a width as in "
                "majority-n4; or scale whole runs as in best-of-3, refine, refine-2 and "
                "distilled-decision+best-of-3"
            )
        chooser = parts["chooser"] or "base"
        return cls(
            name,
            chooser,
            width=1 if chooser == "base" else int(parts["width"] or 0) or None,
            best_of=int(parts["best_of"] or 0) or None,
            refine_rounds=int(parts["rounds"] or 1) if parts["refine"] else 0,
        )

    @property
    def verifier(self) -> dict[str, str] | None:
        return CHOOSERS[self.chooser]

    @property
    def is_distilled(self) -> bool:
        return bool(self.verifier and self.verifier["kind"] == "distilled")


SettingName = Annotated[str, AfterValidator(lambda name: OnlineSetting.named(name.lower()).name)]


class ReviewSettings(Record):
    """The failure review. All else, the budget included, is the `teacher` section's."""

    model: str = "gpt-5.6-terra"
    """The second model, which sorts the disagreements. It is reached as the teacher is."""
    price: Price | None = None
    """Needed for a model of unknown price."""
    cases: PositiveInt | None = None
    """Review at most this many disagreements of each verifier. By default all."""


class Evaluation(Record):
    states: PositiveInt | None = None
    """Offline and gold evaluation stop at this many analysis states. By default all."""
    tasks: PositiveInt = 98
    """How many tasks online evaluation draws."""
    runs: PositiveInt = 3
    """Runs of each task, in each setting."""
    settings: Annotated[tuple[SettingName, ...], Field(min_length=1)] | None = None
    """The online settings to compare. By default `base`, and each trained variant."""
    unseen_families: tuple[str, ...] = ()
    """Bundled task families that are never collected, and are evaluated apart."""
    unseen_tasks: PositiveInt | None = None
    """How many tasks of those families. By default `eval.tasks`."""
    benchmark: BenchmarkName | None = None
    """Evaluate online on one of the paper's Harbor benchmarks."""
    harbor: Harbor | None = None
    """Evaluate online through Harbor. Agent and machine default to `collect.harbor`'s."""
    history_chars: Annotated[int, Field(ge=300)] | None = None
    """Replaces `prompt.history_chars` online, for adapters too. 8,000 on Terminal-Bench 2.1."""
    reuse_samples: bool = True
    """On the bundled tasks, settings share the generator's samples where their states meet."""
    run_chars: Annotated[int, Field(ge=300)] = 80_000
    """How much of a finished run Best-of-T reads, and the least that Sequential Refine does."""
    run_reply_tokens: PositiveInt = 4_096
    """For a comparison of two runs, or a summary of one."""
    price: Price | None = None
    """The reference price of `model`. The paper's, for its three models."""
    review: ReviewSettings = ReviewSettings()
    """The failure review, `eval review`. Its budget is the teacher's."""

    @property
    def uses_harbor(self) -> bool:
        return bool(self.benchmark or self.harbor)

    def harbor_tasks(self, collecting: Harbor | None) -> tuple[Harbor | None, int]:
        """With the agent and machine of `collect.harbor`, unless `eval.harbor` names others."""
        if not self.uses_harbor:
            return None, self.tasks
        collecting = collecting or Harbor()
        keys = collecting.model_dump(exclude={*collecting.choice(), "verify"})
        own = self.harbor.model_dump(exclude_unset=True) if self.harbor else {}
        if self.benchmark is None:
            return Harbor.model_validate(keys | own), self.tasks
        choice, count = BENCHMARKS[self.benchmark].choice(own, self.tasks)
        return Harbor.model_validate(keys | choice), count

    @property
    def history_limit(self) -> int | None:
        papers = BENCHMARKS[self.benchmark].history_chars if self.benchmark else None
        return self.history_chars or papers
