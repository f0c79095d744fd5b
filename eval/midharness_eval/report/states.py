"""The states that the page can show: who compared which candidates, and what each one said."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from midharness.core.figures import words
from midharness.core.records import Answer, Failure, Judgment, Pair, Verdict
from midharness.recipe.recipe import Recipe
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl
from midharness.store.labels import corpus_labels
from midharness_eval.offline.agreement import leaders
from midharness_eval.results import load_answers, load_review, winner

TEACHER = "teacher"
ANALYSIS, TRAINING, UNSPLIT = "analysis tasks", "training tasks", "tasks not yet split"

Json = dict[str, Any]


@dataclass(slots=True)
class CorpusState:
    source: str
    pairs: list[Pair] = field(default_factory=list)
    answers: dict[str, dict[str, Answer]] = field(default_factory=dict)
    """By judge, such as `teacher` or `distilled reasoning`, then by pair."""
    notes: dict[tuple[str, str], str] = field(default_factory=dict)
    """By judge and pair: why it failed, or what the failure review said."""

    def leaders(self, judge: str) -> list[int]:
        """Empty unless the judge validly answered every pair."""
        answers = [(pair, self.answers.get(judge, {}).get(pair.pair_id)) for pair in self.pairs]
        return [] if any(answer is None for _, answer in answers) else leaders(answers)

    def differs(self, judge: str, pair_id: str) -> bool:
        answer = self.answers[judge].get(pair_id)
        expected = winner(self.answers.get(TEACHER, {}).get(pair_id))
        # A verifier that answers with a probability is never taught to say TIE.
        if answer is None or expected is None or (expected == "TIE" and isinstance(answer, float)):
            return False
        return winner(answer) != expected

    def summary(self, judge: str) -> Json:
        best, expected = self.leaders(judge), self.leaders(TEACHER)
        return {
            "top": best[0] if len(best) == 1 else None,
            "tied": best if len(best) > 1 else [],
            "otherTop": bool(best and expected) and set(best).isdisjoint(expected),
            "otherWinners": sum(self.differs(judge, pair) for pair in self.answers[judge]),
            "invalid": sum(answer is None for answer in self.answers[judge].values()),
        }

    def urgency(self) -> tuple[bool, bool, bool]:
        distilled = [self.summary(name) for name in self.answers if name.startswith("distilled")]
        return (
            any(summary["otherTop"] for summary in distilled),
            any(summary["otherWinners"] for summary in distilled),
            bool(distilled),
        )

    def describe(self) -> Json:
        comparisons = [
            {
                "shown": [pair.a, pair.b],
                "answers": {
                    judge: describe_answer(
                        answers[pair.pair_id], self.notes.get((judge, pair.pair_id))
                    )
                    | {"differs": self.differs(judge, pair.pair_id)}
                    for judge, answers in self.answers.items()
                    if pair.pair_id in answers
                },
            }
            for pair in self.pairs
        ]
        return {"judges": {j: self.summary(j) for j in self.answers}, "comparisons": comparisons}


def corpus_states(recipe: Recipe) -> list[CorpusState]:
    source = recipe.corpus_source
    sides = {"analysis": ANALYSIS, "train": TRAINING}
    split = {task: sides[side] for task, side in read_split(source.split).items()}
    steps: dict[tuple[str, int], list[Pair]] = defaultdict(list)
    for pair in read_jsonl(source.pairs, Pair) if source.pairs.exists() else ():
        steps[pair.run_id, pair.step].append(pair)
    states = [CorpusState(split.get(p[0].task_id, UNSPLIT), p) for p in steps.values()]

    state_of = {pair.pair_id: state for state in states for pair in state.pairs}
    for judge, pair_id, answer in _answers(recipe):
        if state := state_of.get(pair_id):
            state.answers.setdefault(judge, {})[pair_id] = answer
    for judge, pair_id, note in _notes(recipe):
        if state := state_of.get(pair_id):
            state.answers.setdefault(judge, {}).setdefault(pair_id, None)
            state.notes[judge, pair_id] = note
    return states


def _answers(recipe: Recipe) -> Iterator[tuple[str, str, Answer]]:
    source = recipe.corpus_source
    path = source.gold.labels if corpus_labels(source) == "gold" else source.judgments
    for judgment in read_jsonl(path, Judgment) if path.exists() else ():
        yield TEACHER, judgment.pair_id, judgment
    for variant in recipe.train.variants:
        for asked in load_answers(recipe, variant):
            for name, answer in asked.answers.items():
                yield _judge(name, variant), asked.pair.pair_id, answer


def _notes(recipe: Recipe) -> Iterator[tuple[str, str, str]]:
    path, labels = recipe.corpus_source.failures, corpus_labels(recipe.corpus_source)
    for failure in read_jsonl(path, Failure) if path.exists() and labels != "gold" else ():
        yield TEACHER, failure.pair_id, f"Failed: {words(failure.cause)}. {failure.detail}"
    for variant in recipe.train.variants:
        review = load_review(recipe, variant)
        for case in review.cases if review else ():
            label = case.category if case.teacher_is_clearly_right else "teacher not clearly right"
            note = f"Model-labelled review: {words(label)}. {case.explanation}"
            yield _judge(case.verifier, variant), case.pair_id, note


def _judge(name: str, variant: str) -> str:
    return f"{words(name)} {words(variant)}"


def describe_answer(answer: Answer, note: str | None = None) -> Json:
    shown: Json = {"winner": winner(answer)} | ({"note": note} if note else {})
    if isinstance(answer, Verdict):
        return shown | {"scores": [answer.score_a, answer.score_b], "text": answer.reasoning}
    return shown if answer is None else shown | {"preference": round(answer, 3)}
