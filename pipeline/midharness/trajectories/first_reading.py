"""Recognising a run that version 0.1 stored: shell commands alone, under its first message."""

from midharness.core.records import Run, Step
from midharness.trajectories.action_text import is_labelled
from midharness.trajectories.records import Recording


def is_first_reading(stored: Run, found: Recording) -> bool:
    """Whether `stored` is this run without some of what is read now, so that its states differ."""
    run = found.run
    has_its_task = stored.task and stored.task in (run.task, found.first_message)
    if not has_its_task or any(map(_is_new, stored.steps)):
        return False
    differs = stored.task != run.task
    steps = iter(run.steps)
    for old in stored.steps:
        for new in steps:
            differs = differs or _is_new(new) or _has_new_sample(old, new)
            if _is_read_from(old, new):
                break
            if not is_labelled(new.command):
                return False
    # Such last steps were in the file before, and sampling them would cost money unasked.
    rest = [is_labelled(step.command) and len(step.candidates) < 2 for step in steps]
    return differs or (has_samples(stored) and bool(rest) and all(rest))


def has_samples(run: Run) -> bool:
    """Then pairs, and answers that were paid for, may rest on its states."""
    return any(len(step.candidates) > 1 for step in run.steps)


def _is_new(step: Step) -> bool:
    return bool(step.follow_ups) or is_labelled(step.command)


def _has_new_sample(old: Step, new: Step) -> bool:
    """Its turn went on to call another tool."""
    match new.candidates:
        case (str(own),):
            return is_labelled(own) and own not in old.candidates
    return False


def _is_read_from(old: Step, new: Step) -> bool:
    if None not in (old.observation, new.observation) and old.observation != new.observation:
        return False
    if not is_labelled(new.command):
        return new.command.startswith(old.command)
    return old.command in new.command
