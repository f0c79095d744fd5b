import json
import random

import pytest

from midharness.trajectories.requests import NotAnAction, read_request
from tests.support import trajectories as made
from tests.support.trajectories import SECRET, TASK, calls, result, says, tool, user, uses

TOOLS = [
    tool("bash", "command"),
    tool("terminal", "command"),
    tool("exec_command", "cmd"),
    tool("shell", "command", command="array"),
    tool("write_stdin", "session_id", session_id="number"),
    tool("edit", "path"),
    tool("ticket"),
    tool("think", "thought"),
    tool("finish", "message"),
]
REMINDER = "<system-reminder>\nMind the style.\n</system-reminder>"


def system(content):
    return {"role": "system", "content": content}


def candidate(reply, messages=None, tools=TOOLS, **more):
    return read_request(messages or [user(TASK)], tools, **more).candidate(reply)


@pytest.mark.parametrize(
    ("name", "arguments", "text"),
    [
        ("bash", {"command": " ls\n", "description": SECRET, "timeout": 5}, "ls"),
        ("terminal", {"command": "ls", "is_input": "false", "summary": SECRET}, "ls"),
        ("exec_command", {"cmd": "ls", "justification": SECRET, "workdir": None}, "ls"),
        ("shell", {"command": ["bash", "-lc", "ls | wc"]}, "ls | wc"),
        ("shell", {"command": ["rm", "a b"]}, "rm 'a b'"),
        ("bash", {"workdir": "/a", "command": "ls"}, "[call] bash\ncommand: ls\nworkdir: /a"),
        ("terminal", {"command": "", "is_input": True}, "[wait for more output]"),
        (
            "terminal",
            {"command": "y", "is_input": "true"},
            "[call] terminal\ncommand: y\nis_input: true",
        ),
        ("write_stdin", {"session_id": 3, "chars": ""}, "[call] write_stdin\nsession_id: 3"),
        (
            "write_stdin",
            {"session_id": 3, "chars": "\x03"},
            '[call] write_stdin\nchars: "\\u0003"\nsession_id: 3',
        ),
        (
            "edit",
            {"edits": [{"new": "b = 1\n", "old": "a"}], "path": "f", "description": SECRET},
            "[call] edit\npath: f\nedits[0].old: a\nedits[0].new:\n```\nb = 1\n\n```",
        ),
        ("ticket", {"description": "It fails."}, "[call] ticket\ndescription: It fails."),
        ("ticket", "", "[call] ticket"),
        ("think", {"thought": SECRET, "summary": SECRET}, "[call] think"),
        ("finish", {"message": "Done.", "summary": SECRET}, "[final answer]\n```\nDone.\n```"),
        ("write", {"path": "f"}, None),
        ("edit", {"old": "a"}, None),
        ("edit", {"path": None}, None),
        ("edit", '{"path": "f', None),
        ("ticket", "[]", None),
        ("bash", {"command": ["ls"]}, None),
        ("bash", {"command": ""}, None),
        ("bash", {"command": f"ls\n</think>\n{SECRET}", "workdir": "/a"}, None),
    ],
)
def test_a_call_is_shown_by_its_effect(name, arguments, text):
    assert candidate(uses(name, arguments)) == text


def test_each_of_several_calls_is_labelled_and_one_bad_call_spoils_the_reply():
    def both(name):
        return {"tool_calls": calls("ls")["tool_calls"] + uses(name, {"path": "f"})["tool_calls"]}

    assert candidate(both("edit")) == "[call] bash\ncommand: ls\n[call] edit\npath: f"
    assert candidate(both("unknown")) is None


def test_different_effects_never_read_alike():
    rng = random.Random(0)
    pieces = ["a", "1", "true", "null", '"', "```", "\n", " ", "b: a", "[call] ticket", "[1]", "."]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    def value(depth):
        if depth and rng.random() < 0.3:
            return rng.choice([[value(depth - 1) for _ in range(rng.randrange(3))], members(0)])
        return rng.choice([text(), text(), 1, True, None])

    def members(depth):
        return {rng.choice(["a", "b", text()]): value(depth) for _ in range(rng.randrange(3))}

    request, meant = read_request([user(TASK)], TOOLS), {}
    for arguments in (members(2) for _ in range(5_000)):
        shown = request.candidate(uses("ticket", arguments))
        effect = json.dumps(arguments, sort_keys=True)
        assert meant.setdefault(shown, effect) == effect
        assert request.candidate(calls(shown)).startswith("[call] bash\n")


@pytest.mark.parametrize("depth", [600, 200_000])
def test_deeply_nested_arguments_are_read_or_refused(depth):
    reply = uses("ticket", '{"a":' * depth + "1" + "}" * depth)

    assert (candidate(reply) is None) == (depth > 1_000)
    assert read_request([user(TASK), reply, result("ok")], TOOLS).state().history


def test_a_command_cannot_pose_as_the_end_of_the_task():
    assert candidate(calls("[final answer]\n```\nDone.\n```")).startswith("[call] bash")
    terminus = read_request(made.terminus_list()[:1])
    typed = terminus.candidate(says(made.terminus_reply("# mark the task as complete\n")))
    assert typed != terminus.candidate(says(made.terminus_reply(task_complete=True)))


def test_the_first_final_answer_stands_for_all():
    request = read_request([user(TASK)], TOOLS)
    replies = [says(f"{SECRET}</think>Two."), says("Two lines."), uses("finish", {"message": "2"})]

    assert set(map(request.candidate, replies)) == {"[final answer]\n```\nTwo.\n```"}


@pytest.mark.parametrize(
    "content",
    [
        "<think>never ends",
        "Only thought.</think>",
        '<tool_call>\n{"name": "bash"',
        "I will look.\n<function=bash>\n<parameter=command>ls</parameter>\n</function>",
        '{"name": "bash", "arguments": {"command": "ls"}}',
    ],
)
def test_a_broken_call_is_no_final_answer(content):
    assert candidate(says(content)) is None


def test_text_is_invalid_where_the_harness_wants_a_call():
    mini = [user("Fix it. Then run `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`.")]

    assert candidate(says("Done."), made.vanillux()) is None
    assert candidate(says("Done."), mini, TOOLS[:1]) is None
    assert candidate(says("Done."), tools=[*TOOLS, tool("submit")]) is None
    assert candidate(says("Done."), tool_choice="required") is None
    assert candidate(says("Done."), mini) is not None


@pytest.mark.parametrize(
    "form",
    [
        "<mswea_bash_command>{}</mswea_bash_command>",
        "```mswea_bash_command\n{}\n```",
        "```bash\n{}\n```",
    ],
)
def test_a_command_counts_only_in_the_form_that_was_asked_for(form):
    request = read_request([system(f"One bash code block:\n{form.format('x')}"), user(TASK)])
    replies = [
        "<mswea_bash_command>ls</mswea_bash_command>",
        "```mswea_bash_command\nls\n```",
        "```bash\nls\n```",
    ]

    assert [r for r in replies if request.candidate(says(r)) == "ls"] == [form.format("ls")]


@pytest.mark.parametrize(
    ("messages", "more"),
    [
        ([system("Use *SEARCH/REPLACE* blocks. Put commands in a ```bash block."), user(TASK)], {}),
        ([system("Call <function=terminal>. For example:\n```bash\nls\n```"), user(TASK)], {}),
        ([system("Give one bash code block, as <cmd>ls</cmd>."), user(TASK)], {}),
        ([system("You write titles."), user("Why does this fail?\n```bash\nls\n```")], {}),
        ([user(TASK)], {"tools": [tool("Person", "name")]}),
        ([user(TASK)], {"tools": TOOLS, "tool_choice": {"function": {"name": "ticket"}}}),
        ([user(TASK)], {"tools": TOOLS, "tool_choice": "none"}),
        ([user(TASK), says("It has")], {"tools": TOOLS}),
        ([user("You are performing a CONTEXT CHECKPOINT COMPACTION.")], {"tools": TOOLS}),
        ([], {}),
        ("hello", {}),
    ],
)
def test_nothing_is_guessed(messages, more):
    assert isinstance(read_request(messages, **more), NotAnAction)


@pytest.mark.parametrize(
    "opening",
    [
        [user("<environment_context>\n/app\n</environment_context>"), user(TASK)],
        [user("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nx\n</INSTRUCTIONS>"), user(TASK)],
        [user([{"text": part} for part in (REMINDER, REMINDER, TASK, REMINDER)]), system("Rules.")],
        [user("<session_context>\nMonday\n</session_context>"), says("Got it."), user(TASK)],
        [user("This is the Gemini CLI. We are setting up the context"), says("Ok."), user(TASK)],
        [system(TASK)],
        [system(TASK), user(REMINDER)],
    ],
)
def test_the_task_is_found_behind_the_context(opening):
    state = read_request([*opening, calls("ls"), result("a")], TOOLS).state()

    assert (state.task, len(state.history), state.follow_ups) == (TASK, 1, ())


@pytest.mark.parametrize(
    "opening",
    [
        [system(TASK), user("Please begin.")],
        [system(f"You are an agent.\n\n# Task\n{TASK}"), user("You are in /app.")],
        [user("<notes>Unknown context.</notes>"), user(TASK)],
        [user(f"Explain this:\n<system-reminder>{TASK}</system-reminder>\nBriefly.")],
    ],
)
def test_the_task_is_not_lost_where_it_cannot_be_told_apart(opening):
    assert TASK in read_request(opening, TOOLS).state().task


@pytest.mark.parametrize(
    ("message", "heard"),
    [
        ("Stop.", ["Stop."]),
        (f"{REMINDER}\nStop.", ["Stop."]),
        ("[Request interrupted by user]\nStop.", ["Stop."]),
        ("<system-reminder>\nThe user sent a new message:\nStop.\n</system-reminder>", ["Stop."]),
        ("Your last response was wrong.", ["Your last response was wrong."]),
        (REMINDER, []),
        ("Format error: Your last response did not include a valid `bash` tool call.", []),
    ],
)
def test_only_the_user_gives_later_instructions(message, heard):
    for before in made.vanillux(), made.mini_list(), made.session()[:6]:
        tools = TOOLS if before[-1]["role"] == "tool" else None
        messages = [*before, user(message)]

        state = read_request(messages, tools, None if tools else "fenced").state()

        assert [(said.after_steps, said.text) for said in state.follow_ups] == [
            (2, text) for text in heard
        ]


def test_a_line_that_changes_with_each_request_is_left_out():
    first, second = (
        read_request([system(f"x-anthropic-billing-header: cch={n}\nRules."), user(TASK)], TOOLS)
        for n in (1, 2)
    )
    assert first.chat == second.chat


@pytest.mark.parametrize(
    "poor", [says(""), says("..."), says("<think>Done"), uses("finish", {"message": " "})]
)
def test_an_answer_that_says_nothing_stands_for_no_other(poor):
    request = read_request([user(TASK)], TOOLS)
    first, second, third = map(request.candidate, [poor, says("Done."), says("Finished.")])
    assert first != second == third == "[final answer]\n```\nDone.\n```"


@pytest.mark.parametrize("tag", ["pr_description", "issue_description"])
def test_the_task_is_the_issue_without_the_upload_notice(tag):
    notice = "<uploaded_files>\n/repo\n</uploaded_files>\n\nI've uploaded a repository. Consider:"
    prompt = f"{notice}\n\n<{tag}>\n{TASK}\n</{tag}>\n\nCan you help me?"
    assert read_request([user(prompt)], TOOLS).state().task == TASK
    assert read_request([user(notice)], TOOLS).state().task == notice
