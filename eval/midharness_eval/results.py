"""Everything that evaluation writes, and where. Shares are fractions; None is never a zero."""

from collections.abc import Iterator
from typing import Literal, get_args

from midharness.core.estimates import Estimate
from midharness.core.records import Answer, Pair, Record, Run, Text, Variant, Verdict, Winner
from midharness.environments.interface import Tournament
from midharness.judging.calls import Call, Usage
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_json, saved_json, saved_jsonl
from midharness.store.folders import DataFolder
from midharness.store.manifests import adapter_hash

VerifierName = Literal["zero_shot", "distilled"]
Category = Literal[
    "candidate_semantics",
    "execution_feasibility",
    "visible_evidence",
    "action_phase",
    "loop_or_redundancy",
    "task_requirements",
    "premature_completion",
    "other",
]


class PairAnswers(Record):
    """A pair of an analysis state. The pairs of a state are neighbours in their file."""

    pair: Pair
    """Its `run_id` and `step` lead to the history, in the runs of `recipe.corpus_source`."""
    command_a: Text
    command_b: Text
    is_balanced: bool
    """Whether it is in the balanced corpus, on which the pair measures are taken."""
    teacher: Verdict | None
    answers: dict[VerifierName, Answer]


def winner(answer: Answer) -> Winner | None:
    if isinstance(answer, Verdict):
        return answer.winner
    if answer is None:
        return None
    return "A" if answer > 0.5 else "B" if answer < 0.5 else "TIE"


class Agreement(Record):
    pairs: int
    states: int
    states_left_out: int
    pairwise_agreement: Estimate | None
    verification_agreement: Estimate | None
    score_mae: Estimate | None


class ScoreDistribution(Record):
    scores: list[int]
    """How often a candidate scored 1 to 10."""
    gaps: list[int]
    """How often two scores lay 0 to 9 apart."""
    joint: list[list[int]]
    """At `[score_a - 1][score_b - 1]`."""


class VerifierMeasures(Record):
    choice_gain: Estimate | None = None
    """The teacher's score of the chosen candidate, less that of the first valid one."""
    choice_states: int = 0
    """Those in which the teacher scored every candidate."""
    choice_tasks: int = 0
    shared: Agreement
    """On what is valid for both verifiers, as in the paper. That may be nothing."""
    alone: Agreement
    """On what is valid for this verifier."""
    by_turn: dict[str, Agreement]
    """By turns such as `1-4`: as `shared`, or as `alone` if no pair is valid for both."""
    invalid_rate: Estimate | None
    position_bias: Estimate | None
    """How much more often than the teacher it picks A, where both pick a side."""
    order_consistency: Estimate | None
    """How often swapping the candidates keeps the winner, where both orders were asked."""
    distribution: ScoreDistribution | None


class OfflineResult(Record):
    variant: Variant
    adapter_sha256: str | None = None
    tasks: int
    states: int
    pairs: int
    """Asked about and in the balanced corpus."""
    teacher_distribution: ScoreDistribution | None
    verifiers: dict[VerifierName, VerifierMeasures]
    agreement_gain: Estimate | None
    """Distilled minus zero-shot pairwise agreement, on the pairs that are valid for both."""


class ReviewedPair(Record):
    """A second model's label of one disagreement with the teacher."""

    pair_id: str
    verifier: VerifierName
    teacher_is_clearly_right: bool
    category: Category
    explanation: Text


class ReviewCounts(Record):
    disagreements: int
    unanswered: int
    """Beyond `eval.review.cases`, or without a valid reply."""
    teacher_not_clearly_right: int
    categories: dict[Category, int]
    """Of the cases in which the teacher is clearly right. They are model-labelled."""


class Review(Record):
    variant: Variant
    model: str
    verifiers: dict[VerifierName, ReviewCounts]
    cases: list[ReviewedPair]


class Scores(Record):
    tasks: int
    runs: int
    crashed_runs: int
    runs_without_reward: int
    partial_rewards: int
    pass_at_1: Estimate
    k: int
    """The usual number of runs of a task."""
    pass_at_k: Estimate | None
    """None for Best-of-T."""


class Group(Record):
    """The tasks of one domain, difficulty or third of run length."""

    tasks: int
    pass_at_1: Estimate
    difference: Estimate | None


class Cost(Record):
    """Means over runs (paper, B.4). A figure is None if a count that it needs is missing."""

    parallel_output_tokens: float | None
    generator_output_tokens: float | None
    verifier_output_tokens: float | None
    reference_usd: float | None
    """Also None for a model without a reference price."""
    seconds: float | None
    """Measured wall time, which includes waiting for other runs. None if samples were reused."""
    calls_without_usage: int
    """In all runs together."""


class OnlineResult(Record):
    setting: str
    conditions: str = ""
    """Equal for results of the same generator and tasks, which alone can be compared."""
    adapter_sha256: str | None = None
    scores: Scores
    difference: Estimate | None
    """In Pass@1 from `base`, paired by task. None for `base`, or without it."""
    breakdowns: dict[str, dict[str, Group]]
    """By `domain`, `difficulty` and `run_length`, where known; then by the group's name."""
    cost: Cost
    counts: dict[str, int]
    """Such as `steps`, `verifier_calls`, `invalid_replies` and `fallbacks`."""


class RunChoice(Record):
    """How Best-of-T chose among a task's runs."""

    task_id: Text
    run_ids: tuple[Text, ...]
    chosen: int
    fallback: str | None
    calls: tuple[Call, ...]


class Summary(Record):
    """What Sequential Refine handed from this run to the next."""

    run_id: Text
    text: Text
    problem: Text | None = None
    usage: Usage = Usage()


def load_offline(recipe: Recipe) -> list[OfflineResult]:
    paths = [recipe.data.offline(v).result for v in recipe.train.variants]
    return [read_json(path, OfflineResult) for path in paths if path.exists()]


def load_answers(recipe: Recipe, variant: Variant) -> Iterator[PairAnswers]:
    return saved_jsonl(recipe.data.offline(variant).answers, PairAnswers)


def load_review(recipe: Recipe, variant: Variant) -> Review | None:
    return saved_json(recipe.data.offline(variant).review, Review)


def load_online(recipe: Recipe, data: DataFolder | None = None) -> list[OnlineResult]:
    """Every setting that has finished under the latest conditions and adapters, `base` first."""
    paths = ((data or recipe.data).root / "online").glob("*/result.json")
    results = [read_json(p, OnlineResult) for p in sorted(paths, key=lambda p: p.stat().st_mtime)]
    adapters = {None, *(adapter_hash(recipe.checkpoints, variant) for variant in get_args(Variant))}
    comparable = [
        result
        for result in results
        if result.conditions == results[-1].conditions and result.adapter_sha256 in adapters
    ]
    return sorted(comparable, key=lambda result: (result.setting != "base", result.setting))


def load_online_runs(recipe: Recipe, setting: str) -> Iterator[Run]:
    return saved_jsonl(recipe.data.online(setting).runs, Run)


def load_tournaments(recipe: Recipe, setting: str) -> Iterator[Tournament]:
    """Of the runs in `load_online_runs`, a run's steps in order."""
    return saved_jsonl(recipe.data.online(setting).tournaments, Tournament)
