"""A whole recipe, round by round: its plan, and how far that has come."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from midharness.core.errors import RecipeError
from midharness.core.readiness import Check
from midharness.recipe.loading import load_rounds
from midharness.recipe.recipe import Recipe
from midharness.teacher.buying import Confirm
from midharness.teacher.requests import describe_teacher
from midharness.verifier.evidence import serving_line
from midharness.workflow.order import plan_round
from midharness.workflow.plan import Planned, Standing, survey
from midharness.workflow.serving import only_serves, serving_standing
from midharness_eval.report.stage import report_stage, write_report


def plan_rounds(rounds: Sequence[Recipe], confirm: Confirm) -> list[Planned]:
    for earlier, later in pairwise(rounds):
        _require_adapters(earlier, later)
    plan: list[Planned] = []
    exports: list[Planned] = []
    for recipe in rounds:
        stages = plan_round(recipe, confirm, after=exports)
        exports = [planned for planned in stages if planned.name.startswith("export")]
        report = partial(report_stage, recipe), partial(write_report, recipe)
        for planned in [*stages, Planned("report", *report, after=stages)]:
            planned.name += f", round {recipe.round}" if recipe.round > 1 else ""
            plan.append(planned)
    return plan


@dataclass(frozen=True)
class Status:
    standings: list[Standing]
    serves: str | None
    """What `serve` would do, once an adapter is exported."""
    teacher: str | None
    """Its provider, and the savings that apply."""
    next_command: str | None
    """None if the first stage to do is blocked by anything but a lack of runs."""

    def is_ready(self, checks: Sequence[Check]) -> bool:
        is_blocked = any(each.state == "blocked" for each in self.standings)
        return not is_blocked and all(each.result != "failed" for each in checks)


def status_of(name: str, overrides: Sequence[str]) -> Status:
    rounds = load_rounds(name, overrides)
    words = shlex.join([name, *(f"--set={override}" for override in overrides)])
    given = [serving_standing(rounds[-1])] if rounds[-1].verifier.adapter else []
    if only_serves(rounds[0]):
        if any(each.state == "blocked" for each in given):
            return Status(given, None, None, None)
        line = serving_line(rounds[0].verifier_spec())
        return Status(given, line, None, f"midharness serve {words}")
    standings = list(survey(plan_rounds(rounds, confirm=lambda quote: False)))
    has_export = any(s.planned.name.startswith("export") and s.state == "done" for s in standings)
    serves = serving_line(rounds[-1].verifier_spec()) if has_export or given else None
    following = _next_command(rounds[0], standings, words)
    return Status([*standings, *given], serves, _teacher(rounds[0]), following)


def _teacher(recipe: Recipe) -> str | None:
    if recipe.teacher.kind != "openai" or recipe.corpus_from:
        return None
    try:
        return f"The teacher is {describe_teacher(recipe.teacher)}"
    except RecipeError as error:
        return str(error)


def _next_command(recipe: Recipe, standings: Sequence[Standing], words: str) -> str | None:
    first = next((each for each in standings if each.state != "done"), None)
    if first is None:
        last_round = f" --set=round={len(recipe.rounds) + 1}" if recipe.rounds else ""
        return f"midharness serve {words}{last_round}"
    if first.state != "blocked":
        return f"midharness run {words}"
    lacks_runs = first.planned.name == "pairs" and not recipe.data.runs.exists()
    return f"midharness import {words} PATH" if lacks_runs else None


def _require_adapters(earlier: Recipe, later: Recipe) -> None:
    """Said now, not after the hours of the earlier round."""
    variant = later.verifier.variant
    is_made = variant in earlier.train.variants or earlier.checkpoints.export(variant).exists()
    if not is_made:
        raise RecipeError(
            f"Round {later.round} collects with the {variant} adapter, which round {earlier.round} "
            f"does not train. Set verifier.variant to {earlier.train.variants[0]}."
        )
    for variant in later.train.variants:
        if (
            variant not in earlier.train.variants
            and not earlier.checkpoints.adapter(variant).exists()
        ):
            raise RecipeError(
                f"Round {later.round} trains the {variant} adapter further, which round "
                f"{earlier.round} does not train. Give both the same train.variants."
            )
