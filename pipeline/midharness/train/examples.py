"""A corpus as token rows. Rows are tokenized when they are needed, so training starts at once."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from datasets import Dataset

from midharness.core.errors import DataError
from midharness.judging.prompts import Prompt
from midharness.judging.verdicts import with_verdict_first
from midharness.llm.chat import Chat
from midharness.llm.model import Request, verifier_request
from midharness.prefix.tree import Indices, common_length
from midharness.store.files import atomic

log = logging.getLogger(__name__)

# More than any chat template adds to a system message, a user message and a reply.
TEMPLATE_TOKENS = 512
_ROWS_AT_ONCE = 512
_COLUMNS = ["pair_id", "task_id", "state_id", "winner", "prompt"]
_SHARE_OF_A = {"A": 1.0, "TIE": 0.5, "B": 0.0}


@dataclass(frozen=True)
class Example:
    tokens: Indices
    answer_start: int

    @property
    def rows(self) -> tuple["Example", ...]:
        return (self,)


@dataclass(frozen=True)
class ScoredPair:
    rows: tuple[Example, Example]
    """A's prompt and B's, each with a one-token answer that only marks where it is read."""
    judged: tuple[float, float, float]
    """A's share of the win, and the teacher's two scores. Each is from 0 to 1."""

    @property
    def tokens(self) -> Indices:
        """As one row that is as long as their tree, since no pass may part the two."""
        a, b = (row.tokens for row in self.rows)
        return np.concatenate([a, b[common_length(a, b) :]])


class Examples:
    """Of a corpus whose rows are a prompt and the answer to give."""

    answer_columns: tuple[str, ...] = ("completion",)

    def __init__(self, corpus: Path, chat: Chat, limit: int, scratch: Path) -> None:
        """Rows over `limit` tokens are left out and counted. `scratch` takes an unpacked copy."""
        self._chat = chat
        self.dataset = _unpack(corpus, [*_COLUMNS, *self.answer_columns], scratch)
        self.sizes = _byte_sizes(self.dataset, ["prompt", *self.answer_columns])
        # A token is at least a byte, so only the largest rows need tokenizing to be sure.
        doubtful = np.flatnonzero(self.sizes + TEMPLATE_TOKENS > limit).tolist()
        too_long = list(self._over(limit, doubtful))
        self.too_long: list[str] = self.dataset.select(too_long)["pair_id"][:] if too_long else []
        self.rows = np.setdiff1d(np.arange(len(self.dataset)), too_long)
        if not len(self.rows):
            raise DataError(
                f"All {len(too_long)} rows of {corpus} are over {limit} tokens, and none is ever "
                "cut. Raise train.trainer.max_length, or lower prompt.history_chars."
            )
        if too_long:
            log.warning(
                "%d of %d rows of %s are over %d tokens and are left out, not cut: %s",
                *(len(too_long), len(self.dataset), corpus, limit, ", ".join(self.too_long[:5])),
            )

    def __getitem__(self, rows: Sequence[int]) -> Sequence[Example | ScoredPair]:
        return self._tokenized(self.dataset[list(rows)]) if len(rows) else []

    def _tokenized(self, batch: Mapping[str, Any]) -> Sequence[Example | ScoredPair]:
        requests, texts = self._exchanges(batch)
        prompts = self._chat.prompts(requests)
        return [
            Example(np.array([*prompt, *answer]), len(prompt))
            for prompt, answer in zip(prompts, self._chat.answers(texts), strict=True)
        ]

    def column(self, name: str) -> list[str]:
        """Of the rows that are kept."""
        values: list[str] = self.dataset.data[name].take(self.rows).to_pylist()
        return values

    def longest(self) -> int:
        """In tokens, among the largest rows in bytes."""
        largest = self.rows[np.argsort(self.sizes[self.rows])[-16:]]
        return max(len(example.tokens) for example in self[largest.tolist()])

    def _over(self, limit: int, rows: list[int]) -> Iterator[int]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            yield from compress(some, self._are_over(self.dataset[some], limit))

    def _are_over(self, batch: Mapping[str, Any], limit: int) -> list[bool]:
        return self._chat.are_over(*self._exchanges(batch), limit)

    def _exchanges(self, batch: Mapping[str, Any]) -> tuple[list[Request], list[str]]:
        answers = [completion[0]["content"] for completion in batch["completion"]]
        return [verifier_request(prompt) for prompt in batch["prompt"]], answers


class VerdictsFirst(Examples):
    """Of the reasoning corpus, with each answer opened by its winner."""

    def _exchanges(self, batch: Mapping[str, Any]) -> tuple[list[Request], list[str]]:
        requests, answers = super()._exchanges(batch)
        return requests, list(map(with_verdict_first, answers, batch["winner"]))

    def winner_place(self) -> int:
        """How many tokens of every answer come before the one that names the winner."""
        answer = self.dataset[0]["completion"][0]["content"]
        a, b = self._chat.answers(
            [with_verdict_first(answer, "A"), with_verdict_first(answer, "B")]
        )
        return common_length(np.array(a), np.array(b))


class ScoredPairs(Examples):
    """Of a corpus whose rows are a state and two candidates, each to be read alone."""

    answer_columns = ("candidate_a", "candidate_b", "score_a", "score_b")

    def _tokenized(self, batch: Mapping[str, Any]) -> list[ScoredPair]:
        requests, pairs = _single_candidates(batch)
        rows = [
            Example(np.array([*prompt, self._chat.end_of_turn]), len(prompt))
            for prompt in self._chat.prompts(requests)
        ]
        verdicts = zip(batch["winner"], batch["score_a"], batch["score_b"], strict=True)
        return [
            ScoredPair((rows[a], rows[b]), (_SHARE_OF_A[winner], (of_a - 1) / 9, (of_b - 1) / 9))
            for (a, b), (winner, of_a, of_b) in zip(pairs, verdicts, strict=True)
        ]

    def _are_over(self, batch: Mapping[str, Any], limit: int) -> list[bool]:
        requests, pairs = _single_candidates(batch)
        over = self._chat.are_over(requests, [""] * len(requests), limit)
        return [over[a] or over[b] for a, b in pairs]


def _single_candidates(batch: Mapping[str, Any]) -> tuple[list[Request], list[list[int]]]:
    """Each distinct prompt once, and for each pair the places of its two."""
    places: dict[tuple[str, str], int] = {}
    pairs = [
        [places.setdefault((system["content"], user["content"] + c), len(places)) for c in shown]
        for (system, user), *shown in zip(
            batch["prompt"], batch["candidate_a"], batch["candidate_b"], strict=True
        )
    ]
    return [verifier_request(Prompt(system, (), user).messages()) for system, user in places], pairs


def _unpack(corpus: Path, columns: list[str], scratch: Path) -> Dataset:
    """A memory-mapped copy, which gives any row at once and is shared by all processes."""
    path = scratch / "rows.arrow"
    if not path.exists():
        try:
            parquet = pq.ParquetFile(corpus)
            schema = pa.schema([parquet.schema_arrow.field(name) for name in columns])
            with atomic(path) as draft, pa.ipc.new_stream(str(draft), schema) as stream:
                for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=columns):
                    stream.write_batch(batch)
        except (pa.ArrowInvalid, KeyError) as error:
            raise DataError(
                f"{corpus} is not a whole corpus ({error}). Run `midharness balance` again."
            ) from None
    dataset = Dataset.from_file(str(path))
    if not len(dataset):
        raise DataError(f"{corpus} has no rows. Judge more pairs, and run `midharness balance`.")
    return dataset


def _byte_sizes(dataset: Dataset, columns: Sequence[str]) -> Indices:
    def sizes(values: Any) -> Any:
        if not pa.types.is_list(values.type):
            return pc.binary_length(values.cast(pa.string())).to_numpy()
        lengths = pc.binary_length(values.flatten().field("content"))
        return np.bincount(pc.list_parent_indices(values), lengths, len(values))

    each = (np.concatenate(list(map(sizes, dataset.data[name].chunks))) for name in columns)
    return np.asarray(sum(each), dtype=np.int64)
