"""The ledger under kills and rivals, its format, and what must never reach it."""

import json
import random
import signal
import threading

import pytest

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import Run, Step
from midharness.judging.prompts import Prompt
from midharness.judging.verdicts import VERDICT_SCHEMA, parse_verdict
from midharness.recipe.teacher_settings import Teacher
from midharness.stages.judge import judge
from midharness.teacher.ledger import read_ledger
from midharness.teacher.requests import Requests
from tests.support.teacher_server import Error, verdict
from tests.support.teacher_setup import (
    changed,
    judgments,
    kill_judge,
    ledger_lines,
    made_up_runs,
    paired,
    recipe_for,
    start_judge,
)

# A ledger of the first format. Every release must read it.
FIRST_FORMAT = r"""
{"version":1,"at":"2027-01-02T00:00:00Z","event":"reserved","call_id":"c","key":"k","about":"a pair","purpose":"pairwise","model":"gpt-5.6-sol","effort":"medium","tier":"batch","max_output_tokens":4096,"input_bytes":9,"tariff":{"input":5,"cache_read":0.5,"cache_write":6.25,"output":30,"tiered":true},"usd":0.5,"shard":"s"}
{"version":1,"at":"2027-01-02T00:00:01Z","event":"submitted","shard":"s","file_id":"f","batch_id":"b"}
{"version":1,"at":"2027-01-02T00:00:02Z","event":"settled","call_id":"c","status":200,"body":"{\"choices\":[{\"message\":{\"content\":\"yes\"}}]}","usage":{"input":3,"cache_read":0,"cache_write":0,"output":1},"tier":"batch","usd":0.25,"assumed":false}
"""  # noqa: E501


@pytest.fixture
def recipe(tmp_path, server):
    """Sixty pairs, four at a time."""
    return paired(recipe_for(tmp_path, server.url, concurrency=4), made_up_runs(tasks=4, steps=3))


def test_the_first_format_is_still_read_and_a_newer_one_is_refused(tmp_path):
    path = tmp_path / "ledger.jsonl"
    path.write_text(FIRST_FORMAT)
    ledger = read_ledger(path, str.upper)
    assert (ledger.sources[None].outcomes, ledger.spent_usd, ledger.open) == (
        {"k": "YES"},
        0.25,
        {},
    )

    path.write_text(FIRST_FORMAT.replace('"version":1', '"version":2'))
    with pytest.raises(DataError, match="newer midharness"):
        read_ledger(path, str.upper)


def test_keys_never_change_between_releases():
    requests = Requests(Teacher(), "pairwise", VERDICT_SCHEMA)

    assert (
        requests.key(Prompt("Judge.", ("Task. ", "Step. "), "A or B?"))
        == "39f950fcfa3ce46c1281b32f"
    )


def test_a_reply_is_saved_even_if_parsing_it_crashes(recipe, server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("midharness.stages.judge.parse_answer", lambda _: 1 / 0)
        judge(recipe, limit=1)

    assert judge(recipe).counts["pairs_judged"] == server.calls == 60


def test_odd_line_breaks_are_text_and_a_torn_line_redoes_one_pair(tmp_path, server):
    server.script = lambda _: verdict("A", 7, 3).replace("evidence", "one\u0085two\u2028three")
    recipe = paired(recipe_for(tmp_path, server.url), made_up_runs(candidates=3))
    judge(recipe)
    assert "\u0085two\u2028" in recipe.data.ledger.read_text(encoding="utf-8")
    assert len(read_ledger(recipe.data.ledger, parse_verdict).sources[server.url].outcomes) == 3

    recipe.data.ledger.write_bytes(recipe.data.ledger.read_bytes()[:-40])
    recipe.data.judgments.unlink()
    counts = judge(recipe).counts

    assert (server.calls, len(judgments(recipe))) == (4, 3)
    assert counts["spent_usd"] > server.bill


def test_a_damaged_ledger_stops_the_run_before_anything_is_bought(recipe, server):
    judge(recipe, limit=2)
    recipe.data.ledger.write_bytes(b"damage\n" + recipe.data.ledger.read_bytes())

    with pytest.raises(DataError, match=r"ledger\.jsonl, line 1"):
        judge(recipe)

    assert server.calls == 2


def test_kills_lose_only_the_calls_in_flight(recipe, server, tmp_path):
    server.latency, rng = 0.03, random.Random(0)
    for _ in range(3):
        assert kill_judge(
            recipe, server, after_calls=rng.randint(1, 12), after_seconds=rng.uniform(0, 0.03)
        )
    counts = judge(recipe).counts
    assert server.calls <= 60 + 3 * 4
    assert counts["spent_usd"] >= server.bill and counts["assumed_usd"] > 0

    unbroken = paired(recipe_for(tmp_path / "unbroken", server.url), made_up_runs(tasks=4, steps=3))
    judge(unbroken)
    assert recipe.data.judgments.read_bytes() == unbroken.data.judgments.read_bytes()


def test_ctrl_c_keeps_the_replies_in_flight(recipe, server):
    server.latency = 0.3
    process = start_judge(recipe, server, until_calls=4)

    process.send_signal(signal.SIGINT)

    assert process.wait() != 0
    assert len(judgments(recipe)) == server.calls < 60


def test_a_second_judge_on_the_folder_pays_nothing(recipe, server):
    release = threading.Event()
    server.script = lambda _: None if release.wait(30) else Error(500)
    first = start_judge(recipe, server, until_calls=1)

    try:
        with pytest.raises(DataError, match="Another midharness process"):
            judge(recipe)
    finally:
        release.set()

    assert first.wait() == 0 and server.calls == 60


@pytest.mark.parametrize("api", ["responses", "chat", "batch"])
def test_credentials_reach_no_request_and_no_file(tmp_path, server, monkeypatch, caplog, api):
    key, planted = "teacher-key-" + "Zq7" * 8, "ghp_" + "a1B2c3" * 6
    monkeypatch.setenv("TEACHER_KEY", key)
    steps = [
        Step(command="env", observation=f"GITHUB_TOKEN={planted}"),
        Step(command="ls", candidates=["ls", "pwd", f"curl -u me:{planted} localhost"]),
    ]
    recipe = recipe_for(tmp_path, server.url, api=api, concurrency=1)
    paired(recipe, [Run(run_id="r", task_id="t", task="Push it.", steps=steps)])
    replies = [
        verdict("A", 7, 3).replace("evidence", key),
        Error(500, message=f"Upstream refused {key}"),
        Error(401, message=f"Incorrect key {key}, or {key[:14]}********{key[-4:]}."),
    ]
    server.script = lambda received: replies[received.number - 1]

    with pytest.raises(ModelError, match="Incorrect key") as halt:
        judge(recipe)

    files = [path for path in tmp_path.rglob("*.json*") if path != recipe.data.runs]
    seen = [str(halt.value), caplog.text, *(json.dumps(r.body) for r in server.requests)]
    everything = "".join([*seen, *(path.read_text() for path in files)])
    assert key[:14] not in everything and planted not in everything
    assert server.requests[0].api_key == key and len(ledger_lines(recipe, "settled")) == 3


def test_a_mangled_key_is_refused_without_being_shown(recipe, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", "first-half\nsecond-half")

    with pytest.raises(RecipeError, match="TEACHER_KEY") as refusal:
        judge(changed(recipe, retry_seconds=0))

    assert "half" not in str(refusal.value) + recipe.data.ledger.read_text()
