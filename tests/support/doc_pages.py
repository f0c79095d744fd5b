"""The commands and code that the README and the docs show."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_INLINE_COMMAND = re.compile(r"(midharness|make|pip install|accelerate|python) .*[^.]$|pip |\.ci/")
_OPTIONAL_PART = re.compile(r" \[[-A-Z][^]]*\](\.\.\.)?")


@dataclass(frozen=True)
class Example:
    kind: str
    """`shell` for one command, `inline` for other code in a sentence, or a block's language."""
    text: str
    place: str
    in_sentence: bool = False

    @property
    def words(self):
        return shlex.split(self.text)


def examples(text, name):
    for token in MarkdownIt().enable("table").parse(text):
        place = token.map and f"{name}:{token.map[0] + 1}"
        if token.type == "inline":
            for code in (child.content for child in token.children if child.type == "code_inline"):
                command = _OPTIONAL_PART.sub("", code)
                if _INLINE_COMMAND.match(command):
                    yield Example("shell", command, place, in_sentence=True)
                else:
                    yield Example("inline", code, place, in_sentence=True)
        elif token.type == "fence" and token.info in ("sh", "bash"):
            for line in token.content.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    yield Example("shell", shlex.join(words), place)
        elif token.type in ("fence", "code_block"):
            yield Example(token.info, token.content, place)


def examples_on(page):
    return list(examples(page.read_text(encoding="utf-8"), page.relative_to(ROOT)))
