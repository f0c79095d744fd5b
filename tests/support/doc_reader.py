"""A reader who types the docs' commands, with a tiny model and servers on loopback."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import httpx2
from typer.main import get_command
from typer.testing import CliRunner

from midharness.cli.commands import app
from midharness.recipe.loading import BUNDLED, load_recipe
from tests.support.doc_pages import ROOT, examples_on
from tests.support.model_server import STEP, call, completion, is_verification, say
from tests.support.teacher_server import fair_verdict
from tests.support.trajectories import trial, user, vanillux

PROGRAM = Path(sys.executable).parent / "midharness"
PLACEHOLDERS = {"RECIPE": "any.yaml", "PATH": "path/to/runs", "PATH...": "path/to/runs"}
TRAINER = ["-m", "midharness.train"]


def scripted_model(body):
    """A generator whose first sample copies a file as asked, and a verifier of either variant."""
    prompt = "".join(message["content"] or "" for message in body["messages"])
    if body.get("logprobs"):
        scores = json.loads(fair_verdict(prompt))["scores"]
        return completion([say("A")], {label: score - 11.0 for label, score in scores.items()})
    if is_verification(body) or ("temperature" in body and body["temperature"] == 0):
        return completion([say(fair_verdict(prompt))])
    *_, files = [("a", "b"), *re.findall(r"Task: Copy (\S+) (?:to|into .*) (\S+)\.\B", prompt)]
    commands = [f"cp {' '.join(files)}", f"rm {files[0]}", "ls", "pwd"][: body.get("n", 1)]
    if body.get("tools"):
        return completion([call(command) for command in commands])
    form = " {}" if body.get("continue_final_message") else "```bash\n{}\n```"
    return completion([say(form.format(command)) for command in commands])


def subcommand(words):
    """The command that `midharness ...` names, and the words that are left for it."""
    command, rest = get_command(app), words[1:]
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        assert rest[0] in command.commands, f"midharness has no command {rest[0]}"
        command, rest = command.commands[rest[0]], rest[1:]
    return command, rest


def parsed(words):
    command, rest = subcommand(words)
    return command.make_context(command.name, list(rest)).params


def only_names_a_command(example):
    """As in "`midharness export --merge` also writes", which leaves out the recipe."""
    if not example.in_sentence or example.words[0] != "midharness":
        return False
    _, rest = subcommand(example.words)
    return not rest or rest[0].startswith("-")


def own_recipe():
    page = examples_on(ROOT / "docs" / "your-agent.md")
    return next(example.text for example in page if example.kind == "yaml")


def is_runnable(example):
    words = example.words
    return words[0] == "midharness" or (
        words[:2] == ["accelerate", "launch"] and TRAINER[1] in words
    )


class Reader:
    """Works in the current folder. With `finished`, each recipe has already been run once."""

    def __init__(self, model, generator_url, teacher_url, finished=None):
        self.model, self.generator_url, self.teacher_url = model, generator_url, teacher_url
        self.finished = finished

    def follow(self, example):
        if example.kind == "python":
            self._python(example.text)
        elif example.kind == "json":
            Path("shown.jsonl").write_text(example.text, encoding="utf-8")
            self._midharness(["midharness", "import", "mine.yaml", "shown.jsonl"])
        else:
            words = [PLACEHOLDERS.get(word, word) for word in example.words]
            (self._launch if words[0] == "accelerate" else self._midharness)(words)

    def _midharness(self, words):
        _bring_runs()
        rest = subcommand(words)[1]
        given = {} if "--help" in rest else parsed(words)
        head = words[1 : len(words) - len(rest)]
        small = self._prepare(given["recipe"]) if "overrides" in given else []
        if head == ["serve"]:
            _serve([*head, *_as_options(small), *rest])
        else:
            _invoke(app, [*head, *_as_options(small), *rest])

    def _launch(self, words):
        """What the launcher would start, in this process. test_distributed.py launches it."""
        from midharness.train.__main__ import app as trainer

        recipe, *rest = words[words.index(TRAINER[1]) + 1 :]
        _invoke(trainer, [recipe, *_as_options(self._prepare(recipe)), *rest])

    def _python(self, code):
        """Code takes no `--set`, so a shrunk file hides each bundled recipe that it names."""
        names = [path.stem for path in BUNDLED.glob("*.yaml") if f'"{path.stem}"' in code]
        for name in names:
            Path(name).write_text(load_recipe(name, self._prepare(name)).model_dump_json())
        exec(code, {})
        for name in names:
            Path(name).unlink()

    def _prepare(self, name):
        """Returns the overrides that shrink the recipe."""
        write_recipe(name)
        small, stem = self._small(load_recipe(name)), Path(name).stem
        if self.finished and not Path("data", stem).exists():
            if not (folder := self.finished / stem).exists():
                folder.mkdir()
                with chdir(folder):
                    fresh = Reader(self.model, self.generator_url, self.teacher_url)
                    if name == "mine.yaml":
                        fresh._midharness(["midharness", "import", name, PLACEHOLDERS["PATH"]])
                    fresh._midharness(["midharness", "run", name])
            for part in "data", "checkpoints":
                shutil.copytree(folder / part, part, dirs_exist_ok=True)
        return small

    def _small(self, recipe):
        one_step = {"max_steps": 1, "warmup_steps": 0, "learning_rate": 0.01}
        small = {
            "model": self.model,
            "generator": {"base_url": self.generator_url, "n": 3},
            "teacher": {"base_url": self.teacher_url, "budget_usd": 100},
            "prompt": {"templates": "short"},
            "balance": {"analysis_share": 0.3},
            "train": {
                "lora": {"r": 4, "alpha": 8},
                "trainer": {"gradient_accumulation_steps": 1, "per_device_train_batch_size": 2},
                "reasoning": one_step,
                "decision": one_step,
                "score": one_step,
            },
            "verifier": {"check": False},  # The server is a script, not the model.
            "eval": {"tasks": 2, "runs": 1, "states": 1},
        }
        if recipe.collect:
            small["collect"] = {"tasks": 6, "runs": 1, "families": ["copy"], "harbor": None}
        if recipe.eval.unseen_families:
            small["eval"]["unseen_tasks"] = 2
        return list(overrides(small))


def overrides(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from overrides(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, default=str)}"


def write_recipe(name):
    """The two recipes of the reader's own."""
    texts = {
        "mine.yaml": own_recipe(),
        "any.yaml": "{model: m, collect: {}, gold: {rollouts: 2}}",
    }
    if name in texts and not Path(name).exists():
        Path(name).write_text(texts[name], encoding="utf-8")


def _bring_runs():
    if not Path("jobs").exists():
        for folder in PLACEHOLDERS["PATH"], "jobs/base", "jobs/verified":
            for number in range(6):
                run = vanillux(["ls"], task=f"Do task {number}.")
                trial(Path(folder, f"task{number}__1"), run, reward=number % 2)
        shutil.copytree(ROOT / "tests/environments/harbor/tasks", "my-tasks")


def _as_options(overrides):
    return [f"--set={override}" for override in overrides]


def _invoke(program, arguments):
    result = CliRunner().invoke(program, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def _serve(arguments):
    """Takes one step as an agent, then presses Ctrl-C."""
    command = [PROGRAM, *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            said = ""
            while not (address := re.search(r"base URL to (http://127\.0\.0\.1:\d+)/v1", said)):
                line = proxy.stderr.readline()
                assert line, said
                said += line
            step = {**STEP, "messages": [user("Task: Copy a.txt to b.txt.")]}
            url = f"{address[1]}/runs/my-run/v1/chat/completions"
            reply = httpx2.post(url, json=step, timeout=120)
        finally:
            proxy.send_signal(signal.SIGINT)
        said += proxy.stderr.read()
    assert proxy.returncode == 0, said
    assert reply.status_code == 200 and "X-Midharness-Fallback" not in reply.headers, reply.text
    assert reply.json()["choices"][0]["message"]["tool_calls"]
