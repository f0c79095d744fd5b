import pytest

from midharness.trajectories.actions import parse_action, recorded_action
from midharness.trajectories.text_commands import ENTER, TASK_COMPLETE, WAIT
from tests.support.trajectories import calls, says, terminus_reply


def test_only_the_first_call_counts_unless_the_harness_runs_them_all():
    assert parse_action(calls(" ls \n", "pwd"), "tool_call") == "ls"
    assert parse_action(calls(" ls \n", "pwd"), "tool_calls") == "ls\npwd"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("python", '{"command": "ls"}'),
        *[
            ("bash", arguments)
            for arguments in ('{"command": "l', '["ls"]', '{"command": null}', '{"command": " "}')
        ],
        ("bash", '{"token": "ls"}'),
        ("bash", '{"command": "ls", "cmd": "rm x"}'),
        ("bash", None),
    ],
)
def test_a_malformed_call_is_invalid(name, arguments):
    message = {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
    assert parse_action(message, "tool_call") is None


@pytest.mark.parametrize("form", ["tool_call", "tool_calls", "terminus", "fenced", "line"])
def test_an_empty_reply_is_invalid(form):
    assert parse_action(says(None), form) is None
    assert parse_action(says(" "), form) is None


@pytest.mark.parametrize(
    "command",
    ["make", "cat <<E\nx\nE", "cat <<E\nnever ended", "ls # it's", "cat <<E\n</think>\nE"],
)
def test_reasoning_that_runs_on_inside_a_call_makes_it_invalid(command):
    reply = calls(f"{command}\n</think>\n\nThat's it.\nrm -r x")
    assert parse_action(reply, "tool_call") is None
    assert recorded_action(reply, "tool_call") == command


@pytest.mark.parametrize(
    "command",
    [
        "grep '</think>' log",
        "cat <<E\n<think>\nx\n</think>\nE",
        "cat > a <<'E F'\nit's\n</think>\nE F\nrm b",
        "cat <<A <<-B\nA\n</think>\n\tB",
        "echo 'a\n</think>\nb' > c",
        'echo "a\\"\n</think>\n" > c',
    ],
)
def test_a_command_may_quote_the_tag(command):
    assert parse_action(calls(command), "tool_call") == command
    assert parse_action(says(f"```bash\n{command}\n```"), "fenced") == command
    assert parse_action(says(f"Hm.</think>{terminus_reply(command)}"), "terminus") == command


@pytest.mark.parametrize(
    ("content", "action"),
    [
        (terminus_reply("C-c", "ls\n"), "C-c\nls"),
        ("Here {it} is: " + terminus_reply("ls\n") + " Done.", "ls"),
        (terminus_reply("rm x\n") + "</think>" + terminus_reply("ls\n"), None),
        (terminus_reply("ls\n") + "</think>" + terminus_reply("ls\n"), "ls"),
        (terminus_reply("rm -r /tmp/x", " /home\n", "ls\n"), "rm -r /tmp/x /home\nls"),
        (terminus_reply(":wq", "Enter"), ":wq\nEnter"),
        (terminus_reply("rm x\n") + "</think> I give up.", None),
        ("<think>" + terminus_reply("rm x\n"), None),
        (terminus_reply(task_complete=True), TASK_COMPLETE),
        (terminus_reply("ls\n", task_complete=True), f"ls\n{TASK_COMPLETE}"),
        (terminus_reply(), WAIT),
        (terminus_reply("", "\n"), f"{WAIT}\n{ENTER}"),
        (terminus_reply(None), None),
        ('{"commands": [{"keystrokes": "ls"}]}', None),
    ],
)
def test_terminus(content, action):
    assert parse_action(says(content), "terminus") == action


@pytest.mark.parametrize(
    ("content", "action"),
    [
        ("Like ```bash\nman ls\n``` says:\n```mswea_bash_command\nls\n```", "ls"),
        ("```bash\nrm x\n```\n</think>\n```bash\nls\n```", "ls"),
        ("```bash\nls\n```\n```bash\npwd\n```", None),
        ("```bash\nls", None),
        ("```mswea_bash_command\nrm x\n```\n</think>\n```bash\nls\n```", None),
    ],
)
def test_fenced(content, action):
    assert parse_action(says(content), "fenced") == action


def test_a_line_ends_at_its_newline_and_can_be_encoded():
    assert parse_action(says(" cat \udc80 \nmore"), "line") == "cat \ufffd"
    assert parse_action(says("\nls"), "line") is None
