"""Telling reasoning that ran on into a command from a command whose text holds `</think>`."""

import re
from collections.abc import Iterator

OPEN, CLOSE = "<think>", "</think>"
_CLOSING_LINE = re.compile(rf"^{CLOSE}[ \t\r]*$", re.MULTILINE)
# Just enough of the shell's grammar to tell its code from its data.
_TOKEN = re.compile(
    r"""\\. | (?<!\S)\#[^\n]* | <<< | \n
    | <<-?[ \t]*(?P<delimiter>'[^'\n]+' | "[^"\n]+" | \\?[A-Za-z_][\w.-]*)
    | (?P<quoted>'[^']*+' | "(?:[^"\\]|\\.)*+") | (?P<unclosed>['"])""",
    re.VERBOSE | re.DOTALL,
)
_LINE = re.compile(r"[^\n]*\n?")


def split_leak(command: str) -> tuple[str, str]:
    """The command, and the reasoning that ran on inside it.

    A model that forgets to close its call writes `</think>` on a line and goes on in prose. A
    command that only quotes the tag has it within a line, opens it first, or holds it in a
    heredoc or a string that ends.
    """
    first = _CLOSING_LINE.search(command) if CLOSE in command else None
    if first is None or OPEN in command[: first.start()]:
        return command, ""
    code_from = 0
    for start, end in [*_data_spans(command), (len(command), 0)]:
        if tag := _CLOSING_LINE.search(command, code_from, start):
            return command[: tag.start()].rstrip(), command[tag.start() :]
        code_from = end
    return command, ""


def _data_spans(command: str) -> Iterator[tuple[int, int]]:
    """Where the strings and heredocs are, up to the first one that never ends."""
    position, delimiters = 0, list[str]()
    while (token := _TOKEN.search(command, position)) and not token["unclosed"]:
        position = token.end()
        if token["quoted"]:
            yield token.span()
        elif token["delimiter"]:
            delimiters.append(token["delimiter"].strip("'\"\\"))
        elif token[0] == "\n":
            for delimiter in delimiters:
                lines = _LINE.finditer(command, position)
                last = next((line for line in lines if line[0].strip() == delimiter), None)
                if last is None:
                    return
                yield position, last.end()
                position = last.end()
            delimiters.clear()
