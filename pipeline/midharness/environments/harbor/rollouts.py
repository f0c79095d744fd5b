"""Which of the branching trials on disk are rollouts, and which rollouts are still due."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from midharness.environments.harbor.replay import Reached, Rollout
from midharness.environments.harbor.trials import Trial, ended_trials
from midharness.judging.gold import Branch
from midharness.trajectories.formats.harbor import OUT_OF_TIME


@dataclass
class RolloutTally:
    passes: dict[tuple[str, str], list[bool]] = field(default_factory=lambda: defaultdict(list))
    """By state and command."""
    unsettled: set[tuple[str, str]] = field(default_factory=set)
    diverged: dict[str, str] = field(default_factory=dict)
    """By state, the first difference."""
    last_crash: dict[str, Trial] = field(default_factory=dict)
    """By task."""
    hopeless: set[str] = field(default_factory=set)
    """States with a rollout that has no reward, and by Harbor's policy is not tried again."""
    counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def read(cls, folder: Path, journal: Iterable[Reached], ignore: Sequence[str]) -> Self:
        tally, furthest = cls(), dict[str, Reached]()
        for entry in journal:
            # A finding stands unless gold.ignore has since changed in a way that could undo it.
            if entry.milestone == "diverged" and entry.ignore.issuperset(ignore):
                tally.diverged.setdefault(entry.state_id, entry.detail)
            elif entry.milestone != "diverged" and entry.ignore.issubset(ignore):
                furthest[entry.trial] = entry
        for job in sorted(folder.glob("job-*/")):
            for trial in ended_trials(job):
                tally._add(trial, furthest.get(trial.folder.name))
        return tally

    def branch(self, rollout: Rollout, limit: int) -> Branch | None:
        key = rollout.state.state_id, rollout.command
        settled = key not in self.unsettled
        if passes := self.passes[key][: 1 if settled else limit]:
            return Branch(command=key[1], passed=sum(passes), rollouts=len(passes), settled=settled)
        return None

    def missing(self, rollouts: Iterable[Rollout], wanted: int) -> list[Rollout]:
        """Each as often as it has yet to run."""
        due: list[Rollout] = []
        for rollout in rollouts:
            branch = self.branch(rollout, wanted)
            if rollout.state.state_id not in self.diverged and not (branch and branch.settled):
                due += [rollout] * (wanted - (branch.rollouts if branch else 0))
        return due

    def _add(self, trial: Trial, reached: Reached | None) -> None:
        self.counts["trials"] += 1
        if not trial.finished:
            self.counts["trials_interrupted"] += 1
        elif trial.reward is None:
            self.counts["trials_crashed"] += 1
            self.last_crash[trial.task_id] = trial
            if reached and not trial.deserves_retry:
                self.hopeless.add(reached.state_id)
        elif reached is None:
            self.counts["trials_ended_before_the_candidate"] += 1
        else:
            self.counts["trials_out_of_time"] += trial.error == OUT_OF_TIME
            self.passes[reached.state_id, reached.command].append(trial.reward == 1)
            if reached.milestone == "continued" or trial.error:
                self.unsettled.add((reached.state_id, reached.command))
