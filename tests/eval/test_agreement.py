import json
import random

import pytest

from midharness.core.records import Pair, Verdict
from midharness_eval.offline.agreement import measure
from midharness_eval.results import PairAnswers

MIRRORED = {"A": "B", "B": "A"}


def said(a, b):
    winner = "A" if a > b else "B" if b > a else "TIE"
    return Verdict(winner=winner, score_a=a, score_b=b, reasoning="r")


def picks(side):
    return said(8, 3) if side == "A" else said(3, 8)


def answered(teacher, zero_shot, distilled, places=(0, 1), task="t", step=0, is_balanced=True):
    a, b = places
    return PairAnswers(
        pair=Pair(pair_id="p", task_id=task, run_id="r", step=step, a=a, b=b),
        command_a="a",
        command_b="b",
        is_balanced=is_balanced,
        teacher=teacher,
        answers={"zero_shot": zero_shot, "distilled": distilled},
    )


def test_measures_of_a_ring_worked_by_hand():
    ring = [
        answered(said(9, 2), said(5, 5), said(8, 2), (0, 1)),
        answered(said(4, 4), said(7, 3), said(4, 4), (1, 2)),
        answered(said(3, 8), said(3, 8), said(1, 9), (2, 0), is_balanced=False),
    ]

    result = measure("reasoning", [ring])

    before, after = (result.verifiers[name].shared for name in ("zero_shot", "distilled"))
    assert (before.pairs, before.pairwise_agreement.mean, before.score_mae.mean) == (2, 0, 11 / 4)
    assert (after.pairwise_agreement.mean, after.score_mae.mean) == (1, 1 / 4)
    # Zero-shot gives candidates 0 and 1 a win each, and the earlier is the teacher's too.
    assert before.verification_agreement.mean == 1
    assert result.agreement_gain.mean == 1
    assert result.teacher_distribution.gaps == [1, 0, 0, 0, 0, 0, 0, 1, 0, 0]
    assert result.teacher_distribution.joint[8][1] == 1


def test_one_invalid_reply_takes_its_pair_and_state_from_both_verifiers():
    a = picks("A")
    rings = [[answered(a, None, picks("B"), step=3)], [answered(a, a, a, step=4)]]

    verifiers = measure("reasoning", rings).verifiers

    shared, alone = verifiers["distilled"].shared, verifiers["distilled"].alone
    assert (shared.pairs, shared.states_left_out, shared.pairwise_agreement.mean) == (1, 1, 1)
    assert alone.pairwise_agreement.mean == verifiers["zero_shot"].invalid_rate.mean == 0.5
    assert {turns: m.pairs for turns, m in verifiers["distilled"].by_turn.items()} == {
        "1-4": 0,
        "5-8": 1,
    }


def test_a_zero_shot_model_that_never_keeps_the_format_has_no_measures_rather_than_zeros():
    result = measure("reasoning", [[answered(picks("A"), None, picks("A"))]])

    before, after = result.verifiers["zero_shot"], result.verifiers["distilled"]
    assert before.alone.pairwise_agreement is after.shared.pairwise_agreement is None
    assert before.position_bias is before.distribution is result.agreement_gain is None
    assert after.alone.pairwise_agreement.mean == after.by_turn["1-4"].pairwise_agreement.mean == 1


@pytest.mark.parametrize(("accuracy", "blindly_first"), [(1, 0), (0.8, 0), (1, 0.3), (0.5, 1)])
def test_judges_of_known_accuracy_and_bias_are_recovered_on_llmbar(
    shared_data, accuracy, blindly_first
):
    """LLMBar's human labels stand in for the teacher, with each pair in both orders."""
    paths = sorted((shared_data / "llmbar").rglob("dataset.json"))
    labels = ["AB"[item["label"] - 1] for p in paths for item in json.loads(p.read_bytes())]
    rng = random.Random(0)
    right = set(rng.sample(range(len(labels)), round(accuracy * len(labels))))
    blind = set(rng.sample(range(len(labels)), round(blindly_first * len(labels))))

    def pair(item, truth, places):
        choice = "A" if item in blind else truth if item in right else MIRRORED[truth]
        return answered(picks(truth), picks(choice), float(choice == "A"), places, f"item{item}")

    rings = [[pair(n, t, (0, 1)), pair(n, MIRRORED[t], (1, 0))] for n, t in enumerate(labels)]

    for found in measure("reasoning", rings).verifiers.values():
        agreement = found.shared.pairwise_agreement
        expected = (1 - blindly_first) * accuracy + blindly_first / 2
        assert agreement.mean == pytest.approx(expected, abs=0.005)
        assert found.position_bias.mean == pytest.approx(blindly_first / 2, abs=0.005)
        assert found.order_consistency.mean == pytest.approx(1 - blindly_first, abs=0.005)
        if 0.5 < expected < 1:
            assert agreement.low < expected < agreement.high
