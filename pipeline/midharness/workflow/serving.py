"""Whether `serve` could start with the adapter that `verifier.adapter` names."""

from midharness.core.errors import MidharnessError
from midharness.recipe.recipe import Recipe
from midharness.store.stage import Stage
from midharness.verifier.evidence import what_to_serve
from midharness.workflow.needs import generator_needs, verifier_needs
from midharness.workflow.plan import Planned, Standing


def only_serves(recipe: Recipe) -> bool:
    has_corpus_source = recipe.collect or recipe.corpus_from or recipe.data.runs.exists()
    return bool(recipe.verifier.adapter) and not has_corpus_source


def serving_standing(recipe: Recipe) -> Standing:
    """Serving is never done, so its servers are always checked."""
    stage = Stage("serve", recipe.data.stage_record("serve"), settings={})
    planned = Planned("serve", lambda: stage, lambda: None)
    try:
        served = what_to_serve(recipe.verifier_spec())
    except MidharnessError as error:
        return Standing(planned, "blocked", str(error))
    planned.needs = [*generator_needs(served.spec.base), *verifier_needs(served.spec)]
    return Standing(planned, "not run")
