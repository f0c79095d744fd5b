"""Reading, apart from storing."""

import copy
import json
import random

import pytest

from midharness.trajectories import documents
from midharness.trajectories.discovery import read_runs
from midharness.trajectories.failures import Unreadable
from tests.support import trajectories as made
from tests.support.agent_logs import slots
from tests.support.trajectories import (
    COMMANDS,
    FORMATS,
    SECRET,
    TASK,
    calls,
    result,
    says,
    user,
    write,
)


def only(path):
    [found] = read_runs([path])
    return found


@pytest.fixture
def read(tmp_path):
    return lambda value: only(write(tmp_path / "run.json", value))


def shown(found):
    return [(step.command, step.observation, step.candidates) for step in found.run.steps]


@pytest.mark.parametrize("sample", FORMATS)
def test_every_format_gives_the_same_run_without_reasoning(read, sample):
    found = read(sample())

    assert found.run.task == TASK
    assert [(c, o.split("\n")[0], sampled) for c, o, sampled in shown(found)] == [
        (command, f"output {turn}", (command,)) for turn, command in enumerate(COMMANDS)
    ]
    assert SECRET not in found.run.model_dump_json()
    if sample is not made.plain:
        replies = [found.transcript.messages[i] for i in found.transcript.turn_starts.values()]
        assert [reply["role"] for reply in replies] == ["assistant"] * 2
        assert all(SECRET in reply["content"] for reply in replies)


@pytest.mark.parametrize("sample", FORMATS)
@pytest.mark.parametrize("name", ["run.json", "run.jsonl", "a run.txt"])
def test_bom_crlf_and_blank_lines_change_nothing(read, tmp_path, sample, name):
    text = json.dumps(sample(), ensure_ascii=False, indent=None if name == "run.jsonl" else 1)
    path = tmp_path / "windows" / name
    path.parent.mkdir()
    path.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")

    assert only(path) == read(sample())


def test_vanillux_oddities(read):
    no_command = calls("x", turn=1)
    no_command["tool_calls"][0]["function"]["arguments"] = "{}"
    odd = [says("no call"), user("Format error"), calls("a", "b"), result("A")]
    found = read([*made.vanillux([]), *odd, no_command, result("none", 1), calls("last", turn=2)])

    assert shown(found) == [("a", "A", ("a",)), ("", "none", (None,)), ("last", None, ("last",))]
    assert found.transcript.turn_starts == {0: 4, 1: 6, 2: 8}
    assert +found.counts == {"turns_without_a_command": 1, "tool_calls_left_out": 1}


def test_leaked_reasoning_leaves_the_command_and_the_shells_echo_of_it(read):
    leaky = calls(f"make\n</think>\n{SECRET}")
    found = read(
        [*made.vanillux([]), leaky, result(f"built\nbash: `</think>'\nbash: {SECRET}: no")]
    )

    assert shown(found) == [("make", "built", ("make",))]
    assert found.counts["reasoning_leaks_removed"] == 1


def test_parallel_calls_find_their_results_by_id(read):
    refused = json.dumps({"returncode": -1, "exception_info": "action was not executed"})
    long = json.dumps({"returncode": 2, "output_head": "top", "output_tail": "end"})
    turn = [calls("a", "b", "c"), result(refused, place=2), result(long, place=1), result("A")]

    assert shown(read([user(TASK), *turn])) == [
        ("a", "A", ("a\nb\nc",)),
        ("b", "top\n[output elided]\nend\n\n(exit_code=2)", ()),
        ("c", None, ()),
    ]


def test_terminus_batches_copies_rejections_and_handoffs(read):
    turns = [
        made.atif_turn(made.keystrokes("old\n"), "copied", is_copied_context=True),
        made.atif_turn(None, "Previous response had parsing errors", message='{"commands": []}'),
        made.atif_turn(made.keystrokes("cd x\n", "ls\n"), "screen"),
        made.atif_turn(made.keystrokes("make\n")),
        {"source": "system", "message": "Summarised."},
        {"source": "user", "message": f"The last agent was {SECRET}"},
    ]
    found = read(made.atif_file("terminus-2", made.TERMINUS_PROMPT, turns))

    assert shown(found) == [
        ("cd x", "", ("cd x\nls",)),
        ("ls", "screen", ()),
        ("make", None, ("make",)),
    ]
    assert +found.counts == {"copied_turns": 1, "turns_without_a_command": 1}
    assert found.transcript.messages[5]["content"].startswith(f'{{"analysis": "{SECRET}", "plan"')


def test_a_trial_follows_its_continuation_files(tmp_path):
    first = made.atif_terminus() | {"continued_trajectory_ref": "trajectory.cont-1.json"}
    folder = made.trial(tmp_path / "count__1", first)
    assert "trajectory.cont-1.json: No such file" in str(only(folder))

    copied = [step | {"is_copied_context": True} for step in first["steps"]]
    raw = made.atif_turn(None, "/app", message=made.terminus_reply("pwd\n"))
    write(folder / "agent/trajectory.cont-1.json", made.atif_terminus() | {"steps": [*copied, raw]})

    assert [step.command for step in only(folder).run.steps] == [*COMMANDS, "pwd"]


def test_a_job_gives_every_trial_and_passes_over_its_other_files(tmp_path):
    write(tmp_path / "config.json", {"job_name": "job"})
    write(tmp_path / "result.json", {"n_total_trials": 3})
    (tmp_path / "events.jsonl").write_text('{"event": "start"}\n')
    (tmp_path / "again").symlink_to(tmp_path)
    made.trial(tmp_path / "a__1", made.vanillux(), reward=0.5)
    made.trial(tmp_path / "b__1", None, reward=None, error="CancelledError")
    write(tmp_path / "lon__1/config.json", {"trial_name": "lon__1", "task": {"path": "t/long"}})

    runs = [found.run for found in read_runs([tmp_path])]

    assert [(r.run_id, r.task_id, r.reward, r.error, len(r.steps)) for r in runs] == [
        ("a__1", "a", 0.5, None, 2),
        ("b__1", "b", None, "CancelledError", 0),
        ("lon__1", "long", None, None, 0),
    ]
    assert only(tmp_path / "a__1/agent/trajectory.json").run == runs[0]


def test_a_reward_that_harbor_calls_invalid_is_unknown(tmp_path):
    folder = made.trial(tmp_path / "a__1", made.vanillux())
    write(folder / "result.json", {"verifier_result": {"rewards": {"r": 1}}, "reward_valid": False})
    assert only(folder).run.reward is None


def test_files_without_ids_are_named_by_content(read):
    one, other = read(made.mini_list()), read(made.mini_list()[:-2])
    assert one.run.task_id == other.run.task_id
    assert one.run.run_id != other.run.run_id
    assert read(made.plain(run_id=None, task_id=7)).run.run_id.startswith("7__")
    assert read(made.mini_native()).run.error == "LimitsExceeded"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(made.vanillux())[:-40], "not valid JSON"),
        ("", "not valid JSON"),
        ('{"name": "x"}', "not a trajectory"),
        (json.dumps([says("hello")]), "no user message"),
        (json.dumps([user(None), calls("ls")]), "no user message"),
        (json.dumps([user(TASK), {"role": "Asistant"}]), "1.role"),
        (json.dumps(made.plain(steps=[{"command": 3}])), "steps.0.command"),
        (json.dumps(made.plain(reward=float("nan"))), "not a finite number"),
        ("[" * 200 + "]" * 200, "more than 100 levels"),
        ("[" * 1_000_000, "more than 100 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "bad.json"
    path.write_text(content)
    assert only(path).place == str(path)
    assert cause in only(path).cause


@pytest.mark.parametrize("name", ["big.json", "big.jsonl"])
def test_a_file_past_the_size_limit_is_refused(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(documents.MAX_BYTES + 1)
    assert "over 100 MB" in only(tmp_path / name).cause


def test_a_bad_line_costs_only_itself(tmp_path):
    good = json.dumps(made.plain(task="a\u2028b\x85c"), ensure_ascii=False)
    path = tmp_path / "runs.jsonl"
    path.write_text(f"{{}}\n{good}\n{good[:50]}", encoding="utf-8")

    run, *problems = read_runs([path])

    assert run.run.task == "a\u2028b\x85c"
    assert [problem.place for problem in problems] == [f"{path}, line 1", f"{path}, line 3"]


@pytest.mark.parametrize("sample", FORMATS)
def test_damage_gives_a_run_or_a_named_failure(tmp_path, sample):
    rng = random.Random(sample.__name__)
    junk = [None, 0, 1e999, True, "", "\udc80", "{", "</think>", [], {}, [None], [{}], {"a": []}]
    folder = made.trial(tmp_path / "a__1", sample())
    path = folder / "agent" / "trajectory.json"
    failures = 0
    for attempt in range(150):
        value = sample()
        holder, key = rng.choice(list(slots(value)))
        holder[key] = copy.deepcopy(rng.choice(junk))
        if attempt % 4 == 0:
            del holder[key]
        content = bytearray(json.dumps(value).encode())
        if attempt % 5 == 0:
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)

        found = only(folder)

        if isinstance(found, Unreadable):
            failures += 1
            assert found.place == str(path) and found.cause
        else:
            assert found.run.model_dump_json().encode()
            assert not found.transcript or found.transcript.model_dump_json().encode()
    assert 0 < failures < 150
