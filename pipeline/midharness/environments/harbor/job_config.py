"""Our settings, in the terms of Harbor's job configuration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from midharness.environments.harbor.tasks import HarborTask
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.specs import GeneratorSpec


def job_config(
    spec: GeneratorSpec, settings: Harbor, trials: Sequence[HarborTask], job: Path, proxy_url: str
) -> dict[str, Any]:
    return {
        "jobs_dir": str(job.parent),
        "job_name": job.name,
        "quiet": True,
        "n_concurrent_trials": settings.concurrency,
        "agent_timeout_multiplier": settings.time_multiplier,
        "environment_build_timeout_multiplier": settings.build_multiplier,
        "agent_setup_timeout_multiplier": settings.build_multiplier,
        "environment": environment_config(settings),
        "agents": [agent_config(spec, settings, proxy_url)],
        "tasks": [task.config for task in trials],
    }


def environment_config(settings: Harbor) -> dict[str, Any]:
    kind = "import_path" if ":" in settings.environment else "type"
    return {kind: settings.environment, "kwargs": settings.environment_options}


def agent_config(spec: GeneratorSpec, settings: Harbor, proxy_url: str) -> dict[str, Any]:
    generator = spec.settings
    sampling = {"top_p": generator.top_p, "max_tokens": generator.max_tokens}
    options: dict[str, Any]
    if settings.agent == "vanillux2":
        agent = "vanillux:Agent" if settings.patch_timeouts else "vanillux:UnpatchedAgent"
        options = {**sampling, "max_steps": settings.max_steps}
    else:
        agent = "terminus:Agent"
        options = {
            "llm_call_kwargs": sampling,
            # Its own ten minutes would cut short a slow step that the task still has time for.
            "llm_kwargs": {"timeout": 5 * 60 * 60},
            "max_turns": settings.max_steps,
            "suppress_max_turns_warning": True,
            # Recording would install asciinema in every container.
            "record_terminal_session": False,
            # Without this it assumes a million tokens, and never summarises in time.
            "model_info": {
                "max_input_tokens": settings.context_tokens,
                "max_output_tokens": generator.max_tokens,
                "input_cost_per_token": 0,
                "output_cost_per_token": 0,
            },
        }
    options |= {"temperature": generator.temperature, **settings.agent_options}
    return {
        "import_path": f"midharness_harbor.{agent}",
        "model_name": f"openai/{spec.name}",
        "kwargs": {**options, "api_base": proxy_url},
    }
