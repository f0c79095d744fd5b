"""The first masking rules, frozen. Paid answers are keyed by the prompts that they gave, and
adapters were trained on those prompts, so nothing here may change. The later rules share a few.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from midharness.core.api_keys import api_keys
from midharness.masking.readings import Span
from midharness.masking.text_cache import cached_by_hash

# Formats that detect-secrets lacks, and that turn up wherever language models are used.
EXTRA_TOKEN_RULES = (
    r"(?<![\w-])sk-(?=[\w-]*\d)[\w-]{20,}",
    r"\b(?:hf|gsk|npm)_[A-Za-z0-9]{30,}",
    r"\bgithub_pat_\w{22,}",
    r"\bAIza[\w-]{35}",
)
EXTRA_NAMES = ("token", "secret_?key", "access_?key", "passphrase", r"_pass\b", r"_key\b")

_LITERAL = r"""["']?((?![$<{%*-])[^\s"'`;]{3,200})"""
# Places where the syntax says that a credential follows. Each starts with text, which is quick.
_IN_CONTEXT = [
    re.compile(rule)
    for rule in (
        r"://[^\s:/@]{0,200}:(?![$<{%*])([^\s/]{1,200})@",
        r"earer +((?=[\w.+/~-]*\d)[\w.+/~-]{12,}=*)",
        r"uthorization: *(?:[Bb]asic|[Tt]oken) +([\w.+/~=-]{12,})",
        r"curl\b[^\n]{0,300}? (?:-u *|--user[ =])[\"']?[^\s:]{1,80}:" + _LITERAL,
        r"mysql\w*\b[^\n|]{0,200}? -p" + _LITERAL,
        r"sshpass -p *" + _LITERAL,
        r"PASSWORD '([^'\n$%{]{1,200})'",
        r"IDENTIFIED BY '([^'\n$%{]{1,200})'",
        r"login\s+\S{1,80}\s+password[ \t]+" + _LITERAL,
        r"<password>([^<\n$]{1,200})<",
        r'"auth": *"([A-Za-z0-9+/]{12,}=*)"',
        r"client-key-data: *(\S{12,})",
    )
]

# Every token format holds such a run, so the slow rules see only the words around one.
_LONG_RUN = re.compile(r"[A-Za-z0-9_-]{20,}")
_WORD_REACH, _WORD_LIMIT = 300, 4_000
_TOKEN_REST = re.compile(r"[\w+=-]*(?:\.[\w+=-]{10,})?")

_KEY_MARKER = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,20}PRIVATE KEY")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40,}=*")
_SHORT_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{2,39}=*(?=\r?\n|\\[rn])")
_KEY_CHARS = 16_000

_ASSIGNMENT = re.compile(
    r"""(?P<suffix>(?:_[A-Za-z0-9]{1,20}){0,3})\\?["']?\]?"""
    r"""(?P<sign>[ \t]*(?:=>|:=|[:=])[ \t]*|[ \t]+)"""
    r"""(?:\\?(?P<quote>["'])(?P<quoted>[^"'\n\\]{4,4000})\\?(?P=quote)"""
    r"""|(?P<bare>[^\s"'`;\\]{4,1000}))"""
)
_CODE_VALUE = re.compile(r"[^,&()\[\]{}<>]*+(?![(\[])")
_SETTING_LINE = re.compile(r"(?i)[\s-]*[\w.-]*(?:password|passwd|secret) *[:=] *")
_POINTS_ELSEWHERE = re.compile(
    r"(?i)[$<{%=,) -].*|\*+|\w+://.*|[~.]*/(?![a-z0-9+/]{39}$).*"  # A variable, an address, a path.
    r"|.*\.(?:pem|key|crt|pub|txt|json|ya?ml|env|cfg|conf|ini)|id_\w+"  # A file's name.
    r"|[a-z_]+(?:\.[a-z_]+)+|\w+_t|none|null|true|false|string|bytes|password|secret"  # Code.
)


@cached_by_hash
def _credential_spans(text: str) -> tuple[Span, ...]:
    spans = [*_tokens(text), *_assignments(text), *private_keys(text), *_own_keys(text)]
    spans += [match.span(1) for rule in _IN_CONTEXT for match in rule.finditer(text)]
    return tuple(sorted(spans))


def _own_keys(text: str) -> Iterator[Span]:
    for key in api_keys(min_chars=8):
        yield from (found.span() for found in re.finditer(re.escape(key), text))


def private_keys(text: str) -> Iterator[Span]:
    """Line by line, since `cat -n`, grep or a diff may prefix them, and either end may be cut."""
    markers = list(_KEY_MARKER.finditer(text)) if "PRIVATE KEY" in text else []
    for place, marker in enumerate(markers):
        if marker[1] == "BEGIN":
            later = markers[place + 1].start() if place + 1 < len(markers) else len(text)
            start, stop = marker.end(), min(later, marker.end() + _KEY_CHARS)
        else:
            earlier = markers[place - 1].end() if place else 0
            start, stop = max(earlier, marker.start() - _KEY_CHARS), marker.start()
        lines = [line.span() for line in _KEY_LINE.finditer(text, start, stop)]
        yield from lines
        if (
            lines
            and marker[1] == "END"
            and (last := _SHORT_KEY_LINE.search(text, lines[-1][1], stop))
        ):
            yield last.span()


def _tokens(text: str) -> Iterator[Span]:
    searched_to = 0
    for run in _LONG_RUN.finditer(text):
        if run.end() <= searched_to or not re.search(r"[\dA-Z]|xox", run.group()):
            continue
        before = text[max(run.start() - _WORD_REACH, 0) : run.start()]
        start = run.start() - len(re.split(r"\s", before)[-1])
        word = text[start : start + _WORD_LIMIT].split(maxsplit=1)[0]
        # A token that the limit cut in two is searched again, whole, from its own run.
        searched_to = start + len(word) - (_WORD_REACH if len(word) == _WORD_LIMIT else 0)
        yield from ((start + left, start + right) for left, right in _tokens_in_word(word))


@lru_cache(maxsize=16_384)
def _tokens_in_word(word: str) -> list[Span]:
    spans = []
    for rule in _token_rules():
        for match in rule.finditer(word):
            start = match.end() - len(match.group().lstrip('=:"'))
            if start and word[start - 1].isalnum() and word[start - 2 : start] != "\\n":
                continue  # The middle of a longer string, such as base64 data.
            # Some rules stop as soon as they are sure, short of the token's end.
            rest = _TOKEN_REST.match(word, match.end())
            spans.append((start, rest.end() if rest else match.end()))
    return spans


def _assignments(text: str) -> Iterator[Span]:
    # Lowering keeps positions only for ASCII, and is several times faster than IGNORECASE.
    for keyword in _secret_name().finditer(text.encode("ascii", "replace").lower()):
        found = _ASSIGNMENT.match(text, keyword.end())
        if found is None or text[keyword.start() - 1 : keyword.start()] == "/":
            continue
        lead = text[max(keyword.start() - 60, 0) : found.end("sign")].rpartition("\n")[2]
        name = lead.removesuffix(found["sign"]).split()[-1]
        is_variable = name.isupper() and found["sign"] == "="
        start, stop = found.span("quoted" if found["quoted"] else "bare")
        if found["bare"] and not is_variable:
            literal = _CODE_VALUE.match(text, start, stop)
            stop = literal.end() if literal else start
        value = text[start:stop]
        if len(value) < 4 or _POINTS_ELSEWHERE.fullmatch(value):
            continue

        # The less the name and the syntax say, the more the value must look like a secret.
        is_vague = (
            found["suffix"]
            or keyword.group() == b"_key"
            or (keyword.group() == b"_pass" and not is_variable)
            or (found["sign"].isspace() and not name.startswith("--"))
        )
        if is_vague:
            is_secret = looks_random(value)
        elif b"token" in keyword.group() and not is_variable:
            is_secret = looks_random(value, length=8)
        else:
            is_setting = _SETTING_LINE.fullmatch(lead) and text[stop : stop + 1] in "\r\n"
            is_secret = bool(
                found["quoted"] or is_variable or is_setting or re.search(r"\d", value)
            )
        if is_secret:
            yield start, stop


def looks_random(value: str, length: int = 16) -> bool:
    """Names such as `my-app-config-v2` have words where a secret has letters among digits."""
    if len(value) < length or " " in value:
        return False
    return bool(re.search(r"[A-Za-z]\d+[A-Za-z]|[a-z][A-Z]{2,}[a-z]", value))


def is_distinctive(value: str) -> bool:
    """A value such as "postgres" is masked where it is assigned. Elsewhere it is just a word."""
    return len(value) >= 16 or (len(value) >= 7 and not value.isalpha())


@cache
def _secret_name() -> re.Pattern[bytes]:
    from detect_secrets.plugins.keyword import DENYLIST

    names = [name.replace("_?", "[_-]?") for name in (*DENYLIST, *EXTRA_NAMES) if ".*" not in name]
    return re.compile(f"(?:{'|'.join(sorted(names, key=len, reverse=True))})(?:word)?".encode())


@cache
def _token_rules() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    # An address is no credential, and the rest are found by their context, above.
    left_out = ("IPPublic", "PrivateKey", "BasicAuth", "Ibm", "Cloudant", "Softlayer", "Npm")
    plugins: dict[str, type] = get_mapping_from_secret_type_to_class()
    detectors = [
        detector()
        for detector in plugins.values()
        if issubclass(detector, RegexBasedDetector) and not detector.__name__.startswith(left_out)
    ]
    rules = [rule for detector in detectors for rule in detector.denylist]
    return [*rules, *map(re.compile, EXTRA_TOKEN_RULES)]


# A dump of thousands of tokens is masked where it stands. Only this many are sought elsewhere.
_FOLLOWED = 200


@dataclass(frozen=True)
class FirstMasker:
    """Replaces each credential by a number, the same one wherever it shows up again in a run."""

    known: tuple[str, ...] = ()

    def learn(self, *texts: str) -> "FirstMasker":
        found = [text[start:end] for text in texts for start, end in _credential_spans(text)]
        return FirstMasker(tuple(dict.fromkeys((*self.known, *found)))) if found else self

    def mask(self, text: str) -> str:
        """`text` must have been learnt."""
        if not self.known:
            return text
        numbers, reused = _index(self.known)
        spans = [*_credential_spans(text), *(match.span() for match in reused.finditer(text))]
        pieces, position = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= position:
                pieces += [text[position:start], f"[credential {numbers[text[start:end]]}]"]
            position = max(position, end)
        return "".join(pieces) + text[position:]


@lru_cache(maxsize=64)
def _index(known: tuple[str, ...]) -> tuple[dict[str, int], re.Pattern[str]]:
    distinctive = list(filter(is_distinctive, known))[:_FOLLOWED]
    reused = "|".join(map(re.escape, sorted(distinctive, key=len, reverse=True))) or "(?!)"
    return {value: number for number, value in enumerate(known, start=1)}, re.compile(reused)
