"""The labels' token ids, by which a server gives both however unlikely one of them is."""

from midharness.judging.variants.table import VARIANTS
from midharness.llm.model import VerifierModel
from midharness.llm.server import ServerModel
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.store.manifests import Manifest


async def label_spellings(
    model: VerifierModel, settings: VerifierSettings, manifest: Manifest | None
) -> dict[int, str]:
    """Empty where they are not known, or not needed."""
    if not (settings.decides and isinstance(model, ServerModel)):
        return {}
    if manifest and manifest.probes:
        return dict(zip(manifest.probes[0].token_ids[:2], manifest.labels[:2], strict=True))
    first, second, _ = VARIANTS[settings.variant].labels
    a, b = await model.first_token_id(first), await model.first_token_id(second)
    return {} if a is None or b is None or a == b else {a: first, b: second}
