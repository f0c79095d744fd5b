"""A proxy's recording: every step that it answered, each in the history that it was asked with."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.llm.model import Message
from midharness.trajectories.chat_message import CHAT
from midharness.trajectories.conversation import content_task_id, read_turns, rules_of, task_of
from midharness.trajectories.leaks import without_leak
from midharness.trajectories.recorded.steps import (
    JOURNAL,
    RecordedStep,
    as_history,
    prefix_ids,
    read_steps,
    same_action,
)


class Answered(NamedTuple):
    number: int
    """Its place in the journal, from 1."""
    asked_with: int
    """How many messages its request had."""
    step: RecordedStep


@dataclass(eq=False)
class Thread:
    """Requests that continue each other. Unlike an imported run, it keeps unused replies too."""

    opener: RecordedStep
    messages: list[Message] = field(default_factory=list)
    answers: list[Answered] = field(default_factory=list)
    name: str = ""

    @property
    def family(self) -> str | int:
        """Equal for the threads of one agent, which may have rewritten its history."""
        return self.opener.run or id(self.opener)

    def texts(self) -> Iterator[str]:
        """All that its requests brought and were offered."""
        for step in (answer.step for answer in self.answers):
            yield from filter(None, [*(m.get("content") for m in step.messages), *step.candidates])

    def fork(self, length: int, following: Message) -> "Thread":
        """Of runs that began alike, each takes the reply that it went on from."""
        own = [
            answer
            for answer in self.answers
            if answer.asked_with == length and _replied(answer, following)
        ]
        if len(own) == 1 and _replied(own[0], self.messages[length]):
            own = []
        if own:
            self.answers.remove(own[-1])
        return Thread(self.opener, self.messages[:length], own[-1:])

    def read(self) -> tuple[Run, list[tuple[Answered, int, bool]]]:
        """The run, and each answer with its step there and whether the agent went on from it."""
        last = [a for a in self.answers if a.asked_with == len(self.messages)][-1:]
        history = [*self.messages, *(as_history(answer.step.reply) for answer in last)]
        chat = CHAT.validate_python(history)
        rules = rules_of(chat, self.opener.action_format, self.opener.tools)
        task, turns = task_of(chat), read_turns(chat, rules)
        steps = tuple(map(without_leak, turns.steps))
        run = Run(run_id=self.name, task_id=content_task_id(task), task=task, steps=steps)
        places, starts = [*turns.starts, len(steps)], list(turns.starts.values())
        used = {a.asked_with: a for a in self.answers if _replied(a, history[a.asked_with])}
        opening = set(starts)
        return run, [
            (
                answer,
                places[bisect_left(starts, answer.asked_with)],
                answer.asked_with in opening and used.get(answer.asked_with) is answer,
            )
            for answer in self.answers
        ]


@dataclass(frozen=True)
class ProxyRecording:
    threads: list[Thread]

    @classmethod
    def read(cls, folder: Path) -> Self:
        threads: list[Thread] = []
        known: dict[str, tuple[Thread, int]] = {}
        for number, step in enumerate(read_steps(folder), start=1):
            if step.follows and step.follows not in known:
                raise DataError(
                    f"Step {number} in {folder / JOURNAL} follows one that is missing. Restore "
                    "the file from a copy."
                )
            start = step.follows or prefix_ids(step.run, [])[0]
            ids = list(accumulate(step.messages, digest, initial=start))
            # A restarted proxy writes a whole history again.
            shared = next((n for n in reversed(range(len(ids))) if ids[n] in known), 0)
            thread, length = known.get(ids[shared]) or (Thread(step), 0)
            new = step.messages[shared:]
            if new and length < len(thread.messages):
                thread = thread.fork(length, new[0])
            if not thread.name:
                thread.name = step.run or "unnamed"
                threads.append(thread)
            thread.messages += new
            thread.answers.append(Answered(number, length + len(new), step))
            known[ids[-1]] = thread, length + len(new)
        names: Counter[str] = Counter()
        for thread in threads:
            names[thread.name] += 1
            thread.name += f"#{names[thread.name]}" if names[thread.name] > 1 else ""
        return cls(threads)

    def steps(self) -> Iterator[RecordedStep]:
        return (answer.step for thread in self.threads for answer in thread.answers)


def require_journal(folder: Path) -> Path:
    if not (folder / JOURNAL).is_file():
        raise DataError(
            f"{folder} holds no {JOURNAL}, so it is no recording. Give the folder of "
            "`midharness serve RECIPE --record DIR`, or for a training run give its recipe."
        )
    return folder / JOURNAL


def _replied(answer: Answered, message: Message) -> bool:
    return same_action(answer.step.reply, message, answer.step.action_format)
