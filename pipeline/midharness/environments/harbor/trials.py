"""Which of the trials on disk are finished."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import AliasPath, Field

from midharness.trajectories.formats.harbor import TrialResult

# A stop, or a model that did not answer (LiteLLM's names). Neither says anything of the agent.
INTERRUPTIONS = frozenset(
    {
        *("CancelledError", "APIConnectionError", "APIError", "AuthenticationError", "Timeout"),
        *("BadGatewayError", "InternalServerError", "NotFoundError", "PermissionDeniedError"),
        *("RateLimitError", "ServiceUnavailableError"),
    }
)
_CONFIRMED = "crash-confirmed"


class _Result(TrialResult):
    id: str
    task_name: str
    started_at: datetime | None = None
    finished_at: datetime | None = None
    should_retry: bool = Field(
        default=False, validation_alias=AliasPath("exception_info", "policy", "should_retry")
    )

    @property
    def seconds(self) -> float | None:
        if self.started_at is None or self.finished_at is None:
            return None
        return self.finished_at.timestamp() - self.started_at.timestamp()


@dataclass(frozen=True)
class Trial:
    folder: Path
    trial_id: str
    task_id: str
    reward: float | None
    error: str | None
    seconds: float | None = None
    should_retry: bool = False
    """By Harbor's policy for its error."""

    @property
    def deserves_retry(self) -> bool:
        """One with a valid reward never does, since a second chance would raise Pass@1."""
        return self.should_retry and self.reward is None and self.error not in INTERRUPTIONS

    @property
    def finished(self) -> bool:
        """A crash counts only once the generator and the environment were seen working after it."""
        return self.error is None or (self.folder / _CONFIRMED).exists()

    def confirm_crash(self) -> None:
        (self.folder / _CONFIRMED).touch()

    def doubt_crash(self) -> None:
        (self.folder / _CONFIRMED).unlink(missing_ok=True)


def ended_trials(job: Path, skip: Set[Path] = frozenset()) -> Iterator[Trial]:
    for path in sorted(job.glob("*/result.json")):
        if path.parent not in skip:
            # Harbor writes this file in place, so it may be unfinished.
            with suppress(ValueError):
                result = _Result.model_validate_json(path.read_bytes())
                ending = result.reward, result.error, result.seconds, result.should_retry
                yield Trial(path.parent, result.id, result.task_name, *ending)
