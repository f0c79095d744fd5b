"""collect, in a later round: the last round's verifier chooses each command."""

from collections import Counter

from midharness.environments.embedded.drawing import collected_families, draw_tasks
from midharness.environments.harbor.collect import collect_with_harbor, harbor_settings
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.recipe import Collect, Recipe
from midharness.stages.collect import collect_runs, embedded_settings
from midharness.store.manifests import adapter_hash, exported_manifest
from midharness.store.stage import Counts, StageResult
from midharness.trajectories.records import Recording
from midharness.verifier.identity import verifier_identity, with_verifier
from midharness_eval.trained import collected_texts


def collect_with_verifier(recipe: Recipe) -> StageResult:
    recipe = with_last_verifier(recipe)
    size, variant = recipe.collect or Collect(), recipe.verifier.variant
    exported_manifest(
        recipe.checkpoints, variant
    )  # Says so, if the last round has not been exported.
    if size.harbor:
        return collect_with_harbor(recipe, adapter_hash(recipe.checkpoints, variant))

    def produce() -> tuple[list[Recording], Counts]:
        # It imports the proxy's libraries, which a current stage is spared.
        from midharness.environments.embedded.attempts import EmbeddedArena

        seen = {text for earlier in recipe.earlier_rounds for _, text in collected_texts(earlier)}
        seed, identity = (recipe.seed, recipe.round), _identity(recipe)
        tasks = draw_tasks(size.tasks, seed, collected_families(recipe), avoid=seen)
        arena = EmbeddedArena(recipe, OnlineSetting.named(f"distilled-{variant}"), identity, tasks)
        attempts = [attempt for task in arena(size.runs) for attempt in task.attempts]
        return [Recording(attempt.run, None, Counter()) for attempt in attempts], {}

    return collect_runs(recipe, verified_settings(recipe), produce)


def with_last_verifier(recipe: Recipe) -> Recipe:
    changes: dict[str, object] = {"checkpoint_dir": recipe.earlier_rounds[-1].checkpoint_dir}
    if recipe.collect and (harbor := recipe.collect.harbor):
        verified = harbor.model_copy(update={"verify": True})
        changes["collect"] = recipe.collect.model_copy(update={"harbor": verified})
    return with_verifier(recipe.model_copy(update=changes), {"kind": "distilled"})


def verified_settings(recipe: Recipe) -> dict[str, object]:
    """Of a recipe from `with_last_verifier`."""
    if recipe.collect and recipe.collect.harbor:
        return harbor_settings(recipe, adapter_hash(recipe.checkpoints, recipe.verifier.variant))
    return {**embedded_settings(recipe), **_identity(recipe)}


def _identity(recipe: Recipe) -> dict[str, object]:
    return {**recipe.generation(), **verifier_identity(recipe), "round": recipe.round}
