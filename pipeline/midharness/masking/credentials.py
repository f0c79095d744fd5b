"""Finding credentials in terminal text.

Token formats are Kingfisher's rules. It looks for whole tokens in files, so the rules here add what
a terminal shows: tokens that were cut short, commands, and what tools print.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick
from kingfisher_sdk import Scanner

from midharness.core.api_keys import key_spans
from midharness.masking.first_rules import looks_random, private_keys
from midharness.masking.named_secrets import STEMS, is_stand_in, named_secrets
from midharness.masking.readings import Reading, Span

# These take in more than the secret, or stand-ins too. The rules below cover them.
_LEFT_OUT = re.compile(r"generic|curl-auth|\.private-key|kubernetes-secret|mongodb-connection")

_PREFIXES = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "gr1348941", "hf_", "gsk_", "npm_"),
    *("glpat-", "gldt-", "glft-", "glsoat-", "glrt-", "glcbt-", "glimt-", "glptt-", "glagent-"),
    *("gloas-", "sk-", "sk_live_", "rk_live_", "pypi-age", "sq0csp-", "gocspx-", "ya29.", "sg."),
    *("xoxa-", "xoxb-", "xoxp-", "xoxo-", "xoxs-", "xoxr-"),
)
_VALUE = r"""(?:"([^"\n]{3,200})"|'([^'\n]{3,200})'|(?!-)([^\s"'`;\\]{3,200}))"""
_OPTIONS = r"(?= )[^\n|;&]{0,300}? "
_PIPED = r"(?: -n)? " + _VALUE + r" *\|[^\n|;&]{0,200}?"
# Each rule is tried where one of its lower-case words starts a word of the text.
_RULES: dict[tuple[str, ...], str] = {
    _PREFIXES: r"(?=[\w.-]{0,200}?(?:[A-Za-z]\d+[A-Za-z]|[a-z][A-Z]{2}|\d{8}))"
    r"((?!sg\.)(?=[\w.-]{23})(?:SG\.[\w-]+\.|ya29\.(?:\w\.)?)?[\w-]{15,}+)",
    ("akia", "asia", "abia", "acca", "a3t"): r"([A-Z\d]{20})\b",
    ("aiza",): r"(AIza[\w-]{35,}+)",
    ("akc", "ap6"): r"(?<![+/])(A(?:KC|P6)[A-Za-z\d]{17,}+)(?![+/]|\r?\n[\w+/]{60})",
    ("eyj",): r"(eyJ[\w=-]{10,2000}+\.[\w=-]{10,}+(?:\.[\w=+/-]++)?)",
    ("hooks.slack.com",): r"[\w.]+/services/(T\w+/B\w+/\w+)",
    ("://",): r"://(?:[^\s:/@]{0,200}:(?!\])([^\s/\"']{1,2000})|([\da-f]{32,64}))@",
    ("bearer",): r"\w+ +(?=[\w.+/~-]{0,200}?(?:\d|[a-z][A-Z]{2}))([\w.+/~-]{12,}+=*)",
    ("authorization",): r"""\w+["']?[:=] *["']?(?i:basic|token|apikey) +([\w.+/~=-]{8,}+)""",
    ("cookie",): r"(?i:cookie: [^\n]{0,300}?(?:sess|sid|auth)[\w.-]{0,30}=)([\w.%+/=-]{16,}+)",
    ("sig=", "signature=", "key="): r"(?<=[?&-])\w+=(?=[\w%+/-]{0,99}?\d)([\w%+/=-]{30,}+)",
    ("curl",): rf"curl{_OPTIONS}(?:-[a-zA-Z]*u *|--user[ =])[\"']?[^\s:]{{0,80}}:" + _VALUE,
    ("mysql", "mariadb"): r"(?:(?<![/.-])|(?<=bin/))(?:mysql|mariadb)[a-z-]{0,10}"
    + rf"{_OPTIONS}-p(?![\d.]+:\d|(?:rint[0f]?|erm|ath|rune|thread|ipe|edantic)\b)"
    + _VALUE,
    ("sshpass",): r"\w+ -p *" + _VALUE,
    ("docker login", "podman login", "registry login", "az login", "oc login", "mongo"): (
        rf"(?:\w+ login|(?<!/)mongo(?:sh|dump|restore)?){_OPTIONS}-p +(?![\d.]+:\d)" + _VALUE
    ),
    ("redis-cli",): rf"redis-cli{_OPTIONS}-a +" + _VALUE,
    ("ldap",): rf"ldap[a-z]{{3,8}}{_OPTIONS}-w +" + _VALUE,
    ("sqlcmd", "zip", "unzip"): rf"[a-z]{{3,6}}{_OPTIONS}-P +" + _VALUE,
    ("htpasswd",): r"\w+ -\w{0,5}b\w{0,5} \S{1,200} \S{1,80} " + _VALUE,
    ("pass:",): r"(?<=[ '\"])pass:" + _VALUE,
    ("echo",): r"echo" + _PIPED + r"(?:--password-stdin|--with-token|sudo -S|chpasswd)",
    ("password '", "identified "): r"(?:PASSWORD|(?<=with )password"
    r"|(?i:identified (?:with \w+ )?by)) '([^'\n]{1,200})'",
    ("machine ", "login "): r"(?:machine\s+\S{1,80}\s+(?=password\s+\S{1,200}\s+login\s)"
    r"|login\s+\S{1,80}\s+)password[ \t]+" + _VALUE,
    (":5432:", ":*:"): r":(?:5432|\*):[\w*-]{1,63}:[\w*.@-]{1,63}:(\S{3,200})(?=\r?\n|\Z)",
}
_RULE_OF = {word: re.compile(rule) for words, rule in _RULES.items() for word in words}
_TRIGGERS = [*STEMS, *_RULE_OF]
_FIND_TRIGGERS = BytesAhoCorasick([word.encode() for word in _TRIGGERS])

# Bots' tokens at Discord and Telegram, and Mailchimp's keys. Each is sought by its punctuation,
# which is quick, and starts so many characters earlier.
_BY_PUNCTUATION = {
    re.compile(r"\.(?<=[\w-]{24}\.)[\w-]{6}\.(?=[\w-]{0,26}\d)[\w-]{27,38}(?![\w.-])"): 24,
    re.compile(r":(?<=\d{8}:)[\w-]{35}(?![\w-])"): 8,
    re.compile(r"-us(?<=[\da-z]{32}-us)\d\d?\b"): 32,
}
# Each of them holds a word this long, and little else does. `?` stands for all beyond ASCII.
_LONG_WORD = b"w" * 27
_WORDS_ALIKE = bytes(ord("w" if re.match(r"[\w?-]", chr(byte)) else " ") for byte in range(256))

_KUBERNETES_SECRET = re.compile(r'kind"?: ?"?Secret\b')
_DATA = re.compile(r'data"?: ?(?:\{[^{}]*+|(?:\r?\n +[\w.-]+: [\w+/=]++(?=\r?\n|\Z))++)')
_ENCODED = re.compile(r': ?"?((?:[A-Za-z\d+/]{4})+(?:[A-Za-z\d+/]{2,3}==?)?)(?=["\r\n]|\Z)')


def credential_spans(reading: Reading) -> list[Span]:
    text, stems, places = reading.text, [], defaultdict(list)
    for index, start, _ in _FIND_TRIGGERS.find_matches_as_indexes(
        reading.ascii.lower(), overlapping=True
    ):
        if index < len(STEMS):
            stems.append(start)
        else:
            places[_TRIGGERS[index]].append(start)
    spans = list(named_secrets(text, sorted(stems))) if stems else []
    for word, starts in places.items():
        spans += _by_rule(text, _RULE_OF[word], starts)
    if _LONG_WORD in reading.ascii.translate(_WORDS_ALIKE):
        for rule, earlier in _BY_PUNCTUATION.items():
            spans += ((found.start() - earlier, found.end()) for found in rule.finditer(text))
    return [
        *spans,
        *_tokens(reading),
        *private_keys(text),
        *_kubernetes_data(text),
        *key_spans(text),
    ]


def _by_rule(text: str, rule: re.Pattern[str], starts: list[int]) -> Iterator[Span]:
    done = 0
    for start in starts:
        if start < done or (start and text[start - 1 : start + 1].isalnum()):
            continue
        if (found := rule.match(text, start)) and found.lastindex:
            done, value = found.end(), found[found.lastindex]
            if not is_stand_in(value) or value in ("password", "secret"):
                yield found.span(found.lastindex)


@cache
def _scanner() -> Scanner:
    return Scanner()


def _tokens(reading: Reading) -> Iterator[Span]:
    for finding in _scanner().scan(reading.ascii):
        if not _LEFT_OUT.search(finding.rule_id):
            start, end = finding.location["start_offset"], finding.location["end_offset"]
            # A hidden finding is one part of a credential, which may be only a user's name.
            if finding.visible or looks_random(reading.text[start:end], 32):
                yield start, end


def _kubernetes_data(text: str) -> Iterator[Span]:
    """Every value in a Secret is one, whatever its name."""
    if "Secret" in text and _KUBERNETES_SECRET.search(text):
        for block in _DATA.finditer(text):
            if text[block.start() - 1 : block.start()] != "a":  # Not `metadata`.
                yield from (value.span(1) for value in _ENCODED.finditer(text, *block.span()))
