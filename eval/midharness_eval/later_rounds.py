"""collect, in a later round: the last round's verifier chooses each command."""

from collections import Counter

from midharness.agents.embedded.tasks import collected_families, draw_tasks
from midharness.agents.readers.records import Recording
from midharness.core.eval_settings import OnlineSetting
from midharness.core.recipe import Collect, Recipe
from midharness.core.stage import Counts, StageResult
from midharness.harbor.collect import collect_with_harbor
from midharness.stages.collect import collect_runs, embedded_settings
from midharness.stages.export import exported_manifest
from midharness_eval.embedded_arena import EmbeddedArena
from midharness_eval.trained import collected_texts
from midharness_eval.verifiers import verifier_identity, with_verifier


def collect_with_verifier(recipe: Recipe) -> StageResult:
    size, variant = recipe.collect or Collect(), recipe.verifier.variant
    last = {"checkpoint_dir": recipe.earlier_rounds[-1].checkpoint_dir}
    recipe = with_verifier(recipe.model_copy(update=last), {"kind": "distilled"})
    exported_manifest(recipe, variant)  # Says so, if the last round has not been exported.
    if size.harbor:
        size = size.model_copy(update={"harbor": size.harbor.model_copy(update={"verify": True})})
        return collect_with_harbor(recipe.model_copy(update={"collect": size}))

    identity = {**recipe.generation(), **verifier_identity(recipe), "round": recipe.round}
    seen = {text for earlier in recipe.earlier_rounds for _, text in collected_texts(earlier)}

    def produce() -> tuple[list[Recording], Counts]:
        seed = recipe.seed, recipe.round
        tasks = draw_tasks(size.tasks, seed, collected_families(recipe), avoid=seen)
        arena = EmbeddedArena(recipe, OnlineSetting.named(f"distilled-{variant}"), identity, tasks)
        attempts = [attempt for task in arena(size.runs) for attempt in task.attempts]
        return [Recording(attempt.run, None, Counter()) for attempt in attempts], {}

    return collect_runs(recipe, {**embedded_settings(recipe), **identity}, produce)
