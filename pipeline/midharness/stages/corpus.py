"""The corpus on disk: Parquet, with a row for each judged pair."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from midharness.judging.prompts import Prompt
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
_MOST_ARRAY_BYTES = 2**31 - 2


class CorpusWriter:
    def __init__(self, parquet: pq.ParquetWriter) -> None:
        self._parquet = parquet
        self._rows: list[Columns] = []

    def add(self, rows: Iterable[Columns]) -> None:
        for row in rows:
            self._rows.append(row)
            if len(self._rows) == GROUP_ROWS:
                self.flush()

    def flush(self) -> None:
        if self._rows:
            schema = self._parquet.schema
            columns = {name: [row[name] for row in self._rows] for name in schema.names}
            messages = _messages(columns["prompt"])
            self._parquet.write_table(pa.table(columns | {"prompt": messages}, schema))
            self._rows.clear()


def _messages(prompts: Sequence[Prompt]) -> object:
    """The column of `Prompt.messages()`, with a state's text encoded once for all its rows."""
    pieces: list[bytes] = []
    state = None
    for prompt in prompts:
        if (prompt.instructions, prompt.context) != state:
            state = prompt.instructions, prompt.context
            shared = prompt.instructions.encode(), "".join(prompt.context).encode()
        pieces += (*shared, prompt.candidates.encode())
    ends = list(accumulate(map(len, pieces), initial=0))
    if ends[-1] > _MOST_ARRAY_BYTES:
        return [prompt.messages() for prompt in prompts]
    del ends[2::3]  # The state and the candidates make one message.
    offsets, text = pa.array(ends, pa.int32()).buffers()[1], pa.py_buffer(b"".join(pieces))
    contents = pa.StringArray.from_buffers(2 * len(prompts), offsets, text)
    roles = pa.array(["system", "user"] * len(prompts))
    messages = pa.StructArray.from_arrays([roles, contents], ["role", "content"])
    return pa.ListArray.from_arrays(list(range(0, len(messages) + 1, 2)), messages)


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
