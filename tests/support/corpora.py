"""Small judged data folders, made without a teacher."""

from midharness.core.ids import seeded
from midharness.core.records import Judgment, Pair
from midharness.stages.balance import balance
from midharness.stages.pairs import pairs
from midharness.store.files import read_jsonl, write_jsonl

SCORES = {"A": (8, 3), "B": (3, 8), "TIE": (5, 5)}


def judgment(pair_id, winner, reasoning="It differs."):
    score_a, score_b = SCORES[winner]
    return Judgment(
        pair_id=pair_id, winner=winner, score_a=score_a, score_b=score_b, reasoning=reasoning
    )


def judged(recipe, runs, reasoning=lambda rng: "It differs. " * rng.randint(1, 9)):
    write_jsonl(recipe.data.runs, runs)
    pairs(recipe)
    judgments = []
    for pair in read_jsonl(recipe.data.pairs, Pair):
        rng = seeded(pair.pair_id)
        # The paper's shares (B.3).
        winner = rng.choices(["A", "B", "TIE"], [48, 48, 4])[0]
        judgments.append(judgment(pair.pair_id, winner, reasoning(rng)))
    write_jsonl(recipe.data.judgments, judgments)
    return recipe


def with_corpus(recipe, runs, **options):
    balance(judged(recipe, runs, **options))
    return recipe
