import base64
import json
import random
import re
import string
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from midharness.core.api_keys import without_keys
from midharness.core.records import State, Step, Verdict
from midharness.judging.prompts import Renderer
from midharness.judging.verdicts import format_answer, parse_verdict
from midharness.masking.masker import Masker
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format

RNG = random.Random(0)


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(RNG.choices(alphabet, k=length))


def masked(text):
    return Masker().learn(text).mask(text)


def wrapped(text, width, ending="\n"):
    lines = text.split("\n")
    return ending.join(x[at : at + width] for x in lines for at in range(0, len(x) or 1, width))


PASSWORD, LONG, HEX = "Xk9" + made_up(13), made_up(1100), "0123456789abcdef"
GITHUB = "ghp_" + made_up(36)
BESIDE_A_NAME = [
    "DB_PASSWORD=@",
    "DB_PASSWORD=a7;@",
    "DB_PASSWORD=%@",
    "DB_PASSWORD=$@",
    "DB_PASSWORD=-@",
    "DB_PASSWORD=a'@",
    "+ PGPASSWORD='a'\\''@' psql",
    'declare -x API_TOKEN="@"',
    "ENV DB_PASSWORD @",
    "password: Tr0ub4dor&@",
    "password: abc(@",
    "DB_PASSWORD=abc[@]",
    "password: |\n  @",
    "app.yml:3:  password: @ # old",
    "    - name: DB_PASSWORD\n      value: @",
    "    12\t- name: API_TOKEN\n    13\t  value: @",
    '{"name": "DB_PASSWORD", "value": "@"}',
    '{"Name": "/db/password",\n "Type": "SecureString",\n "Value": "@"}',
    '"db_password": {\n  "sensitive": true,\n  "type": "string",\n  "value": "@"\n}',
    '<add key="DbPassword" value="@" />',
    '"Env": ["MYSQL_ROOT_PASSWORD=@", "A=b"]',
    '{"password":"a\\"b\\u0026@"}',
    '{"auths": {"r": {"auth": "@"}}}',
    '{"SecretAccessKey": "@", "Expiration": "2030"}',
    "define( 'DB_PASSWORD', '@' );",
    "data:\n  tls.key: @",
    "data:\n  dsn: @\nkind: Secret",
    '{"client-key-data": "@"}',
    "//registry.example.org/:_authToken=@",
    "global.index-url='https://bob:@\x40example.org/simple'",
    "Server=db;Uid=sa;Pwd=@;Encrypt=true",
    "GET /login?user=bob&password=@&next=1",
    "machine x password @ login bob",
    "db:5432:app:bob:@",
    " id | password | name\n----+----------+-----\n  1 | @ | bob",
    "Access key ID,Secret access key\nbob,@",
    "password | @",
    "requirepass @",
    "docker login -u bob -p @ example.org",
    "echo @ | docker login --password-stdin",
    "docker exec db mysql -uroot -p'@'",
    "redis-cli -h db -a @ ping",
    "openssl rsa -passin pass:@",
    "> Cookie: theme=dark; sessionid=@",
    "kubectl create secret generic db --from-literal=password=@",
    "password: ${DB_PASSWORD:-@}",
]
TOKENS = [
    *(f"M{made_up(23)}.{made_up(6)}.7{made_up(26)}", f"123456789:{made_up(35)}"),
    made_up(32, HEX) + "-us12",
    *(GITHUB, "sk-ant-api03-" + made_up(95), "ya29." + made_up(150), "hvs." + made_up(95)),
    *("dop_v1_" + made_up(64, HEX), "dckr_pat_" + made_up(27), "glpat-" + made_up(20)),
    *(f"SG.{made_up(22)}.{made_up(43)}", "sk_live_" + made_up(24), "pypi-AgE" + made_up(90)),
    base64.b64encode(f"token {GITHUB}".encode()).decode(),
]
SECRETS = [
    *((shape.replace("@", PASSWORD, 1), PASSWORD) for shape in BESIDE_A_NAME),
    *((f"got\t{token}", token) for token in TOKENS),
    (f"AWS_SESSION_TOKEN={LONG}", LONG),
    ("     3\tpassword: correcthorsebattery", "correcthorsebattery"),
    ("a.yml:3:password: correcthorsebattery", "correcthorsebattery"),
]
DISGUISES = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "colour": lambda text: re.sub(r"\w{1,9}", "\x1b[01;31m\x1b[K\\g<0>\x1b[m", text),
    "json": lambda text: json.dumps({"stdout": text + "\n"}),
    "nested json": lambda text: json.dumps(json.dumps({"stdout": DISGUISES["colour"](text)})),
    "url": quote,
    "wrapped": lambda text: wrapped(text, 40),
    "wrapped json": lambda text: wrapped(json.dumps({"stdout": text}), 80, "\r\n"),
}
HARMLESS = [
    "find /var/lib/mysql -type f -perm 644; find . -name mysql -print",
    "docker run --name mysql -p3306:3306 mysql:8 && gcc mysql_client.c -pthread",
    "curl -s localhost:80 && docker run -u 1000:1000 img",
    'export MAX_TOKEN=4096 OVERALL_PASS="FAIL" TESTS_PASS=1234',
    "python3 -c 'import os; API_KEY=os.environ[\"API_KEY\"]'",
    'password = input("Password: ").strip() + "x"\nself.password = password',
    "password = b64decode(data)\nsecret = args.secret\npassword = new_password",
    "const apiKey = process.env.API_KEY2;\nlogin(password=password, token=token)",
    'grep "password=" "app.log"; echo "DB_PASSWORD=$DB_PASSWORD"',
    "  + password = (sensitive value)\npassword: <redacted>\npassword: '{{ vault_pw }}'",
    "secretKeyRef:\n  name: db-creds-v2\n  key: password\nsecretName: web-tls-7d9f8b6c5d",
    "  --password PASSWORD  the password\nPasswordAuthentication no",
    "f(\n        token=token,\n        revision=revision,\n)\n1,pass,42\n2,carry,41",
    '{"NextToken": "a1b2c3d4e5f6g7h8i9", "eos_token": "<|im_end|>"}',
    "\x1b[1;32mPASS\x1b[0m: test_login_v2\r\n100%25 \\n done",
]


@pytest.mark.parametrize("disguise", DISGUISES)
def test_no_part_of_a_secret_survives_a_disguise(disguise):
    leaks = []
    for text, secret in SECRETS:
        if "wrapped" in disguise and "-+-" in text:
            continue  # A table's cell cannot be found once its rows are wrapped.
        shown = masked(DISGUISES[disguise](text))
        plain = re.sub(r"(?:\x1b|\\+u001b)\[[\d;]*[mK]|\s", "", shown)
        if any(secret[at : at + 7] in plain for at in range(len(secret) - 6)):
            leaks.append(shown[:200])

    assert leaks == []


@pytest.mark.parametrize("disguise", ["plain", "crlf", "colour", "json"])
def test_harmless_text_comes_out_as_it_went_in(disguise):
    texts = [DISGUISES[disguise](text) for text in HARMLESS]

    assert [masked(text) for text in texts if masked(text) != text] == []


@pytest.mark.parametrize("width", [33, 80, 97, 211])
def test_a_wrapped_secret_keeps_its_number_and_its_neighbours(width):
    text = f"A=1\nSESSION_TOKEN={LONG}\nHOME=/root"
    masker = Masker().learn(wrapped(text, width))

    assert masker.mask(wrapped(text, width)) == "A=1\nSESSION_TOKEN=[credential 1]\nHOME=/root"
    assert masker.mask(f"use {LONG}") == "use [credential 1]"


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_lines_around_a_disguised_secret_stay(disguise):
    around = "".join(f"line {n}\n" for n in range(200))

    shown = masked(f"{around}{DISGUISES[disguise](f'DB_PASSWORD={LONG}')}\n{around}" * 2)

    assert shown.count(around) == 4 and shown.count("[credential 1]") == 2
    assert len(shown) < 4 * len(around) + 500


def test_every_known_value_is_followed_however_it_is_spelled():
    values = [f"{made_up(12)}/7" for _ in range(500)]
    masker = Masker().learn(*(f"password: {value}" for value in values))

    assert masker.mask(f"x {quote(values[-1], safe='')} y") == "x [credential 500] y"


@pytest.mark.parametrize("seed", range(5))
def test_masking_twice_equals_masking_once(seed):
    rng = random.Random(seed)
    pieces = [text[:150] for text, _ in SECRETS] + HARMLESS + ["[credential 1]", "password="] * 9
    for _ in range(100):
        parts = [rng.choice(pieces) + rng.choice(" \n\"'=,") for _ in range(rng.randint(1, 5))]
        text = rng.choice(list(DISGUISES.values()))("".join(parts))
        masker = Masker().learn(text)
        once = masker.mask(text)

        assert masker.mask(once) == masked(once) == Masker().mask(once) == once


def test_a_reasoning_keeps_the_numbers_of_its_prompt_and_takes_no_other():
    said = f"Sets DB_PASSWORD=[credential 1] to {PASSWORD}, and leaks {GITHUB}."
    verdict = Verdict(winner="A", score_a=9, score_b=1, reasoning=said)

    answer = format_answer(verdict, "reasoning", Masker().learn(f"DB_PASSWORD={PASSWORD}"))

    assert parse_verdict(answer).reasoning == (
        "Sets DB_PASSWORD=[credential 1] to [credential 1], and leaks [credential]."
    )
    assert masked(f"[credential 1] {GITHUB}") == "[credential 1] [credential 2]"


def test_a_short_key_is_masked_as_a_word_unless_it_is_a_placeholder(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k3y9")
    monkeypatch.setenv("HF_TOKEN", "EMPTY")

    assert masked("k3y9 ak3y9 EMPTY") == "[credential 1] ak3y9 EMPTY"
    assert without_keys("k3y9 ak3y9 EMPTY") == "[key] ak3y9 EMPTY"


def test_the_first_masking_keeps_its_faults():
    state = State.start("t", "export MAX_TOKEN=4096; DB_PASSWORD=%abc123")
    old, new = (Renderer(load_prompt_format(Prompting()), n).context(state) for n in (1, 2))

    assert "MAX_TOKEN=[credential 1]; DB_PASSWORD=%abc123" in old.blocks[0]
    assert "MAX_TOKEN=4096; DB_PASSWORD=[credential 1]" in new.blocks[0]


@pytest.mark.parametrize("masking", [1, 2])
def test_going_on_from_the_last_state_equals_starting_afresh(masking):
    rng, prompt_format = random.Random(0), load_prompt_format(Prompting(history_chars=600))
    renderer, states = Renderer(prompt_format, masking), [State.start("t", "Do it.")]
    for _ in range(60):
        step = Step(command="ls", observation=rng.choice(SECRETS)[0])
        states.append(rng.choice(states[-2:]).after(step))

        assert renderer.context(states[-1]) == Renderer(prompt_format, masking).context(states[-1])


def mask_repetitive_text(size):
    units = ["password=", "password: a1b2 ", "token", "sk-", "eyJ", "://a:", "mysql ", "\\", "'"]
    units += ["a,password\n", "password|\n-----\n", 'password="', "password=$", "\x1b[", "%25"]
    for unit in [*units, "kind: Secret\ndata: {", "-----BEGIN PRIVATE KEY-----\n", "a_key="]:
        masked(unit * (size // len(unit)))


def test_repetitive_text_is_masked_to_its_end():
    """With any step quadratic, it takes minutes."""
    code = f"import resource, {__name__} as t; resource.setrlimit(resource.RLIMIT_CPU, (30, 30))"
    code += "; t.mask_repetitive_text(50_000)"

    assert not subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2]
    ).returncode
