import json

import pytest

from midharness.trajectories.dialects import messages, responses


def call(call_id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


REPLY = {
    "role": "assistant",
    "content": "Looking.",
    "reasoning_content": "Hmm.",
    "tool_calls": [call("a", "bash", command="ls"), call("b", "patch", input="+x")],
}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Fix it.\n[image]"},
    REPLY,
    {"role": "tool", "tool_call_id": "a", "content": "x.py"},
    {"role": "tool", "tool_call_id": "b", "content": "done"},
    {"role": "user", "content": "Go on."},
    {"role": "system", "content": "Hurry."},
]


def test_responses_items_become_chat_messages():
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "web_search_call", "id": "w"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        {"type": "function_call", "call_id": "a", "name": "bash", "arguments": '{"command": "ls"}'},
        {"type": "custom_tool_call", "id": "item", "call_id": "b", "name": "patch", "input": "+x"},
    ]
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Fix it."}, {"type": "image"}]},
        *output,
        {"type": "function_call_output", "call_id": "a", "output": "x.py"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [{"text": "done"}]},
        *CHAT[-2:],
    ]
    assert responses.chat_messages({"instructions": "Be brief.", "input": items}) == CHAT
    assert responses.chat_reply(output) == REPLY
    assert responses.chat_messages({"input": "Go on."}) == [CHAT[-2]]


def test_anthropic_blocks_become_chat_messages():
    content = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "ls"}},
        {"type": "tool_use", "id": "b", "name": "patch", "input": {"input": "+x"}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": "x.py"},
        {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "done"}]},
        {"type": "text", "text": "Go on."},
    ]
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Fix it."}, {"type": "image"}]},
        {"role": "assistant", "content": content},
        {"role": "user", "content": results},
        CHAT[-1],
    ]
    system = [{"type": "text", "text": "Be brief."}]
    assert messages.chat_messages({"system": system, "messages": history}) == CHAT
    assert messages.chat_reply(content) == REPLY


def test_each_call_is_named_as_its_tool_is():
    tools = [
        {"type": "local_shell"},
        {"type": "web_search"},
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "goals", "tools": [{"type": "function", "name": "get"}]},
    ]
    output = [
        {"type": "local_shell_call", "call_id": "a", "action": {"command": ["ls"], "env": {}}},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
        {"type": "function_call", "namespace": "goals", "name": "get", "arguments": "{}"},
    ]
    called = responses.chat_reply(output)["tool_calls"]
    assert called[0] == call("a", "shell", command=["ls"])
    for named in called, responses.chat_tools(tools):
        assert [item["function"]["name"] for item in named] == ["shell", "patch", "goals__get"]


def test_tools_that_anthropic_runs_are_left_out():
    schema = {"type": "object", "required": ["path"]}
    read, bash = messages.chat_tools(
        [
            {"name": "Read", "description": "Reads.", "input_schema": schema},
            {"type": "bash_20250124", "name": "bash"},
            {"type": "web_search_20250305", "name": "web_search"},
        ]
    )
    assert read["function"] == {"name": "Read", "description": "Reads.", "parameters": schema}
    assert bash["function"]["name"] == "bash"


@pytest.mark.parametrize("history", [7, ["text"], [{"role": "user", "content": 7}]])
@pytest.mark.parametrize("dialect", [messages, responses])
def test_a_malformed_history_is_refused(dialect, history):
    with pytest.raises(ValueError, match="list of objects"):
        dialect.chat_messages({"input": history, "messages": history})
