"""What the paid models cost, from the ledgers: every call ever made, whatever became of it."""

from dataclasses import dataclass

from midharness.recipe.recipe import Recipe
from midharness.teacher.ledger import Ledger, Tally, read_ledger


@dataclass(frozen=True)
class Spend:
    spent_usd: float
    assumed_usd: float
    reserved_usd: float
    tallies: list[tuple[str, str, Tally]]
    """Each with its purpose and model."""


def read_spend(recipe: Recipe) -> Spend | None:
    """None where no ledger is kept. With `corpus_from`, both folders count."""
    paths = dict.fromkeys(data.ledger.resolve() for data in (recipe.corpus_source, recipe.data))
    ledgers: list[Ledger[None]] = [read_ledger(path, None) for path in paths if path.exists()]
    if not ledgers:
        return None
    return Spend(
        spent_usd=sum(ledger.spent_usd for ledger in ledgers),
        assumed_usd=sum(ledger.assumed_usd for ledger in ledgers),
        reserved_usd=sum(ledger.reserved_usd for ledger in ledgers),
        tallies=[
            (purpose, f"{model}, {effort} effort" if effort else model, tally)
            for ledger in ledgers
            for (purpose, model, effort), tally in ledger.tallies.items()
        ],
    )
