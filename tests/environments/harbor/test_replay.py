"""The parts of branching on Harbor that need no Harbor."""

import json
from functools import reduce

import pytest

from midharness.core.ids import seeded
from midharness.core.records import State, Step
from midharness.environments.harbor.divergence import divergence
from midharness.environments.harbor.replay import Reached, Replayer, Rollout
from midharness.environments.harbor.replies import SUBMIT, reply_running
from midharness.environments.harbor.rollouts import RolloutTally
from midharness.environments.harbor.tasks import HarborTask
from midharness.recipe.gold_settings import Gold
from midharness.serve.wire import Rejected
from midharness.store.journal import Journal
from midharness.trajectories.actions import parse_action
from midharness.trajectories.requests import read_request
from midharness.trajectories.text_commands import ENTER, TASK_COMPLETE, WAIT
from midharness.trajectories.tool_calls import BASH_TOOL


def after(*outputs):
    steps = [Step(command="look", observation=output) for output in outputs]
    return reduce(State.after, steps, State.start("task", "Do it."))


@pytest.mark.parametrize(
    ("stored", "replayed"),
    [
        ("root@3f2a9c1b7d4e:/app# ls", "root@sandbox-7:/app# ls"),
        ("Linux 3f2a9c1b7d4e 6.1", "Linux 0b1c2d3e4f5a 6.1"),
        ("-rw-r--r-- 1 root 6 Jan  2 09:05 a", "-rw-r--r-- 1 root 6 Feb 13 21:47 a"),
        ("Sat Jan  2 12:18:36 UTC 2027", "Mon Jan 11 01:02:03 UTC 2027"),
        ("2027-01-02T12:18:36.120Z up", "2027-02-13T01:00:00.993Z up"),
        ("Date: Sat, 02 Jan 2027 12:18:36 GMT", "Date: Mon, 11 Jan 2027 01:02:03 GMT"),
        ("3 passed in 0.12s", "3 passed in 11.50s"),
        ("real 0m0.003s\r\n\n", "real\t1m2.100s"),
    ],
)
def test_host_names_and_times_may_differ(stored, replayed):
    assert divergence(after(stored), after(replayed)) is None


@pytest.mark.parametrize(
    ("stored", "replayed"),
    [
        ("3 passed in 0.12s", "2 passed in 0.12s"),
        ("(exit_code=0)", "(exit_code=1)"),
        ("-rw-r--r-- 1 root 6 Jan  2 09:05 a", "-rw-r--r-- 1 root 7 Jan  2 09:05 a"),
        ("root@host:/app#", "root@host:/tmp#"),
        ("/tmp/tmp.Ab3dE9", "/tmp/tmp.Zx81Qq"),
        ("[1] 4021", "[1] 4377"),
        ("100000000000", "100000000001"),
        ("a" * 32, "b" * 32),
        ("127.0.0.1:80", "127.0.0.1:81"),
        ("done", "done, and more"),
    ],
)
def test_any_other_difference_diverges_unless_the_recipe_ignores_it(stored, replayed):
    assert divergence(after("", stored), after("", replayed)).startswith("output 2 was")
    assert divergence(after(stored), after(replayed), ignore=[".+"]) is None


def test_a_replay_must_have_all_steps_only_at_its_end():
    assert divergence(after("a", "b"), after("a"), is_whole=False) is None
    assert divergence(after("a", "b"), after("a")) == "1 commands ran, not 2"


def test_a_made_up_reply_is_read_as_its_command():
    parts = ["ls -l", "cat <<E\n  a\n\nb\nE", "C-c", WAIT, ENTER, 'echo "é"']
    for seed in range(50):
        rng = seeded(seed)
        command = "\n".join(rng.choices(parts, k=rng.randint(1, 4)) + [TASK_COMPLETE] * (seed % 2))
        for action_format in "terminus", "tool_call":
            assert parse_action(reply_running(command, action_format), action_format) == command
    typed = json.loads(reply_running("C-c\nls", "terminus")["content"])["commands"]
    assert [keys["keystrokes"] for keys in typed] == ["C-c", "ls\n"]


LOOK = reply_running("look", "tool_call")


def request(*outputs):
    messages = [{"role": "user", "content": "Do it."}]
    for output in outputs:
        messages += [LOOK, {"role": "tool", "content": output}]
    return {"messages": messages, "tools": [BASH_TOOL]}


def rollout(task, command):
    state = read_request(**request("seen")).state()
    return Rollout(
        HarborTask(task_id=task, config={"path": task}, metadata={}), state, [LOOK], command
    )


def start(job, name, task):
    (job / name).mkdir(parents=True)
    (job / name / "config.json").write_text(json.dumps({"task": {"path": task, "ref": None}}))


def test_a_trial_replays_its_own_tasks_history_and_a_repeated_request_changes_nothing(tmp_path):
    for name in "one", "two", "spare":
        start(tmp_path, name, "twin" if name == "one" else "task")
    rollouts = [rollout("task", "a"), rollout("task", "b"), rollout("twin", "c")]
    with Journal(tmp_path / "trials.jsonl", Reached) as journal:
        replayer = Replayer(tmp_path, rollouts, journal, ())

        def command(name, *outputs):
            reply = replayer.reply(name, request(*outputs))
            return reply and parse_action(reply, "tool_call")

        assert [command("one"), command("one")] == ["look", "look"]
        assert [command("one", "seen"), command("one", "seen")] == ["c", "c"]
        # Even a history that a summary has shortened now goes to the generator.
        assert [command("one", "seen", "more"), command("one")] == [None, None]
        assert [command("two"), command("two", "other"), command("spare")] == [
            "look",
            SUBMIT,
            SUBMIT,
        ]
        with pytest.raises(Rejected):
            command("unknown")

    assert list(dict.fromkeys((entry.trial, entry.milestone) for entry in journal)) == [
        ("one", "branched"),
        ("one", "continued"),
        ("two", "diverged"),
    ]


def test_only_a_graded_trial_that_ran_its_candidate_is_a_rollout(tmp_path):
    wanted = rollout("task", "a")
    endings = {
        "passed": (1, None),
        "partly": (0.5, None),
        "slow": (0, "AgentTimeoutError"),
        "graded-after-an-error": (0, "RuntimeError"),
        "ungraded": (None, None),
        "outage": (0, "APIConnectionError"),
        "slow-in-an-outage": (0, "AgentTimeoutError"),
        "early": (0, None),
    }
    entries = []
    for name, (reward, error) in endings.items():
        folder = tmp_path / "job-001" / name
        folder.mkdir(parents=True)
        result = {
            "id": name,
            "task_name": "task",
            "trial_name": name,
            "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
            "exception_info": error and {"exception_type": error},
        }
        (folder / "result.json").write_text(json.dumps(result))
        if "outage" not in name:
            (folder / "crash-confirmed").touch()
        if name != "early":
            place = {"state_id": wanted.state.state_id, "command": "a", "ignore": ()}
            entries.append(Reached(trial=name, milestone="continued", **place))

    tally = RolloutTally.read(tmp_path, entries, ())

    branch = tally.branch(wanted, 8)
    assert (branch.passed, branch.rollouts, branch.settled) == (1, 4, False)
    assert len(tally.missing([wanted], 8)) == 4
    assert tally.counts == {
        "trials": 8,
        "trials_out_of_time": 1,
        "trials_crashed": 1,
        "trials_interrupted": 2,
        "trials_ended_before_the_candidate": 1,
    }


def test_a_bad_pattern_is_refused():
    with pytest.raises(ValueError, match="not a regular expression"):
        Gold(ignore=["("])
