import asyncio
import json
import random

import pytest

from midharness.judging.mechanisms.tournament import Outcome, select, win_rates
from tests.support.corpora import judgment

EIGHT = [f"echo {number}" for number in range(8)]


def scored(a, b):
    winner = "TIE" if a == b else "A" if a > b else "B"
    return Outcome.of(judgment("p", winner).model_copy(update={"score_a": a, "score_b": b}))


def play(candidates, outcome, rng):
    stages = []

    async def compare(matches):
        stages.append(matches)
        return [outcome(a, b) for a, b in matches]

    return asyncio.run(select(candidates, compare, rng)), stages


class FixedRing(random.Random):
    def __init__(self, order):
        super().__init__(0)
        self.order = order

    def sample(self, *_):
        return self.order


def test_the_worked_example(shared_data):
    example = json.loads((shared_data / "tournament.json").read_text())
    rows = example["ring"] + example["pivot_stage"]
    table = {(a, b): scored(x, y) for a, b, x, y in rows}
    table |= {(b, a): scored(y, x) for a, b, x, y in rows}

    selection, (ring, second) = play(
        EIGHT, lambda a, b: table[a, b], FixedRing([row[0] for row in example["ring"]])
    )

    assert ring == [tuple(row[:2]) for row in example["ring"]]
    assert sorted(map(sorted, second)) == sorted(sorted(row[:2]) for row in example["pivot_stage"])
    for name, matches in ("ring", ring), ("final", ring + second):
        rates = win_rates({match: selection.outcomes[match] for match in matches})
        assert [rates[n] for n in range(8)] == pytest.approx(example[f"{name}_win_rates"], abs=1e-6)
    assert selection.chosen == example["winner"]


def test_eight_candidates_take_22_to_25_comparisons_for_every_seed():
    counts = set()
    for seed in range(1_000):
        judge = random.Random(-seed)
        _, stages = play(
            EIGHT,
            lambda a, b, j=judge: scored(j.randint(1, 10), j.randint(1, 10)),
            random.Random(seed),
        )
        matches = [frozenset(match) for stage in stages for match in stage]
        assert len(set(matches)) == len(matches)
        counts.add(len(matches))

    assert counts == {22, 23, 24, 25}


@pytest.mark.parametrize("count", range(2, 12))
def test_a_consistent_judge_picks_the_best_under_either_variant(count):
    for seed in range(30):
        quality = random.Random(seed).sample(range(count), count)
        candidates = list(map(str, quality))
        for win, loss in (scored(9, 1), scored(1, 9)), (Outcome(0.9), Outcome(0.1)):
            selection, stages = play(
                candidates,
                lambda a, b, q=quality, win=win, loss=loss: win if q[a] > q[b] else loss,
                random.Random(seed),
            )
            assert quality[selection.chosen] == count - 1
        if count <= 4:
            assert list(map(len, stages)) == [count * (count - 1) // 2]


@pytest.mark.parametrize(
    "candidates, chosen", [([None, None], 0), ([None, "ls", "ls", None], 1), (["ls"], 0)]
)
def test_without_a_choice_nothing_is_verified(candidates, chosen):
    selection, stages = play(candidates, None, random.Random(0))

    assert (selection.chosen, stages) == (chosen, [])


def test_a_candidate_with_no_valid_ring_comparison_means_the_first_kept_one():
    selection, stages = play(
        [None, *EIGHT], lambda a, b: None if 5 in (a, b) else scored(a, b), random.Random(0)
    )

    assert (selection.chosen, len(stages)) == (1, 1)
    assert selection.fallback


def test_an_invalid_reply_is_left_out_and_a_tie_counts_half():
    rates = win_rates({(0, 1): scored(10, 1), (1, 2): scored(5, 5), (0, 2): None})

    assert rates == pytest.approx({0: 1, 1: 0.05 / 1.1, 2: 0.5})


def test_the_seed_settles_ties_and_sides_without_favouring_anyone():
    plays = [play(EIGHT[:3], lambda a, b: scored(5, 5), random.Random(seed)) for seed in range(60)]

    assert {selection.chosen for selection, _ in plays} == {0, 1, 2}
    assert {stages[0][0] for _, stages in plays} == {(0, 1), (1, 0)}
