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
from midharness.llm.chat import Chat
from midharness.llm.model import Request, verifier_request
from midharness.prefix.tree import Indices, common_length
from midharness.store.files import atomic

log = logging.getLogger(__name__)

# More than any chat template adds to a system message, a user message and a reply.
TEMPLATE_TOKENS = 512
_ROWS_AT_ONCE = 512
_COLUMNS = ["pair_id", "task_id", "state_id", "winner", "prompt", "completion"]


@dataclass(frozen=True)
class Example:
    tokens: Indices
    answer_start: int
    winner_at: int
    """The token that names the winner."""


class Examples:
    def __init__(self, corpus: Path, chat: Chat, limit: int, scratch: Path) -> None:
        """Rows over `limit` tokens are left out and counted. `scratch` takes an unpacked copy."""
        self._chat = chat
        self.dataset = _unpack(corpus, scratch)
        self.sizes = _byte_sizes(self.dataset)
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

    def __getitem__(self, rows: Sequence[int]) -> list[Example]:
        if not len(rows):
            return []
        batch = self.dataset[list(rows)]
        requests, texts = _exchanges(batch)
        prompts = self._chat.prompts(requests)
        leads = [text[: text.rfind(w)] for text, w in zip(texts, batch["winner"], strict=True)]
        return [
            Example(
                np.array([*prompt, *answer]), len(prompt), len(prompt) + common_length(answer, lead)
            )
            for prompt, answer, lead in zip(
                prompts, self._chat.answers(texts), self._chat.answers(leads), strict=True
            )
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
            yield from compress(some, self._chat.are_over(*_exchanges(self.dataset[some]), limit))


def _exchanges(batch: Mapping[str, Any]) -> tuple[list[Request], list[str]]:
    answers = [completion[0]["content"] for completion in batch["completion"]]
    return [verifier_request(prompt) for prompt in batch["prompt"]], answers


def _unpack(corpus: Path, scratch: Path) -> Dataset:
    """A memory-mapped copy, which gives any row at once and is shared by all processes."""
    path = scratch / "rows.arrow"
    if not path.exists():
        try:
            parquet = pq.ParquetFile(corpus)
            schema = pa.schema([parquet.schema_arrow.field(name) for name in _COLUMNS])
            with atomic(path) as draft, pa.ipc.new_stream(str(draft), schema) as stream:
                for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=_COLUMNS):
                    stream.write_batch(batch)
        except (pa.ArrowInvalid, KeyError) as error:
            raise DataError(
                f"{corpus} is not a whole corpus ({error}). Run `midharness balance` again."
            ) from None
    dataset = Dataset.from_file(str(path))
    if not len(dataset):
        raise DataError(f"{corpus} has no rows. Judge more pairs, and run `midharness balance`.")
    return dataset


def _byte_sizes(dataset: Dataset) -> Indices:
    def sizes(messages: Any) -> Any:
        lengths = pc.binary_length(messages.flatten().field("content"))
        return np.bincount(pc.list_parent_indices(messages), lengths, len(messages))

    prompts, answers = (
        np.concatenate([sizes(chunk) for chunk in dataset.data[name].chunks])
        for name in ("prompt", "completion")
    )
    return np.asarray(prompts + answers, dtype=np.int64)
