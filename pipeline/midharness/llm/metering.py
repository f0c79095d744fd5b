"""The generator, with an account of what each request took."""

import asyncio
import time
from dataclasses import dataclass, field

from midharness.judging.calls import Usage
from midharness.llm.model import Model, Request, Sample


@dataclass
class Metered:
    """For one run. Its clock starts when it is made."""

    model: Model
    _replies: list[list[Sample]] = field(default_factory=list)
    _started: float = field(default_factory=time.monotonic)
    _reused: bool = False

    async def sample(self, request: Request) -> list[Sample]:
        answer = asyncio.ensure_future(self.model.sample(request))
        await asyncio.sleep(0)
        self._reused |= answer.done()  # Only a saved answer is there at once.
        self._replies.append(await answer)
        return self._replies[-1]

    def take_usage(self) -> tuple[Usage, int | None]:
        """Of the step just sampled, and its output tokens that had to follow each other."""
        replies, self._replies = self._replies, []
        outputs = [[sample.usage.output for sample in reply] for reply in replies]
        known = [[count for count in counts if count is not None] for counts in outputs]
        prompt = replies[0][0].usage.input
        if known != outputs:
            return Usage(input=prompt), None
        return Usage(input=prompt, output=sum(map(sum, known))), sum(map(max, known))

    @property
    def seconds(self) -> float | None:
        """None once a saved answer was reused, which would flatter the time."""
        return None if self._reused else time.monotonic() - self._started
