"""How good the candidates are, and how often a judge is right, by what happened when they ran."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from midharness.core.estimates import Estimate
from midharness.core.records import Answer, Pair, Record, Variant, Winner
from midharness.judging.gold import Branch, gold_winner
from midharness.judging.pairing import PairedState, distinct_valid
from midharness_eval import bootstrap
from midharness_eval.offline.agreement import RESAMPLES, chosen_candidate
from midharness_eval.results import winner

JudgeAnswers = Mapping[str, Answer]
"""One judge's, by pair."""

_mean = partial(bootstrap.mean, resamples=RESAMPLES)


class Coverage(Record):
    """Means over states, those with one valid candidate or none included."""

    tasks: int
    states: int
    coverage: Estimate | None
    """Some candidate led to success at least once."""
    first_valid_coverage: Estimate | None
    """The first valid candidate did."""
    improvable: Estimate | None
    """Some candidate beats the first valid one by more than rollout noise."""


class JudgeMeasures(Record):
    judge: str
    """`first_valid`, `teacher`, `zero_shot` or `distilled`."""
    variant: Variant | None
    pair_accuracy: Estimate | None
    """Over the decisive pairs. A tie or an invalid reply is wrong."""
    choice_accuracy: Estimate | None
    """Over the decisive states: no candidate beats the chosen one."""
    regret: Estimate | None
    """Over all compared states: the value lost to the best candidate that beats the chosen one."""
    regret_saved: Estimate | None
    """The first valid candidate's regret minus this judge's."""
    ties: int
    """Among the decisive pairs, as are the invalid replies."""
    invalid_replies: int
    fallbacks: int
    """States at which a candidate had no valid comparison, so that the first was taken."""


class GoldResult(Record):
    candidates: Coverage
    tasks: int
    states: int
    """On which every judge is measured."""
    decisive_states: int
    """Some candidate beats another by more than rollout noise."""
    pairs: int
    decisive_pairs: int
    teacher_is_execution: bool
    """Then it ran the same candidates against the same checks, and is no independent judge."""
    judges: list[JudgeMeasures]


@dataclass(frozen=True)
class GoldState:
    """One step of a run, with the branches of its own candidates by their places."""

    paired: PairedState
    branches: dict[int, Branch]

    @classmethod
    def of(cls, paired: PairedState, by_command: Mapping[str, Branch]) -> "GoldState":
        places = distinct_valid(paired.candidates)
        return cls(paired, {place: by_command[paired.candidates[place] or ""] for place in places})

    @property
    def task_id(self) -> str:
        return self.paired.state.task_id

    @cached_property
    def regrets(self) -> dict[int, float]:
        return {
            place: max(
                (b.value - a.value for b in self.branches.values() if gold_winner(a, b) == "B"),
                default=0.0,
            )
            for place, a in self.branches.items()
        }

    @property
    def is_decisive(self) -> bool:
        return any(self.regrets.values())

    def choice(self, answers: JudgeAnswers, variant: Variant | None) -> int | None:
        said = [(pair, answers.get(pair.pair_id)) for pair in self.paired.pairs]
        return chosen_candidate(said, variant)


def coverage(states: Sequence[GoldState]) -> Coverage:
    passes = [(s.task_id, [b.passed > 0 for b in s.branches.values()]) for s in states]
    return Coverage(
        tasks=len({state.task_id for state in states}),
        states=len(states),
        coverage=_mean((task, any(passed)) for task, passed in passes),
        first_valid_coverage=_mean((task, any(passed[:1])) for task, passed in passes),
        improvable=_mean((s.task_id, next(iter(s.regrets.values()), 0) > 0) for s in states),
    )


def gold_winners(states: Iterable[GoldState]) -> dict[str, tuple[Pair, Winner]]:
    """By pair id, so that runs which meet in a state count a pair once."""
    return {
        pair.pair_id: (pair, gold_winner(state.branches[pair.a], state.branches[pair.b]))
        for state in states
        for pair in state.paired.pairs
    }


def measure_judge(
    judge: str, variant: Variant | None, states: Sequence[GoldState], answers: JudgeAnswers | None
) -> JudgeMeasures:
    """Without `answers`, the first valid candidate is taken and no pair is judged."""
    decisive = [(pair, gold) for pair, gold in gold_winners(states).values() if gold != "TIE"]
    said = [
        (pair.task_id, winner(answers.get(pair.pair_id)), gold)
        for pair, gold in decisive
        if answers is not None
    ]
    first = [min(state.branches) for state in states]
    choices = first if answers is None else [state.choice(answers, variant) for state in states]
    regrets = [
        (state, state.regrets[default if choice is None else choice], state.regrets[default])
        for state, choice, default in zip(states, choices, first, strict=True)
    ]
    saved = _mean((state.task_id, theirs - ours) for state, ours, theirs in regrets)
    return JudgeMeasures(
        judge=judge,
        variant=variant,
        pair_accuracy=_mean((task, ours == gold) for task, ours, gold in said),
        choice_accuracy=_mean((s.task_id, not regret) for s, regret, _ in regrets if s.is_decisive),
        regret=_mean((state.task_id, regret) for state, regret, _ in regrets),
        regret_saved=None if answers is None else saved,
        ties=sum(ours == "TIE" for _, ours, _ in said),
        invalid_replies=sum(ours is None for _, ours, _ in said),
        fallbacks=sum(choice is None for choice in choices),
    )
