"""Secrets that only their name gives away: settings, variables, options and table columns."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from midharness.masking.first_rules import looks_random
from midharness.masking.readings import Span

STEMS = ("pass", "pwd", "secret", "token", "key", "auth", "credential", "contrase")
"""Every secret-sounding name holds one of these."""

# The less a name says, the more its value must look like a secret.
_Strength = Literal["sure", "likely", "vague"]
_NAMES: dict[_Strength | None, str] = {
    None: r"(?:public|pub|gpg|host|cache|primary|foreign|sort|partition|idempotency|object|s3)_key$"
    r"|(?:next|page|continuation|pad|[be]os|unk|sep|cls|mask|max|min|num)_token$"
    r"|_(?:id|name|file|path|dir|url|uri|arn|ref|type|fingerprint|sha\d*|version)$",
    "sure": r"(?:pass_?(?:word|wd|phrase)|secret|contrase.a|(?:db|database|key|store|require)_?pass"
    r"|(?:api|secret|access|priv|private|auth|account|client|service|db|database)_?key"
    r"|master_?auth|key_data|key_base|secret_string|_pwd)\d?$",
    "likely": r"(?:token|(?:^|_)(?:pass|pwd|auth|credentials?))$",
    "vague": r"pass_?(?:word|wd)|secret|token(?!i)|(?:api|access|private)_?key|_key(?:_\d+)?$",
}
_NAME_END = re.compile(r"[\w.-]{0,60}+")
_WORD_BREAK = re.compile(r"[ .-]|(?<=[a-z\d])(?=[A-Z])")
_REACH = 120

# What `cat -n`, grep, a diff, a log or a list puts before a line.
_MARGIN = r"(?:[ \t#<>+~|*-]|\d+[:\t -]|(?![vV]alue:)[\w./-]{1,80}(?::\d+:|-\d+-|:| +\| ))"
_SIGN = re.compile(
    # The name is itself a value, as in a pod's environment or Terraform's outputs.
    rf"""(?P<pair>["']?(?:,|: \{{)?\s{{0,80}}+{_MARGIN}{{0,40}}+"""
    r"""(?:"(?i:type|sensitive)": ?[\w"]+,\s{0,80}){0,2}"""
    r"""["']?(?:Parameter)?[vV]alue["']? {0,40}[:=] ?)"""
    rf"|(?P<block>: [|>][-+]?\r?\n{_MARGIN}{{1,40}}+)"
    r"""|["']?\]?(?:: ?(?:str|string|String) (?==))?"""
    r"(?P<equals>[ \t]{0,80}+(?:=>|[:?]=|:-(?=[^\s}]{1,99}\})|[:=])[ \t]{0,80}+)"
    r"""|(?P<argument>["'], ?(?=["']))|(?P<tag>>)|(?P<space>[ \t]{1,80}+(?:\| +)?)"""
)
_QUOTED = re.compile(
    r"""[$b]?(?:"((?:[^"\\\n]|\\.){0,20000}+)"|'((?:'\\''|'"'"'|''|[^'\n]){0,20000}+)')"""
)
_UNQUOTED = r"""(?:[^\s"'`\\]|\\[^nrt"'\\\r\n]|["'`](?=\w))"""
# A value is judged by its start, or a long word full of names would be read once for each.
_BARE = re.compile(rf"""["']?({_UNQUOTED}{{1,200}}+)""")
_NEXT_FIELD = re.compile(r"[,;&][\w. -]{1,40}=(?!=|$)|&&|\|\||</")
_BARE_REST = re.compile(rf"(?:(?!{_NEXT_FIELD.pattern}){_UNQUOTED})*+")
_IN_A_TAG = re.compile(r"([^<\n]{1,4000})</")
_LINE_START = re.compile(rf'(?:.*": ?")?{_MARGIN}*+(?:export |ENV |ARG )?')
_LINE_END = re.compile(r'[ \t]{0,80}(?:[\r\n]|\Z)|[ \t]{1,80}#|"[,}]')
_SETTER = re.compile(r"""(?i)(?:define|env|get|put|set|property|setdefault)\( ?["']$""")

_STAND_IN = re.compile(
    r"\$(?:[({].*|(?:\d|[A-Z_][A-Z_\d]*|[a-z_]+\d?)\b.*|[A-Za-z_:]+)"  # Variables.
    r"|%(?:[sdrq]\b.*|\(.*|\w+%)"
    r"|\{.*\}(?!\w).*|\{\{.*|<[\w -]*>.*|<<.*|[<(\[][A-Za-z _-]*[)\]]?|[*.x#_=X-]+"
    r"|.*\*{4}.*|\w{2,4}[_-][*.]{3}"  # Hidden already.
    r"|--?[a-z][a-z-]*(?:=.*)?|\w+://.*|[~.]*/[\w.-]*(?:/[\w.*-]*)*|arn:.*"  # Options and places.
    r"|(?i:\S*\.(?:pem|key|crt|pub|txt|json|ya?ml|env|cfg|conf|ini|py|sh)|id_[a-z]+\d*"
    r"|none|null|true|false|undefined|string|bytes|bool|password|secret|token|required|optional"
    r"|pass(?:ed)?|fail(?:ed)?|error|unknown|redacted|hidden|your[_ -].*|.*\bpassword\b.* .*"
    r"|.* password\b.*|.* .*[.:] ?)|[A-Z_]+_(?:KEY|TOKEN|PASSWORD|SECRET)"
)
_RANDOM_WITH_SLASHES = re.compile(
    r"(?=.*\d)(?=.*[A-Z].*[A-Z])(?:[A-Za-z\d+/]{40,}=*|/[A-Za-z\d+]+)"
)
_CODE = re.compile(r"[A-Za-z_]+(?:(?:\.|->|::)[A-Za-z_]+\d?)+\W*|\w+_t\W*")
_CALL = re.compile(r"[&*(\[]*(?:[A-Za-z_]+|[a-z_][a-z_\d]*|\w+\.[\w.]+|)[(\[<](?:$|.*[)\]>,(])")
_RULED_LINE = re.compile(r"[+| :]{0,3}[-=]{3}[-+| =:]*")


def named_secrets(text: str, stems: list[int]) -> Iterator[Span]:
    """The values of the names that hold a stem at these places."""
    done = 0
    for place in stems:
        if place < done or not (rest := _NAME_END.match(text, place)):
            continue
        done = rest.end()
        if not (sign := _SIGN.match(text, done)) and text[done : done + 1] not in ",\r\n":
            continue
        before = text[max(place - _REACH, 0) : place].rpartition("\n")[2]
        head = _NAME_END.match(before[::-1])
        lead = before[: len(before) - (head.end() if head else 0)]
        name = text[place - len(before) + len(lead) : done]
        if cells := list(_column(text, lead + name, done)):
            yield from cells
        elif (
            sign
            and (strength := _strength(name))
            and (span := _value(text, lead, name, strength, sign))
        ):
            done = span[1]
            yield span


def is_stand_in(value: str) -> bool:
    """Whether it points at a secret, or shows where one would go."""
    start = value[:200]
    return bool(_STAND_IN.fullmatch(start)) and not _RANDOM_WITH_SLASHES.fullmatch(start)


@lru_cache(maxsize=4096)
def _strength(name: str) -> _Strength | None:
    words = _WORD_BREAK.sub("_", name).lower()
    return next((strength for strength, rule in _NAMES.items() if re.search(rule, words)), None)


def _value(
    text: str, lead: str, name: str, strength: _Strength, sign: re.Match[str]
) -> Span | None:
    kind = sign.lastgroup
    if (
        (lead.endswith("/") and kind != "pair" and sign[0] != "=")  # A path, as in /etc/passwd:root
        or (kind == "argument" and not _SETTER.search(lead))
        or (kind == "tag" and not lead.endswith("<"))
    ):
        return None
    quoted = (_IN_A_TAG if kind == "tag" else _QUOTED).match(text, sign.end())
    if not (found := quoted or _BARE.match(text, sign.end())):
        return None
    start, stop = found.span(found.lastindex or 0)
    is_variable = name.isupper() and sign[0] == "="
    is_setting = kind in ("pair", "block") or bool(
        _LINE_START.fullmatch(lead) and _LINE_END.match(text, stop)
    )
    value = text[start:stop]
    if not quoted:
        in_config = is_setting and (is_variable or "=" not in sign[0])
        is_call = _CALL.match(value + _closing(text, stop)) and not (
            in_config and looks_random(re.split(r"[(\[<]", value, maxsplit=1)[-1], 8)
        )
        if is_call or _CODE.fullmatch(value):
            return None
        if not (is_setting and (is_variable or kind != "equals" or sign[0] != "=")):
            value = _NEXT_FIELD.split(value, maxsplit=1)[0]
        value = value.rstrip(",;" if is_setting or is_variable else ",;.:)]}")
        is_setting = is_setting and value == text[start:stop]
    if len(value) < 4 or is_stand_in(value):
        return None
    # In `input("Password: ")`, the quote ends a string.
    if value[0] in " \t+,.);|&=>]}" and not looks_random(value, 8):
        return None

    has_digit = any(map(str.isdigit, value[:200]))
    is_option = name.startswith("--")
    if strength == "vague":
        is_secret = looks_random(value)
    elif strength == "likely":
        is_secret = looks_random(value, 16 if kind == "space" and not is_option else 8) or (
            name.isupper()
            and name != "PWD"
            and (is_variable or (kind != "space" and bool(quoted)) or kind == "pair")
            and len(value) >= 6
            and not value.isdigit()
            and not (value.isalpha() and value.isupper())
        )
    elif kind == "space":
        is_secret = looks_random(value) or (
            (is_option or is_setting) and (has_digit or (is_option and bool(quoted)))
        )
    else:
        is_code = name.startswith(("self.", "this.")) or ("_" in value and "=" in sign[0])
        is_secret = bool(quoted or is_variable or has_digit or (is_setting and not is_code))
        is_secret = is_secret or looks_random(value, 8) or lead.endswith((";", "?", "&"))
    if not is_secret:
        return None
    rest = _BARE_REST.match(text, stop) if not quoted and len(value) > 190 else None
    return start, rest.end() if rest and rest.group() else start + len(value)


def _closing(text: str, stop: int) -> str:
    """A call's arguments may hold quotes and spaces, so its bracket closes later in the line."""
    return ")" if re.match(r"[^\n)\]]*[)\]]", text[stop : stop + _REACH]) else ""


def _is_heading(cell: str) -> bool:
    return _strength(cell.strip()[-_REACH:]) in ("sure", "likely")


def _column(text: str, heading: str, end: int) -> Iterator[Span]:
    """The cells under a heading, in a database's table or in CSV."""
    position = text.find("\n", end, end + _REACH) + 1
    rest = text[end:position]
    bar = "|" if "|" in heading + rest else ","
    if not position or bar not in heading + rest or rest.strip()[:1] not in ("", bar):
        return
    if not _is_heading(heading.rpartition(bar)[2]):
        return
    column, bars = heading.count(bar), (heading + rest).count(bar)
    names = (heading + rest).rpartition('"')[2]
    is_table = bool(_RULED_LINE.match(text, position))
    if not is_table and not re.fullmatch(r"\w[\w ]*+(?:[,|]\w[\w ]*+)+\s*", names):
        return
    while line := text[position : position + 2_000].partition("\n")[0]:
        cells = line.split(bar)
        if not _RULED_LINE.fullmatch(line.rstrip()):
            # A second heading has its own turn, which keeps the work linear.
            if len(cells) != bars + 1 or _is_heading(cells[column]):
                return
            value = cells[column].strip()
            is_secret = len(value) >= 4 and " " not in value if is_table else looks_random(value, 8)
            if is_secret and not is_stand_in(value):
                start = position + sum(map(len, cells[:column])) + column
                start += cells[column].index(value)
                yield start, start + len(value)
        position += len(line) + 1
