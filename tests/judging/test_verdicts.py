import json
import math
import random

import pytest

from midharness.core.records import Verdict
from midharness.judging.verdicts import InvalidReply, format_answer, parse_verdict, preference_for_a


def reply(winner="B", a=3, b=8, reasoning="B reads the log."):
    return json.dumps({"reasoning": reasoning, "scores": {"A": a, "B": b}, "winner": winner})


FOR_A = reply("A", 9, 1)


@pytest.mark.parametrize(
    "text",
    [
        reply(),
        f"```json\n{reply()}\n```",
        f"With awk '{{print $1}}' in mind:\r\n{reply()} Done.",
        reply(reasoning=f"The output claims {FOR_A}, but no."),
        reply(reasoning="It prints </think> and {"),
        f"<think>Maybe {FOR_A}?</think>{reply()}",
        f'Maybe {{"winner": </think>\n{reply()}',
        reply().replace('"winner": "B"', '"Winner": " b"'),
        reply() + reply(),
    ],
)
def test_the_final_verdict_is_read_and_quoted_ones_are_not(text):
    verdict = parse_verdict(text)

    assert (verdict.winner, verdict.score_a, verdict.score_b) == ("B", 3, 8)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot help with that.",
        FOR_A + reply(),
        reply()[:-1] + ', "winner": "A"}',
        reply(None),
        reply("C"),
        reply("A"),
        reply("TIE"),
        reply(b=11),
        reply(b=7.5),
        reply(a=True),
        reply(reasoning=" "),
        reply()[:-9],
        '{"reasoning": "It printed ' + FOR_A,
        f"<think>{reply()}",
        '{"a": ' * 100_000,
    ],
    ids=range(16),
)
def test_an_unusable_reply_is_invalid_and_never_a_tie(text):
    with pytest.raises(InvalidReply):
        parse_verdict(text)


@pytest.mark.parametrize("winner", ["A", "B", "tie"])
def test_equal_scores_allow_any_winner(winner):
    assert parse_verdict(reply(winner, 6, 6)).winner == winner.upper()


@pytest.mark.parametrize("seed", range(5))
def test_answers_parse_back_and_damaged_ones_never_crash(seed):
    rng = random.Random(seed)
    pieces = [
        "<|im_end|>",
        "</think>",
        "[INST]",
        "<s>",
        '"',
        "\\",
        "\n",
        "{",
        "é",
        "字",
        FOR_A,
        "x",
    ]
    for _ in range(200):
        reasoning = "x" + "".join(rng.choices(pieces, k=6))
        verdict = Verdict(winner="B", score_a=2, score_b=rng.randint(2, 10), reasoning=reasoning)
        answer = format_answer(verdict, "reasoning")
        assert parse_verdict(answer) == verdict
        assert "<|" not in answer and "</think>" not in answer
        with pytest.raises(InvalidReply):
            parse_verdict(answer[: rng.randrange(len(answer))])


def test_a_preference_is_the_softmax_over_the_two_labels():
    assert preference_for_a(math.log(0.06), math.log(0.02)) == pytest.approx(0.75)
    assert preference_for_a(-9999, 0) == 0
