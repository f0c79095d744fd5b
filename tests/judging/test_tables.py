from typing import get_args

from midharness.core.records import Variant
from midharness.judging.mechanisms.table import MECHANISMS, Mechanism
from midharness.judging.variants.table import VARIANTS
from midharness.recipe.train_settings import Train


def test_each_name_that_a_recipe_accepts_is_in_its_table():
    assert tuple(MECHANISMS) == get_args(Mechanism)
    assert tuple(VARIANTS) == get_args(Variant)
    assert VARIANTS.keys() <= Train.model_fields.keys()
