"""The `collect.harbor` section of a recipe."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from midharness.core.records import Record

_SECRET_NAME = re.compile(r"(api.?key|authorization|password|secret|token)$", re.IGNORECASE)


class Harbor(Record):
    dataset: Annotated[str, Field(min_length=1)] = "tmax/TMax-15K-Harbor@latest"
    """A published dataset, or a folder of tasks."""
    task_names: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """Run exactly these tasks, in place of a seeded draw."""
    where: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Draw only tasks whose metadata, in each field, starts with one of these texts."""
    exclude: tuple[str, ...] = ()
    """Task names to leave out. A `*` stands for any text."""
    agent: Literal["vanillux2", "terminus-2"] = "vanillux2"
    """The harness that runs each task."""
    agent_options: dict[str, Any] = Field(default_factory=dict)
    """More arguments for the agent, such as Vanillux2's `command_timeout`."""
    patch_timeouts: bool = True
    """A command that times out gives Vanillux2 exit code 124. `false` ends the run, as in TMAX."""
    environment: str = "docker"
    """Where tasks run: any of Harbor's environments, or `module:Class`."""
    environment_options: dict[str, Any] = Field(default_factory=dict)
    """More arguments for the environment."""
    verify: bool = False
    """Execute the verifier's choice, not the first valid candidate."""
    # The next three are the paper's (B.1).
    max_steps: PositiveInt = 64
    """Steps in a run."""
    context_tokens: PositiveInt = 65_536
    """The server's context, which tells Terminus-2 when to summarise."""
    time_multiplier: PositiveFloat = 3
    """Applied to each task's time limit, which includes the proxy's time."""
    build_multiplier: PositiveFloat = 6
    """Applied to the time limits for building a task's environment and setting up the agent."""
    concurrency: PositiveInt = 8
    """Trials at once."""
    program: str = "harbor"
    """Harbor's executable."""
    python_path: tuple[Path, ...] = ()
    """Folders that Harbor imports from: TMAX's checkout, or your own environment's."""
    share_variables: bool = False
    """Let tasks read the host's environment variables that they ask for."""

    @field_validator("agent_options", "environment_options")
    @classmethod
    def _holds_no_secret(cls, options: dict[str, Any]) -> dict[str, Any]:
        if name := next(filter(_SECRET_NAME.search, _names(options)), None):
            raise ValueError(
                f"{name} would be written into the job folder. Export it as a variable instead"
            )
        return options

    def conduct(self) -> dict[str, Any]:
        """The settings that shape a trial."""
        choice = {"task_names", "where", "exclude"}
        machine = {"build_multiplier", "concurrency", "program", "python_path", "share_variables"}
        # Stored trials are named by a digest of this, which a default must not change.
        usual = {"patch_timeouts"} if self.patch_timeouts else set()
        return self.model_dump(mode="json", exclude=choice | machine | usual)

    def choice(self) -> dict[str, Any]:
        """The settings that choose the tasks."""
        return self.model_dump(mode="json", include={"dataset", "task_names", "where", "exclude"})


def _names(options: object) -> Iterator[str]:
    if isinstance(options, dict):
        for name, value in options.items():
            yield str(name)
            yield from _names(value)
