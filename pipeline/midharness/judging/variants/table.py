"""Every variant, by its name in `train.variants` and `verifier.variant`."""

from midharness.core.records import Variant
from midharness.judging.variants import decision, reasoning, score
from midharness.judging.variants.form import Form

VARIANTS: dict[Variant, Form] = {
    "reasoning": reasoning.FORM,
    "decision": decision.FORM,
    "score": score.FORM,
}
