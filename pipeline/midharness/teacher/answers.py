"""A set of questions against the ledger: which answers stand for them, and buying the rest."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Generic, Protocol, TypeVar

from midharness.core.errors import DataError
from midharness.judging.prompts import Renderer
from midharness.teacher.buying import Confirm, buy, collect_batches
from midharness.teacher.calls import PaidCall, in_order, run_named_in
from midharness.teacher.entries import Adoption, Choice
from midharness.teacher.estimate import Quote, estimate
from midharness.teacher.ledger import Bought, Ledger
from midharness.teacher.replies import Unusable
from midharness.teacher.requests import Requests

Item = TypeVar("Item")
Choose = Callable[[Iterable[Item]], Collection[Item]]


class QuestionSet(Protocol[Item]):
    requests: Requests
    renderer: Renderer

    def keys(self, renderer: Renderer) -> Mapping[Item, str]: ...

    def first_calls(self, chosen: Mapping[Item, str]) -> Iterator[PaidCall]:
        """`chosen` gives each item's key."""


class Answers(Generic[Item, Bought]):
    def __init__(
        self, questions: QuestionSet[Item], ledger: Ledger[Bought], *, dry_run: bool = False
    ) -> None:
        """Stops if paid answers are another server's, and the user has not chosen."""
        self.ledger, self._questions = ledger, questions
        self._address = questions.requests.address
        self._note = ledger.apply if dry_run else ledger.record
        self.items = questions.keys(questions.renderer)
        """Each with the key under which it is bought."""
        self._first_keys: Mapping[Item, str] = {}
        if ledger.has_first_release_calls:
            self._first_keys = questions.keys(Renderer(questions.renderer.format, masking=1))
            if ledger.adopter is None:
                self._note(Adoption(address=self._address))
        self._withheld = self._keys_of_flagged_runs()
        self._settle_other_servers()

    def outcomes(self) -> Iterator[tuple[Item, Bought | Unusable]]:
        """Of the items that have one."""
        for item in self.items:
            if (outcome := self._outcome(item)) is not None:
                yield item, outcome

    def unanswered(self, *, failed: bool = False) -> list[Item]:
        """The items with no reply yet, or else the failed ones. Equal prompts are asked once."""
        in_batches = {call.key for call in self.ledger.open.values() if call.shard}
        by_key: dict[str, Item] = {}
        for item, key in self.items.items():
            outcome = self._outcome(item)
            wanted = isinstance(outcome, Unusable) if failed else outcome is None
            if wanted and key not in self._withheld and in_batches.isdisjoint(self._keys(item)):
                by_key.setdefault(key, item)
        return list(by_key.values())

    def chosen(self, choose: Choose[Item], *, failed: bool) -> dict[Item, str]:
        return {item: self.items[item] for item in choose(self.unanswered(failed=failed))}

    def estimate(self, choose: Choose[Item] = list, *, failed: bool = False) -> Quote:
        return estimate(self._calls(choose, failed)(), self._questions.requests, self.ledger)

    def buy(
        self,
        confirm: Confirm | None,
        choose: Choose[Item] = list,
        *,
        failed: bool = False,
        abandon_batches: bool = False,
    ) -> None:
        requests = self._questions.requests
        if self.ledger.open:
            collect_batches(requests, self.ledger, abandon_missing=abandon_batches)
            self._settle_other_servers()
        buy(self._calls(choose, failed), requests, self.ledger, confirm)

    def _calls(self, choose: Choose[Item], failed: bool) -> Callable[[], Iterator[PaidCall]]:
        return partial(self._questions.first_calls, self.chosen(choose, failed=failed))

    def _keys(self, item: Item) -> list[str]:
        """The first release masked differently, and its answers stand. They come first."""
        return [key for key in (self._first_keys.get(item), self.items[item]) if key]

    def _outcome(self, item: Item) -> Bought | Unusable | None:
        choices = self.ledger.choices.items()
        kept = [other for (address, other), keep in choices if keep and address == self._address]
        failure = None
        for address in self._address, *kept:
            outcomes, latest = self.ledger.sources[address].outcomes, None
            for key in self._keys(item):
                latest = outcomes.get(key, latest)
                if not isinstance(latest, Unusable | None):
                    return latest
            failure = failure or latest
        return failure or self._withheld.get(self.items[item])

    def _keys_of_flagged_runs(self) -> dict[str, Unusable]:
        flagged = self.ledger.sources[self._address].flagged_runs
        calls = in_order(self._questions.first_calls(self.items)) if flagged else ()
        return {
            call.question.key: Unusable("cyber_policy", f"the provider flagged run {run}")
            for call in calls
            if (run := run_named_in(call.question.about)) in flagged
        }

    def _settle_other_servers(self) -> None:
        settings, choices = self._questions.requests.settings, self.ledger.choices
        others = {a: s for a, s in self.ledger.sources.items() if a and a != self._address}
        if settings.other_answers:
            keep = settings.other_answers == "keep"
            for other in others:
                if choices.get((self._address, other)) != keep:
                    self._note(Choice(address=self._address, other=other, keep=keep))
        stored = Counter(
            other
            for other, source in others.items()
            if (self._address, other) not in choices
            for item in self.items
            if not source.paid.isdisjoint(self._keys(item)) and self._outcome(item) is None
        )
        if stored:
            whose = " and ".join(f"{count:,} from {other}" for other, count in stored.items())
            raise DataError(
                f"The teacher's address is now {self._address}, but {self.ledger.path} holds paid "
                f"answers of {settings.model} from another server: {whose}. Nothing was bought. "
                "Run this again with `--set teacher.other_answers=keep` to use them, or with "
                "`--set teacher.other_answers=replace` to buy new ones. The choice is remembered."
            )
