"""Adaptive verification: its choices, what it spends, and lazy sampling through the proxy."""

import asyncio
import random
from collections import Counter
from math import exp

import pytest
from pydantic import ValidationError

from midharness.judging.mechanisms import adaptive
from midharness.judging.mechanisms.tournament import UNJUDGED, Outcome
from midharness.recipe.verifier_settings import VerifierSettings as Settings
from midharness.trajectories.recorded.steps import read_steps
from midharness.verifier.identity import shaping_settings
from midharness_eval.online.cost import of_calls
from tests.support import simulated_judges as simulation
from tests.support.model_server import (
    STEP,
    call,
    choose,
    completion,
    is_verification,
    judge,
    proxied,
    served_recipe,
    synchronous,
)


async def select(size, answer, seed):
    rounds = []

    async def compare(matches):
        rounds.append(matches)
        return [answer(a, b) for a, b in matches]

    return await adaptive.select(list(map(str, range(size))), compare, random.Random(seed)), rounds


def by_strength(strengths, bias=0.0):
    return lambda a, b: Outcome(1 / (1 + exp(strengths[b] - strengths[a] - bias)))


def by_score(scores):
    def answer(a, b):
        gap = scores[a] - scores[b]
        return Outcome(0.5 if not gap else float(gap > 0), max(abs(gap) / 9, 0.1))

    return answer


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 7, 8, 16])
@synchronous
async def test_the_one_right_candidate_is_found_by_either_variant(size):
    for seed in range(20):
        right = [place == seed % size for place in range(size)]
        for answer in by_strength([4 * r for r in right]), by_score([2 + 7 * r for r in right]):
            selection, _ = await select(size, answer, seed)
            assert (selection.chosen, selection.fallback) == (seed % size, None)


@synchronous
async def test_whatever_the_answers_no_pair_is_repeated_and_rounds_are_few():
    for seed in range(300):
        rng = random.Random(seed)
        size = rng.randint(2, 10)
        choices = [None, Outcome(0), Outcome(1), Outcome(0.5, 0.1), Outcome(rng.random())]
        answers = {(a, b): rng.choice(choices) for a in range(size) for b in range(size)}

        selection, rounds = await select(size, lambda *pair, known=answers: known[pair], seed)

        asked = [match for matches in rounds for match in matches]
        assert len(set(map(frozenset, asked))) == len(asked) and all(a != b for a, b in asked)
        assert all(rounds) and len(rounds) <= adaptive.MOST_ROUNDS
        assert selection.outcomes == {match: answers[match] for match in asked}
        judged = {place for match in asked if answers[match] for place in match}
        assert selection.fallback == (None if len(judged) == size else UNJUDGED)
        assert (await select(size, lambda *pair, known=answers: known[pair], seed))[0] == selection


@synchronous
async def test_a_clear_leader_or_plain_ties_cost_less_than_a_close_race():
    async def spent(scores):
        return (
            sum([len((await select(8, by_score(scores), s))[0].outcomes) for s in range(30)]) / 30
        )

    clear, tied, close = [await spent([9] * n + [2] * (8 - n)) for n in (1, 0, 4)]

    assert max(clear, tied) < close and max(clear, tied) < 9


@synchronous
async def test_position_does_not_decide():
    chosen = Counter([(await select(5, lambda a, b: Outcome(1), s))[0].chosen for s in range(500)])
    assert all(70 < chosen[place] < 130 for place in range(5))

    # This verifier always prefers A, but less so when B is the right one.
    biased = by_strength([0, 0, 0, 2, 0, 0], bias=2.5)
    assert [(await select(6, biased, seed))[0].chosen for seed in range(50)] == [3] * 50


@synchronous
async def test_an_invalid_reply_is_replaced_by_another_match():
    answer = by_strength([0, 0, 0, 0, 0, 4])
    for seed in range(20):
        _, (opening, *_) = await select(6, answer, seed)

        def flaky(a, b, failing=opening):
            return None if (a, b) in failing else answer(a, b)

        selection, _ = await select(6, flaky, seed)
        assert (selection.chosen, selection.fallback) == (5, None)

    selection, rounds = await select(8, lambda a, b: None, 0)
    assert (selection.chosen, selection.fallback, len(rounds)) == (0, UNJUDGED, 2)


@synchronous
async def test_half_the_comparisons_keep_a_good_judges_gain():
    workload, graded = simulation.WORKLOADS["1 step, duplicates"], simulation.JUDGES["graded"]
    paper, ours = (await simulation.simulate(workload, graded, 0.9, 1_000, seed=2)).mean(2)
    assert ours[1] <= paper[1] / 2 and ours[0] > paper[0] - 0.025


def test_the_benchmarks_judges_agree_as_often_as_they_claim():
    rng = random.Random(0)
    for simulated in simulation.JUDGES.values():
        answers = [simulated.answers({"y": True, "n": False}, 0.7, rng) for _ in range(4_000)]
        agreed = sum((f("y", "n").share_a > 0.5) + (f("n", "y").share_a < 0.5) for f in answers)
        assert agreed / 8_000 == pytest.approx(0.7, abs=0.02)


def test_each_round_is_waited_for_in_turn():
    selection, _ = choose(mechanism="adaptive")

    rounds = [call.round for call in selection.calls]
    assert rounds[:5] == [0, 0, 0, 0, 1] and rounds == sorted(rounds)
    assert of_calls(selection.calls, None).parallel_output_tokens == 7 * (rounds[-1] + 1)


@pytest.mark.parametrize(
    ("stream", "first", "draws"),
    [
        ("aaabcd", 3, [(0, 3)]),
        ("aabaaa", 3, [(0, 3), (3, 3)]),
        (["a", None, "a", "a"], 2, [(0, 2), (2, 2)]),
        ([None, None, "a"], 2, [(0, 2), (2, 1)]),
        ("ab", 4, [(0, 2)]),
    ],
)
def test_the_rest_is_drawn_unless_the_first_samples_agree(stream, first, draws):
    made = []

    async def draw(start, count):
        made.append((start, count))
        return stream[start : start + count]

    samples = asyncio.run(adaptive.sample_lazily(draw, lambda s: s, len(stream), first))

    assert made == draws and samples == list(stream[: sum(draws[-1])])


@pytest.mark.parametrize(
    ("mechanism", "qualities", "draws", "chosen"),
    [
        ("adaptive", [1, 1, 1, 1, 2, 9, 2, 2], [(50, 4)], 0),
        ("adaptive", [1, 1, 2, 1, 2, 9, 2, 2], [(50, 4), (54, 4)], 5),
        ("pairwise", [1, 1, 1, 1, 2, 9, 2, 2], [(50, 8)], 5),
    ],
)
@synchronous
async def test_the_proxy_samples_lazily(tmp_path, mechanism, qualities, draws, chosen):
    replies = [call(f"echo q{quality}") for quality in qualities]

    def script(body):
        if is_verification(body):
            return judge(body)
        return completion(replies[body["seed"] - 50 :][: body["n"]])

    async with proxied(script, record=tmp_path, mechanism=mechanism) as proxy:
        answer = await proxy.http.post("/v1/chat/completions", json={**STEP, "seed": 50})

    assert [(b["seed"], b["n"]) for b in proxy.upstream.bodies if not is_verification(b)] == draws
    assert answer.json()["choices"][0]["message"] == replies[chosen]
    (step,) = read_steps(tmp_path)
    assert (step.chosen, len(step.generator_usage)) == (chosen, len(draws))
    assert len(step.candidates) == len(step.sample_chars) == sum(count for _, count in draws)


def test_first_samples_names_only_adaptive_work():
    def shaping(**settings):
        return shaping_settings(served_recipe("http://127.0.0.1/v1", **settings).verifier_spec())[
            "verifier"
        ]

    assert "first_samples" not in shaping(first_samples=3)
    assert shaping(mechanism="adaptive", first_samples=3)["first_samples"] == 3
    with pytest.raises(ValidationError, match="first_samples"):
        Settings(first_samples=1)  # One sample always agrees with itself.
