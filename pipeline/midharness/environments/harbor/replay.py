"""The endpoint of a branching trial: the recorded replies, then a candidate, then the generator."""

import json
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from midharness.core.ids import digest
from midharness.core.records import Record, State, Text
from midharness.environments.harbor.divergence import divergence
from midharness.environments.harbor.replies import reply_ending, reply_running
from midharness.environments.harbor.tasks import HarborTask
from midharness.llm.model import Message
from midharness.llm.server import Body
from midharness.recipe.specs import GeneratorSpec
from midharness.serve.access import proxy_key
from midharness.serve.app import create_app
from midharness.serve.protocols.chat import ChatRequest
from midharness.serve.protocols.interface import AgentRequest
from midharness.serve.proxy import AskedStep, Proxy
from midharness.serve.server import MAX_REQUEST_MB, listen, serving
from midharness.serve.upstream import open_upstream
from midharness.serve.wire import AgentReply, Rejected
from midharness.store.journal import Journal
from midharness.trajectories.requests import ActionRequest, read_request
from midharness.verifier.opening import shared_model

Milestone = Literal["diverged", "branched", "continued"]


@dataclass(frozen=True)
class Rollout:
    """What one trial is to do."""

    task: HarborTask
    state: State
    replies: Sequence[Message]
    """The generator's, up to the state."""
    command: str


class Reached(Record):
    """How far a trial came. It `continued` if the agent asked for more after the candidate."""

    trial: str
    state_id: str
    command: Text
    milestone: Milestone
    detail: Text = ""
    ignore: frozenset[str]
    """The recipe's `gold.ignore` at the time."""


@dataclass
class _Replay:
    name: str
    rollout: Rollout | None
    """None if its task has none left."""
    fork_request: str | None = None
    continued: bool = False


@dataclass
class Replayer:
    job: Path
    rollouts: Sequence[Rollout]
    journal: Journal[Reached]
    ignore: Sequence[str]
    _trials: dict[str, _Replay] = field(default_factory=dict)
    _diverged: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._tasks = {rollout.task.task_id: rollout.task for rollout in self.rollouts}
        self._waiting: dict[str, deque[Rollout]] = defaultdict(deque)
        for rollout in self.rollouts:
            self._waiting[rollout.task.task_id].append(rollout)

    def reply(self, name: str, body: Body) -> Message | None:
        """None where the generator is to answer. A repeated request gets the same reply."""
        if name not in self._trials:
            self._trials[name] = _Replay(name, self._next_rollout(name))
        trial, request = self._trials[name], read_request(body["messages"], body.get("tools"))
        if trial.rollout and trial.fork_request not in (None, digest(body["messages"])):
            if not trial.continued:
                trial.continued = True
                self._note(trial, trial.rollout, "continued")
            return None
        if not isinstance(request, ActionRequest):
            return None  # A summary. The history that follows it diverges.
        # A refusal would be retried and logged as a crash, so a spare trial is told it is done.
        return self._replayed(trial, request, body) or reply_ending(request.action_format)

    def _replayed(self, trial: _Replay, request: ActionRequest, body: Body) -> Message | None:
        rollout = trial.rollout
        if rollout is None or rollout.state.state_id in self._diverged:
            return None
        turn = sum(message.role == "assistant" for message in request.chat)
        at_fork = turn >= len(rollout.replies)
        if difference := divergence(rollout.state, request.state(), self.ignore, is_whole=at_fork):
            self._diverged.add(rollout.state.state_id)
            self._note(trial, rollout, "diverged", difference)
            return None
        if not at_fork:
            return rollout.replies[turn]
        trial.fork_request = digest(body["messages"])
        self._note(trial, rollout, "branched")
        return reply_running(rollout.command, request.action_format)

    def _next_rollout(self, name: str) -> Rollout | None:
        """Harbor names trials at random, and two tasks may read alike, so its file decides."""
        config = self.job / name / "config.json"
        if config.parent.parent != self.job or not config.is_file():
            raise Rejected(404, "This endpoint answers only the trials of its own job.")
        place = json.loads(config.read_bytes())["task"]
        for task_id, task in self._tasks.items():
            if task.config.items() <= place.items() and self._waiting[task_id]:
                return self._waiting[task_id].popleft()
        return None

    def _note(
        self, trial: _Replay, rollout: Rollout, milestone: Milestone, detail: str = ""
    ) -> None:
        self.journal.append(
            Reached(
                trial=trial.name,
                state_id=rollout.state.state_id,
                command=rollout.command,
                milestone=milestone,
                detail=detail,
                ignore=frozenset(self.ignore),
            )
        )


@dataclass(kw_only=True)
class _ReplayingProxy(Proxy):
    replayer: Replayer

    @asynccontextmanager
    async def answer(
        self, request: AgentRequest, step: AskedStep | None
    ) -> AsyncIterator[AgentReply]:
        if not isinstance(request, ChatRequest):
            raise Rejected(404, f"Runs are replayed in {ChatRequest.name}, not {request.name}.")
        if (message := self.replayer.reply(request.run or "", request.body)) is None:
            async with super().answer(request, step) as reply:
                yield reply
            return
        ending = "tool_calls" if message.get("tool_calls") else "stop"
        completion = {
            "id": "chatcmpl-replayed",
            "object": "chat.completion",
            "created": 0,
            "model": self.spec.name,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        }
        yield AgentReply(completion)


@asynccontextmanager
async def replaying(generator: GeneratorSpec, replayer: Replayer) -> AsyncIterator[str]:
    """Yields the root URL. After the candidate the agent is the base agent: one sample a step."""
    with listen("127.0.0.1", 0) as listener:
        async with open_upstream(generator, shared_model(generator, None)) as upstream:
            proxy = _ReplayingProxy(generator.of_width(1), upstream, None, replayer=replayer)
            app = create_app(proxy, proxy_key("127.0.0.1"), int(MAX_REQUEST_MB * 1e6))
            async with serving(app, listener) as url:
                yield url
