"""The teacher's providers, and how each is recognised.

Each name is also a file in `teacher/providers`, which states what that provider can do.
"""

import re

PROVIDERS = {
    "openai": r"gpt-5\.6-(sol|terra)(-\d{4}-\d\d-\d\d)?",
    "compatible": r".*",
}


def provider_of(model: str) -> str:
    return next(name for name, models in PROVIDERS.items() if re.fullmatch(models, model))
