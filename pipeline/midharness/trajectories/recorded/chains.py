"""Sorting the requests that came under one run name into the runs that made them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from midharness.llm.model import Message
from midharness.trajectories.recorded.steps import RecordedRequest


@dataclass(eq=False)
class RequestChain:
    requests: dict[str, RecordedRequest]
    """By id, in the order in which each was first made."""
    last: str = ""

    def add(self, request: RecordedRequest) -> None:
        self.last = request.ids[-1]
        known = self.requests.setdefault(self.last, replace(request, answers=[]))
        known.answers.extend(request.answers)


class RequestChains:
    """Requests are added in the order of the journal."""

    def __init__(self) -> None:
        self.all: list[RequestChain] = []
        self._waiting: dict[str, list[RequestChain]] = defaultdict(list)
        """By the id of their last request."""
        self._made_by: dict[str, RequestChain] = {}
        self._latest: RequestChain | None = None

    def add(self, request: RecordedRequest) -> None:
        attempt = self._maker(request)
        if attempt.last:
            self._waiting[attempt.last].remove(attempt)
        else:
            self.all.append(attempt)
        attempt.add(request)
        self._waiting[attempt.last].append(attempt)
        self._made_by[attempt.last] = self._latest = attempt

    def _maker(self, request: RecordedRequest) -> RequestChain:
        ids = request.ids
        shared = next((n for n in reversed(range(len(ids) - 1)) if ids[n] in self._made_by), 0)
        turns: list[Message] = [m for m in request.messages[shared:] if m["role"] == "assistant"]
        for attempt in reversed(self._waiting[ids[shared]]):
            if not turns or attempt.requests[attempt.last].answered_with(turns[0]):
                return attempt
        if asked_again := self._waiting[ids[-1]]:
            return asked_again[-1]
        # A harness that shortens its history still goes on from its last reply.
        latest = self._latest
        goes_on = latest and turns and latest.requests[latest.last].answered_with(turns[-1])
        if not shared:
            return latest if latest and goes_on else RequestChain({})
        earlier = self._made_by[ids[shared]]
        fork = earlier.requests[ids[shared]]
        if len(turns) == 1 and len(fork.answers) > 1 and (own := fork.answered_with(turns[0])):
            # What looked like a repeated request was another attempt, running at the same time.
            common = {id_: earlier.requests[id_] for id_ in ids[:shared] if id_ in earlier.requests}
            fork.answers.remove(own[-1])
            return RequestChain({**common, ids[shared]: replace(fork, answers=own[-1:])})
        return latest if latest and goes_on else earlier
