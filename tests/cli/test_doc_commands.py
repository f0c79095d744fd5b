"""Every command and code block of the README and the docs is run, or has a reason not to be."""

import argparse
import re
import runpy
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from midharness.recipe.loading import load_recipe, load_rounds
from tests.support import doc_reader, faults
from tests.support.doc_exceptions import NOT_RUN, excuses
from tests.support.doc_pages import PAGES, ROOT, examples, examples_on
from tests.support.doc_reader import PLACEHOLDERS, Reader, only_names_a_command, subcommand

# These are followed from an empty folder, so their steps must be complete and in order.
WALKTHROUGHS = {"laptop.md", "recipes.md", "reproducing.md", "your-agent.md"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@contextmanager
def blaming(example):
    try:
        yield
    except (Exception, SystemExit) as error:
        error.add_note(f"In {example.place}: {example.text}")
        raise


def is_followed(example):
    if example.kind != "shell":
        return example.kind in ("python", "json")
    return not excuses(example.text) and not only_names_a_command(example)


def check(example):
    """All that can be told without running it."""
    if example.kind == "shell":
        check_command(example)
    elif example.kind == "yaml":
        has_model = re.search(r"(?m)^model:", example.text)
        Path("shown.yaml").write_text(example.text + ("" if has_model else "model: m\n"))
        load_rounds("shown.yaml")
    elif example.kind == "inline":
        if setting := re.fullmatch(r"--set (?!a\.b=)(\S+=.+)", example.text):
            load_recipe("local", shlex.split(setting[1]))
    else:
        assert example.kind in ("python", "json", "text"), (
            "Mark this block as sh, python, yaml or json, or as text if it is only output."
        )


def check_command(example):
    words = [PLACEHOLDERS.get(word, word) for word in example.words]
    assert excuses(example.text) or doc_reader.is_runnable(example), (
        "No test runs this command. Teach doc_reader.py to run it, or add it to NOT_RUN in "
        "tests/support/doc_exceptions.py with the reason why it cannot."
    )
    if only_names_a_command(example):
        command, rest = subcommand(words)
        flags = {"--help", *(flag for option in command.params for flag in option.opts)}
        assert {word for word in rest if word.startswith("--")} <= flags
    elif words[0] == "midharness" and "--help" not in words:
        if "overrides" in (given := doc_reader.parsed(words)):
            named = [f"eval.settings={list(given['settings'])}"] if given.get("settings") else []
            doc_reader.write_recipe(given["recipe"])
            load_recipe(given["recipe"], [*(given["overrides"] or ()), *named])
    elif words[0] == "accelerate":
        from accelerate.commands.launch import launch_command_parser

        assert (ROOT / launch_command_parser().parse_args(words[2:]).config_file).is_file()
    elif words[0] == "python" and excuses(example.text):
        parse_benchmark_arguments(*words[2:])
    elif words[0] == "make":
        assert re.search(rf"(?m)^{words[1]}:", (ROOT / "Makefile").read_text())
    else:
        assert all((ROOT / path).exists() for path in paths_in(example.text))


def paths_in(text):
    return re.findall(r"(?:\.ci|\btests)/[\w./-]*\w", text)


def parse_benchmark_arguments(module, *arguments):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser):
        assert parser.parse_known_args()[1] == []
        raise Parsed

    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "argv", [module, *arguments]),
        pytest.raises(Parsed),
    ):
        runpy.run_module(module, run_name="__main__")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    model = faults.small_model(tmp_path_factory.mktemp("model"))
    with faults.servers() as (teacher, models):
        models.script, models.keep = doc_reader.scripted_model, False
        yield model, models.url, teacher.url


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tmp_path_factory.mktemp("finished")


@each_page
def test_commands_are_declared_and_their_flags_and_keys_exist(page):
    for example in examples_on(page):
        with blaming(example):
            check(example)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(map(is_followed, examples_on(p)))], ids=lambda page: page.name
)
def test_commands_run_in_the_order_shown(page, lab, finished, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-the-loopback-teacher")
    reader = Reader(*lab, None if page.name in WALKTHROUGHS else finished)

    for example in filter(is_followed, examples_on(page)):
        with blaming(example):
            check(example)
            reader.follow(example)


def test_each_exception_is_needed_and_what_it_names_exists():
    commands = [e.text for page in PAGES for e in examples_on(page) if e.kind == "shell"]

    assert NOT_RUN.keys() == {pattern for command in commands for pattern in excuses(command)}
    for reason in NOT_RUN.values():
        for path in paths_in(reason):
            assert reason.partition("::")[2] in (ROOT / path).read_text(), reason


@pytest.mark.parametrize(
    "text, message",
    [
        ("```sh\nnew-tool --go\n```", "add it to NOT_RUN"),
        ("Run `python -m benchmarks.absent`.", "add it to NOT_RUN"),
        ("```\nmidharness run quickstart\n```", "Mark this block"),
        ("Run `midharness distil`.", "no command distil"),
        ("Run `midharness export --fuse`.", "--fuse"),
        ("```sh\nmidharness judge tmax-9b \\\n  --pilot 5\n```", "--pilot"),
        ("```sh\nmidharness run tmax-8b\n```", "no recipe tmax-8b"),
        ("`midharness eval online local best --set eval.benchmark=null`", "not a setting"),
        ("Add `--set teacher.budget=5`.", "Did you mean"),
        ("```yaml\nrounds: [{collect: {task: 5}}]\n```", "Did you mean"),
        ("`python -m benchmarks.selection --repeat-all 2`", "--repeat-all"),
    ],
)
def test_a_mistake_in_a_page_is_caught(text, message):
    [example] = examples(text, "page.md")

    with pytest.raises(Exception, match=message):
        check(example)
