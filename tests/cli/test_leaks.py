"""Secrets planted in the environment and in trajectories, followed through every command."""

import json
import os
import socketserver
import subprocess
import sys
import threading

import pyarrow.parquet as pq

from midharness.core.api_keys import error_without_keys, holds_a_key
from tests.support import faults
from tests.support.teacher_server import Error, fair_verdict
from tests.support.trajectories import result, trial, vanillux, write

KEY = "sk-planted" + "k3y" * 10
IN_TASK, IN_COMMAND, IN_OUTPUT, IN_CANDIDATE = (
    f"ghp_{letter}3cr3t" + "Zq7" * 10 for letter in "abcd"
)
# No rule could tell the second for a key.
ECHOED = [KEY, "correcthorse/staple"]
IN_RECIPE = "hf_" + "t0ken" * 7
COMMANDS = [
    *("import job more.jsonl", "resample", "pairs", "judge --dry-run", "run"),
    *("judge --swap-audit 3", "eval review", "report"),
]
# They keep terminal text as it was, as docs/files.md says.
RAW = ("runs.jsonl", "transcripts.jsonl", "offline/*.jsonl")

# One process for all commands, which may reach the test's own servers and nothing else.
PROGRAM = """
import sys
from midharness.cli import main

def watch(event, details):
    host = details[0] if event == "socket.getaddrinfo" else None
    host = details[1][0] if event == "socket.connect" and type(details[1]) is tuple else host
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        print("REACHED FOR", host)
        raise OSError("Only loopback may be used.")

sys.addaudithook(watch)
for words in map(str.split, sys.argv[1:]):
    place = 1 + (words[0] == "eval")
    sys.argv = ["midharness", *words[:place], "recipe.yaml", *words[place:]]
    try:
        main()
    except SystemExit as ending:
        assert not ending.code, words
"""


def talkative(asked):
    """A teacher that repeats the key that it was sent, in an error and in its reasoning."""
    if asked.number == 1:
        return Error(429, message=f"Slow down, {asked.api_key}.", headers={"retry-after": "0"})
    if "teacher_is_clearly_right" in asked.text:
        return '{"explanation": "e", "teacher_is_clearly_right": true, "category": "Other"}'
    unlike_the_verifier = fair_verdict(f"{asked.text}!")
    return unlike_the_verifier.replace("The evidence", f"As {asked.api_key} says, it", 1)


def plant(folder):
    echoed = " ".join(ECHOED)
    for number in range(4):
        commands = [f"login {IN_COMMAND}", "env", f"use {echoed}"]
        messages = vanillux(commands, task=f"Push {number} with {IN_TASK}.")
        messages[5] = result(f"{IN_OUTPUT} {echoed}", turn=1)
        trial(folder / "job" / f"task{number}__1", messages)
        step = {"command": "ls", "candidates": ["ls", f"push {IN_CANDIDATE}", f"echo {echoed}"]}
        write(
            folder / "job" / f"{number}.json",
            {"task": f"Task {number}", "task_id": f"task{number}", "steps": [step]},
        )
    broken = (
        {"task": IN_TASK, "steps": [{"command": [IN_COMMAND]}]},
        {"task": "t", "steps": [], KEY: 1},
    )
    (folder / "more.jsonl").write_text(
        "\n".join(map(json.dumps, broken)) + f'\n{{"task": "{IN_TASK}'
    )


def test_no_secret_leaves_the_runs_and_nothing_is_uploaded(tmp_path):
    work, model = tmp_path / "work", faults.small_model(tmp_path / "model")
    with faults.servers() as (teacher, models), Listener() as uploads:
        teacher.script = talkative
        faults.set_up(work, model, teacher, models, variants=["reasoning"])
        recipe = json.loads((work / "recipe.yaml").read_text())
        recipe["teacher"]["api_key_env"], recipe["eval"]["states"] = "TEACHER_KEY", None
        recipe["train"]["trainer"] |= {"max_steps": 1, "hub_token": IN_RECIPE}
        write(work / "recipe.yaml", recipe | {"collect": None})
        plant(work)
        # The libraries' own switches are off, and their addresses lead here.
        silenced = (
            "CI",
            "WANDB_MODE",
            "HF_HUB_DISABLE_TELEMETRY",
            "HF_HUB_OFFLINE",
            "DO_NOT_TRACK",
        )
        environment = {name: text for name, text in os.environ.items() if name not in silenced}
        environment |= {"HF_ENDPOINT": uploads.url, "WANDB_BASE_URL": uploads.url}
        environment |= {"OPENAI_API_KEY": KEY, "TEACHER_KEY": ECHOED[-1], "WANDB_API_KEY": "w" * 40}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, *COMMANDS],
            cwd=work,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    assert done.returncode == 0 and "REACHED FOR" not in done.stdout, done.stdout
    assert not uploads.connections and not list(work.rglob("wandb"))
    texts = {
        "the terminal": done.stdout,
        "the teacher": json.dumps([asked.body for asked in teacher.requests]),
        "the verifier": json.dumps([b for b in models.bodies if "continue_final_message" not in b]),
    }
    for path in (path for top in ("data", "checkpoints") for path in (work / top).rglob("*")):
        name = path.relative_to(work).as_posix()
        if path.suffix == ".parquet":
            texts[name] = str(pq.read_table(path).to_pylist())
        elif path.is_file() and not any(map(path.match, RAW)):
            texts[name] = path.read_text(errors="replace")
    secrets = [*ECHOED, IN_RECIPE, IN_TASK, IN_COMMAND, IN_OUTPUT, IN_CANDIDATE]
    assert [(name, s) for name, text in texts.items() for s in secrets if s in text] == []
    for name in *list(texts)[:3], "data/report.html", "data/corpus/reasoning/train.parquet":
        assert "[credential 1]" in texts[name], name
    assert "teacher_is_clearly_right" in texts["the teacher"] and "[key]" in done.stdout
    assert "model labelled" in done.stdout and "invalid replies" not in done.stdout
    assert "OPENAI_API_KEY" in texts["data/seen-keys.json"]


class Listener(socketserver.TCPServer):
    """Counts connections, and closes them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url, self.connections = f"http://127.0.0.1:{self.server_address[1]}", 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return False

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_a_key_is_scrubbed_however_a_server_quotes_it(monkeypatch):
    monkeypatch.setenv(holds_a_key("MY_KEY"), ' ab/c"d+efgh\n')
    monkeypatch.setenv("OPENAI_API_KEY", "EMPTY")

    quoted = r'ab/c"d+efgh, ab/c\"d+efgh, ab\/c\"d+efgh, sk-ab****gh, EMPTY'

    assert error_without_keys(quoted) == "[key], [key], [key], [key], EMPTY"
