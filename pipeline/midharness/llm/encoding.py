"""Tokenizing many texts that share most of their content, as a state's prompts do."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

_PROBE = "# a\n\n## b #  c ## \n# "


class Encoder:
    """Cuts texts at their headings, and tokenizes each distinct piece once. No id changes."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._can_cut = _cuts_are_harmless(backend)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows = [self._pieces(text) for text in texts]
        ids = {piece: found.ids for piece, found in self._each(chain.from_iterable(rows)).items()}
        return [list(chain.from_iterable(map(ids.__getitem__, row))) for row in rows]

    def are_over(self, rows: Iterable[Sequence[str]], limit: int) -> list[bool]:
        """Whether each row's texts, tokenized apart, come to more than `limit` tokens."""
        cut = [[piece for text in row for piece in self._pieces(text)] for row in rows]
        uses = Counter(chain.from_iterable(cut))
        counts = self._counts(piece for piece, used in uses.items() if used > 2)

        def counted(row: list[str]) -> int:
            return sum(counts.get(piece, 0) for piece in row)

        # A token is at least a byte, so the shared pieces settle most rows.
        doubtful: list[str] = []
        for row in cut:
            rest = [piece for piece in row if piece not in counts]
            if 0 <= limit - counted(row) < sum(len(piece.encode()) for piece in rest):
                doubtful += rest
        counts |= self._counts(doubtful)
        return [counted(row) > limit for row in cut]

    def _counts(self, pieces: Iterable[str]) -> dict[str, int]:
        return {piece: len(found) for piece, found in self._each(pieces).items()}

    def _each(self, pieces: Iterable[str]) -> dict[str, Any]:
        distinct = list(dict.fromkeys(pieces))
        encodings = self._backend.encode_batch_fast(distinct, add_special_tokens=False)
        return dict(zip(distinct, encodings, strict=True))

    def _pieces(self, text: str) -> list[str]:
        return _cut(text) if self._can_cut else [text]


def _cut(text: str) -> list[str]:
    """Between each `#` and a space after it."""
    pieces = [f" {piece}#" for piece in text.split("# ")]
    pieces[0] = pieces[0][1:]
    pieces[-1] = pieces[-1][:-1]
    return pieces


def _cuts_are_harmless(backend: Any) -> bool:
    """No token spans two words, so a cut is harmless where the tokenizer ends a word anyway."""
    if backend.pre_tokenizer is None:
        return False
    if any("#" in token.content for token in backend.get_added_tokens_decoder().values()):
        return False

    def words(text: str) -> list[str]:
        normal = backend.normalizer.normalize_str(text) if backend.normalizer else text
        return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normal)]

    return words(_PROBE) == [word for piece in _cut(_PROBE) for word in words(piece)]
