"""Other agents' logs, rows of data sets, and trials with several trajectories."""

import copy
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from midharness.trajectories.discovery import find_trajectories, read_runs
from midharness.trajectories.failures import Unreadable
from midharness_eval.online.scorecard import score_paths
from tests.support import agent_logs as logs
from tests.support import trajectories as made
from tests.support.agent_logs import (
    LOGS,
    ROWS,
    VALUES,
    claude_hears,
    claude_says,
    tool_result,
    tool_use,
    write_lines,
)
from tests.support.trajectories import COMMANDS, SECRET, TASK, says, user, write


def find(path):
    return list(find_trajectories([path]))


def only(path):
    [found] = find(path)
    return found


def commands(found):
    return [step.command for step in found.run.steps]


def follow_ups(found):
    return [said for step in found.run.steps for said in step.follow_ups]


@pytest.fixture
def read_log(tmp_path):
    return lambda lines: only(write_lines(tmp_path / "log.jsonl", lines))


@pytest.mark.parametrize("sample", [*LOGS, *VALUES, *ROWS])
def test_each_gives_the_same_run_and_keeps_its_reasoning_for_the_generator(tmp_path, sample):
    found = only(write(tmp_path / "run.json", sample()))

    assert (found.run.task, commands(found), follow_ups(found)) == (TASK, COMMANDS, [])
    assert [step.observation.split("\n")[0] for step in found.run.steps] == ["output 0", "output 1"]
    assert [step.candidates for step in found.run.steps] == [(command,) for command in COMMANDS]
    assert SECRET not in found.run.model_dump_json()
    replies = [found.transcript.messages[i] for i in found.transcript.turn_starts.values()]
    assert [SECRET in json.dumps(reply) for reply in replies] == [True, True]
    lines = sample() if sample in LOGS else [sample()]
    assert only(write_lines(tmp_path / "run.jsonl", lines)).run.steps == found.run.steps


@pytest.mark.parametrize("sample", LOGS)
def test_a_log_that_is_being_written_keeps_its_id_and_names_its_torn_line(tmp_path, sample):
    path = write_lines(tmp_path / "log.jsonl", sample())
    whole = only(path)
    path.write_bytes(path.read_bytes()[:-9])

    found, problem = find(path)

    assert (found.run.run_id, commands(found)) == (whole.run.run_id, COMMANDS)
    assert problem.place == f"{path}, line {len(sample())}"
    assert list(read_runs([path])) == [found]


@pytest.mark.parametrize("sample", [*LOGS, *VALUES, *ROWS])
def test_damage_gives_runs_or_named_failures(tmp_path, sample):
    rng, path = random.Random(sample.__name__), tmp_path / "run.json"
    junk = [None, 0, 1e999, True, "", "\udc80", "{", "e1", [], {}, [None], [{}], {"a": []}]
    kinds = set()
    for attempt in range(150):
        value = sample()
        holder, key = rng.choice(list(logs.slots(value)))
        holder[key] = copy.deepcopy(rng.choice(junk))
        if attempt % 4 == 0:
            del holder[key]
        for found in find(write(path, value)):
            kinds.add(isinstance(found, Unreadable))
            if isinstance(found, Unreadable):
                assert found.place.startswith(str(path)) and found.cause
            else:
                assert found.run.model_dump_json().encode()
                assert not found.transcript or found.transcript.model_dump_json().encode()
    assert True in kinds


def test_claude_codes_calls_at_once_are_one_turn_though_they_fork_the_log(read_log):
    found = read_log(
        logs.claude_code(
            claude_says("both", tool_use("a", "pwd"), uuid="first"),
            claude_hears([tool_result("a", "A")], parentUuid="first"),
            claude_says("both", tool_use("b", "date"), uuid="second", parentUuid="first"),
            claude_hears([tool_result("b", "B")], parentUuid="second"),
        )
    )

    ending = [(s.command, s.observation, len(s.candidates)) for s in found.run.steps[2:]]
    assert ending == [("pwd", "A", 1), ("date", "B", 0)]
    assert not found.counts["abandoned_turns"]


def test_claude_code_goes_on_past_a_summary_and_its_own_commands(read_log):
    lines = logs.claude_code(
        claude_hears("<command-name>/compact</command-name>"),
        {"type": "system", "subtype": "compact_boundary", "parentUuid": None},
        claude_hears(SECRET, isCompactSummary=True),
        claude_hears("<local-command-stdout>Compacted</local-command-stdout>"),
        claude_says("error", logs.text("API Error"), isApiErrorMessage=True),
        claude_hears("<command-name>/tidy</command-name>\n<command-args>a.txt</command-args>"),
        claude_hears("Tidy the file.", isMeta=True),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Quickly."}},
        claude_says("last", tool_use("c", "pwd")),
    )
    found = read_log([*lines[:4], *lines])

    assert commands(found) == [*COMMANDS, "pwd"]
    assert follow_ups(found) == ["/tidy a.txt\n\nTidy the file.", "Quickly."]
    assert found.counts["compactions"] == 1


def test_a_subagent_is_a_run_of_its_own_and_a_warm_up_is_none(tmp_path):
    lines = logs.claude_code(
        claude_hears("Warmup", isSidechain=True, parentUuid=None),
        claude_says("ready", logs.text("Ready."), isSidechain=True),
        claude_hears("Search.", isSidechain=True, parentUuid=None),
        claude_says("side", tool_use("s", "grep x"), isSidechain=True),
        claude_says("last", tool_use("c", "pwd"), parentUuid="e6"),
    )
    main, side = find(write_lines(tmp_path / "log.jsonl", lines))

    assert commands(main) == [*COMMANDS, "pwd"]
    assert (side.run.task, commands(side)) == ("Search.", ["grep x"])


def test_pi_follows_the_branch_that_it_ended_on(read_log):
    reply, result = logs.pi_turn("again", "pwd", "/app")
    cut_short = {"type": "message", "message": says("I wi") | {"stopReason": "aborted"}}
    found = read_log(logs.pi(reply | {"parentId": "e2"}, result, cut_short))

    assert commands(found) == [COMMANDS[0], "pwd"]
    assert found.counts["abandoned_turns"] == 1


def test_codex_leaves_out_its_summary_and_what_was_rolled_back(read_log):
    found = read_log(
        [
            *logs.codex(),
            *logs.codex_lines([says(SECRET)]),
            {"type": "compacted", "payload": {"message": f"So far: {SECRET}"}},
            *logs.codex_lines([user("Delete it."), *logs.responses_turn("x", "rm a", "")]),
            {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
            *logs.codex_lines([user("Keep it."), *logs.responses_turn("y", "pwd", "/app")]),
        ]
    )

    assert (commands(found), follow_ups(found)) == ([*COMMANDS, "pwd"], ["Keep it."])
    assert +found.counts == {"compactions": 1, "abandoned_turns": 1}


def test_opencode_leaves_out_its_summary_and_what_was_undone(read_log):
    export = logs.opencode()
    summary = {"info": {"role": "assistant", "summary": True}, "parts": [logs.text(SECRET)]}
    export["messages"].insert(2, summary)
    export["info"]["revert"] = {"messageID": "id1"}
    found = read_log([export])

    assert commands(found) == COMMANDS[:1]
    assert +found.counts == {"compactions": 1, "abandoned_turns": 1}


def test_old_openhands_calls_at_once_are_one_turn(read_log):
    events = logs.old_openhands()
    response = {"choices": [{"message": made.calls(*COMMANDS)}]}
    for place, event in enumerate(events[1::2]):
        call = {"tool_call_id": f"call-0-{place}", "model_response": response}
        event["tool_call_metadata"] = call

    steps = read_log(events).run.steps

    assert [(s.observation[:8], len(s.candidates)) for s in steps] == [
        ("output 0", 1),
        ("output 1", 0),
    ]


def test_folders_of_events_are_a_run_each(tmp_path):
    write(tmp_path / "new/base_state.json", {"id": "new"})
    write(tmp_path / "old/event_cache/0-25.json", logs.old_openhands()[:3])
    for number, event in enumerate(logs.openhands()):
        write(tmp_path / f"new/events/event-{number:05}-{event['id']}.json", event)
    for number, event in enumerate(logs.old_openhands(), start=8):
        write(tmp_path / f"old/events/{number}.json", event)
    write(tmp_path / "other/0.json", logs.swe_agent())
    write(tmp_path / "other/count.traj", logs.swe_agent())

    found = find(tmp_path)

    assert [one.run.source for one in found] == ["openhands", "openhands-0", *["swe-agent"] * 2]
    assert all(commands(one) == COMMANDS for one in found)


def test_an_array_holds_runs_of_any_formats(tmp_path):
    path = write(tmp_path / "runs.json", [made.plain(), 7, made.vanillux(), logs.share_gpt()])

    *runs, problem = find(path)

    assert [commands(found) for found in runs] == [COMMANDS] * 3
    assert problem.place == f"{path}, item 2"


def test_parquet_gives_the_runs_that_json_lines_do(tmp_path):
    def row(number):
        messages = [user(f"Task {number}."), *made.exchanges(COMMANDS)]
        messages[1]["tool_calls"][0]["function"]["arguments"] = {"command": "ls"}
        messages[3]["tool_calls"][0]["function"] = {"name": "read", "arguments": {"path": "a"}}
        return {
            "instance_id": f"t{number}",
            "run_id": "job",
            "resolved": number % 2 == 1,
            "messages": messages,
        }

    rows = list(map(row, range(40)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet", row_group_size=25)

    runs = [found.run for found in find(tmp_path)]

    assert runs == [found.run for found in find(write_lines(tmp_path / "rows.jsonl", rows))]
    assert [(r.run_id, r.task_id, r.reward) for r in runs[:2]] == [
        ("t0__job", "t0", 0),
        ("t1__job", "t1", 1),
    ]


def test_a_row_brings_its_tools(read_log):
    tool = {"name": "bash", "description": "Runs it.", "parameters": {"type": "object"}}
    found = read_log([logs.text_row() | {"tools": json.dumps([tool])}])
    assert found.transcript.tools == [{"type": "function", "function": tool}]


def test_what_follows_a_written_finish_is_the_users(read_log):
    finish = says("<function=finish>\n<parameter=message>Two.</parameter>\n</function>")
    messages = logs.function_text()
    assert follow_ups(read_log([[*messages, finish, user("Again."), messages[2]]])) == ["Again."]


def test_a_fenced_command_may_quote_a_call(read_log):
    messages = made.mini_list()
    messages[1]["content"] = "```mswea_bash_command\ngrep '<execute_bash>' a.py\n```"
    assert commands(read_log([messages])) == ["grep '<execute_bash>' a.py", COMMANDS[1]]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("chat.json", [user(TASK), says("<run>ls</run>")], "none of the agent's replies (1)"),
        ("rows.jsonl", {"messages": [user(TASK)]}, "the agent never replied"),
        ("log.jsonl", claude_hears(TASK), "no request that the agent replied to"),
        ("text.jsonl", {"messages": '[{"role"'}, "messages: its text is not valid JSON"),
        ("rows.parquet", {}, "not valid Parquet"),
    ],
)
def test_a_file_without_a_step_is_an_error_that_names_the_cause(tmp_path, name, value, cause):
    assert cause in only(write_lines(tmp_path / name, [value])).cause


def test_a_run_without_a_step_is_still_scored(tmp_path):
    path = write_lines(tmp_path / "rows.jsonl", [{"task_id": "t", "messages": [user(TASK)]}])
    assert [found.run.task_id for found in read_runs([path])] == ["t"]


def test_every_trajectory_of_a_trial_is_found_and_its_reward_counts_once(tmp_path):
    job = tmp_path / "job"
    steps = made.trial(job / "a__1", None)
    order = [{"step_name": name} for name in ("plan", "edit", "build")]
    result = json.loads((steps / "result.json").read_text()) | {"step_results": order}
    write(steps / "result.json", result)
    write(steps / "steps/plan/agent/trajectory.json", made.vanillux(["plan"]))
    write(steps / "steps/edit/agent/trajectory.json", made.vanillux(["edit"]))
    write(steps / "steps/build/agent/trajectory.json", made.vanillux(["edit", "make"]))
    retried = made.trial(job / "b__1", None, reward=0)
    write(retried / "attempts/000/agent/trajectory.json", {"cut": "short"})
    subagent = made.atif_terminus()
    last = made.atif() | {"subagent_trajectories": [subagent]}
    subagent["steps"].pop(1)
    path = write(retried / "attempts/001/agent/trajectory.json", last)

    *found, problem = find(job)

    assert [(f.run.run_id, f.run.task_id, f.run.reward, commands(f)) for f in found] == [
        ("a__1", "a", 1, ["edit", "make"]),
        ("a__1/steps/plan/agent/trajectory", "a", None, ["plan"]),
        ("b__1", "b", 0, COMMANDS),
        ("b__1/attempts/001/agent/trajectory/1", "b", None, COMMANDS[1:]),
    ]
    assert "attempts/000" in problem.place
    assert find(path)[0] == found[2]
    stored = write_lines(tmp_path / "runs.jsonl", [f.run.model_dump() for f in found])
    for scores in score_paths(job).scores, score_paths(stored).scores:
        assert (scores.runs, scores.pass_at_1.mean) == (2, 0.5)


def test_a_trial_that_harbor_did_not_convert_gives_the_agents_own_log(tmp_path):
    folder = made.trial(tmp_path / "a__1", None)
    write_lines(folder / "agent/history.jsonl", [{"text": TASK}])
    write_lines(folder / "agent/sessions/app/s.jsonl", logs.claude_code())

    run = only(folder).run

    assert (run.run_id, run.source, run.reward, len(run.steps)) == ("a__1", "claude-code", 1, 2)
