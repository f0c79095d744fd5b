"""What the stages that call a model would leave in a data folder, written without the calls."""

import json
from collections.abc import Iterator

from benchmarks import workload
from midharness.core.ids import seeded
from midharness.core.records import Judgment, Pair, Run, Step
from midharness.recipe.recipe import Recipe
from midharness.store.files import read_jsonl, write_jsonl
from midharness.teacher.entries import Reservation, Settlement
from midharness.teacher.prices import BilledTokens, Tariff
from tests.support.corpora import judgment
from tests.support.reports import verdict, with_agreement, with_answers


def resample(recipe: Recipe) -> None:
    def filled(step: Step) -> Step:
        rng = seeded(step.command)
        more = [workload.command(rng) for _ in range(recipe.generator.n - len(step.candidates))]
        return step.model_copy(update={"candidates": (*step.candidates, *more)})

    runs = list(read_jsonl(recipe.data.runs, Run))
    write_jsonl(
        recipe.data.runs,
        (run.model_copy(update={"steps": tuple(map(filled, run.steps))}) for run in runs),
    )


def judge(recipe: Recipe) -> None:
    rng, pairs = seeded("judgments"), read_jsonl(recipe.data.pairs, Pair)
    write_jsonl(
        recipe.data.judgments,
        (judgment(pair.pair_id, workload.winner(rng), workload.reasoning(rng)) for pair in pairs),
    )
    write_jsonl(recipe.data.ledger, _ledger(recipe))


def evaluate_offline(recipe: Recipe) -> None:
    rng = seeded("answers")
    with_answers(recipe, "reasoning", lambda *_: verdict(rng.choice("AB"), workload.reasoning(rng)))
    with_answers(recipe, "decision", lambda *_: rng.random())
    with_agreement(recipe, "reasoning", 0.5, 0.5)


def _ledger(recipe: Recipe) -> Iterator[Reservation | Settlement]:
    call = {"about": "", "purpose": "pairwise", "model": "teacher", "effort": None}
    call["address"] = recipe.teacher.address
    limits = {"max_output_tokens": 4096, "input_bytes": 16_000, "usd": 0.23}
    tariff = Tariff(input=5, cache_read=0.5, cache_write=6.25, output=30, tiered=True)
    bill = {"usage": BilledTokens(input=4700, output=500), "usd": 0.01, "assumed": False}
    for label in read_jsonl(recipe.data.judgments, Judgment):
        both = {"call_id": label.pair_id, "tier": "flex"}
        message = {"content": label.model_dump_json()}
        body = json.dumps({"choices": [{"finish_reason": "stop", "message": message}]})
        yield Reservation(**both, **call, **limits, key=label.pair_id, tariff=tariff)
        yield Settlement(**both, **bill, status=200, body=body)
