from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel, ValidationError

import midharness.workflow.order  # noqa: F401 - defines the models.
import midharness_eval.results  # noqa: F401
from midharness.core.letter_case import in_any_case
from midharness.core.records import Record, Variant, Winner


class Both(Record):
    variants: list[Variant]
    winner: Winner
    note: str = ""


def test_words_of_either_case_are_respelled_and_other_text_is_not():
    given = {"variants": [" Decision", "REASONING"], "winner": "Tie", "note": "Tie"}

    found = in_any_case(Both.model_validate, given)

    assert found == Both(variants=["decision", "reasoning"], winner="TIE", note="Tie")


def test_only_the_wrong_word_is_refused():
    with pytest.raises(ValidationError) as refusal:
        in_any_case(Both.model_validate, {"variants": ["Decision", "guess"], "winner": "b"})

    assert [problem["loc"] for problem in refusal.value.errors()] == [("variants", 1)]


def words_in(annotation):
    if get_origin(annotation) is Literal:
        return [word for word in get_args(annotation) if isinstance(word, str)]
    return [word for inner in get_args(annotation) for word in words_in(inner)]


def models(base=BaseModel):
    return [model for child in base.__subclasses__() for model in (child, *models(child))]


def test_no_enumerated_word_mixes_cases():
    ours = [model for model in models() if model.__module__.startswith("midharness")]
    words = {
        w for model in ours for f in model.model_fields.values() for w in words_in(f.annotation)
    }

    assert {"TIE", "terminus-2"} <= words
    assert [word for word in words if word not in (word.lower(), word.upper())] == []
