"""The corpus on disk: Parquet, with a row for each judged pair."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from midharness.core.records import Judgment, State
from midharness.judging.variants.form import Columns
from midharness.store.files import atomic

_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))
_IDENTITY = "pair_id", "task_id", "state_id", "winner"
_TYPES = {
    **dict.fromkeys([*_IDENTITY, "candidate_a", "candidate_b"], pa.string()),
    **dict.fromkeys(["prompt", "completion"], _MESSAGES),
    **dict.fromkeys(["score_a", "score_b"], pa.int8()),
    "chat_template_kwargs": pa.struct([("enable_thinking", pa.bool_())]),
}
GROUP_ROWS = 512


class CorpusWriter:
    def __init__(self, parquet: pq.ParquetWriter) -> None:
        self._parquet = parquet
        self._rows: list[dict[str, Any]] = []

    def add(self, state: State, judgment: Judgment, columns: Columns) -> None:
        self._rows.append(
            {
                "pair_id": judgment.pair_id,
                "task_id": state.task_id,
                "state_id": state.state_id,
                "winner": judgment.winner,
                **columns,
            }
        )
        if len(self._rows) == GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            self._parquet.write_table(pa.Table.from_pylist(self._rows, self._parquet.schema))
            self._rows.clear()


@contextmanager
def corpus_writer(path: Path, columns: Sequence[str]) -> Iterator[CorpusWriter]:
    schema = pa.schema([(name, _TYPES[name]) for name in (*_IDENTITY, *columns)])
    # A state's rows lie together, so zstd stores their shared text about once.
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with atomic(path) as draft, pq.ParquetWriter(draft, schema, **options) as parquet:
        writer = CorpusWriter(parquet)
        yield writer
        writer.flush()


def read_column(path: Path, name: str) -> list[str]:
    values: list[str] = pq.read_table(path, columns=[name])[name].to_pylist()
    return values
