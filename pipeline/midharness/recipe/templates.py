"""The prompt templates that a recipe names."""

from midharness.judging.prompts import TEMPLATES, PromptFormat, Templates
from midharness.recipe.loading import find_yaml, load_settings
from midharness.recipe.sections import Prompting


def load_prompt_format(settings: Prompting) -> PromptFormat:
    path = find_yaml(settings.source, TEMPLATES, "prompt templates")
    templates = load_settings(path, Templates)
    return PromptFormat(templates=templates, history_chars=settings.history_chars)
