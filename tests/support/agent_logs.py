"""What other agents and data sets hold of the run in `trajectories`, written by hand."""

import json

from tests.support import trajectories as made
from tests.support.trajectories import COMMANDS, SECRET, TASK, says, user

TURNS = [(f"id{n}", command, f"output {n}") for n, command in enumerate(COMMANDS)]


def write_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values), encoding="utf-8")
    return path


def text(words, kind="text"):
    return {"type": kind, "text": words}


def chained(lines, id_key, parent_key):
    """Each line follows the one before, unless it names a parent."""
    return [
        {id_key: f"e{n}", parent_key: f"e{n - 1}" if n else None} | line
        for n, line in enumerate(lines)
    ]


def tool_use(call_id, command):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}


def tool_result(call_id, output):
    return {"type": "tool_result", "tool_use_id": call_id, "content": output}


def claude_says(reply_id, block, **more):
    return {"type": "assistant", "message": {"id": reply_id, "content": [block]}, **more}


def claude_hears(content, **more):
    return {"type": "user", "message": user(content), **more}


def claude_code(*more):
    lines = [claude_hears(TASK)]
    for id_, command, output in TURNS:
        lines += [
            claude_says(id_, {"type": "thinking", "thinking": SECRET}),
            claude_says(id_, tool_use(id_, command)),
            claude_hears([tool_result(id_, output)]),
        ]
    return [{"type": "queue-operation"}, *chained([*lines, *more], "uuid", "parentUuid")]


def responses_turn(id_, command, output):
    arguments = json.dumps({"command": command})
    return [
        {"type": "reasoning", "summary": [text(SECRET, "summary_text")]},
        {"type": "function_call", "call_id": id_, "name": "shell_command", "arguments": arguments},
        {"type": "function_call_output", "call_id": id_, "output": output},
    ]


def responses_items():
    said = ["<environment_context>\n/app\n</environment_context>", TASK]
    opening = [{"type": "message", **user([text(words, "input_text")])} for words in said]
    return [*opening, *(item for turn in TURNS for item in responses_turn(*turn))]


def codex_lines(items):
    return [{"type": "response_item", "payload": item} for item in items]


def codex():
    meta = {"id": "s", "base_instructions": {"text": "Be brief."}}
    return [{"type": "session_meta", "payload": meta}, *codex_lines(responses_items())]


def early_codex():
    return [{"id": "s", "instructions": None}, {"record_type": "state"}, *responses_items()]


def pi_turn(id_, command, output):
    call = {"type": "toolCall", "id": id_, "name": "bash", "arguments": {"command": command}}
    result = {"role": "toolResult", "toolCallId": id_, "content": [text(output)]}
    reply = says([{"type": "thinking", "thinking": SECRET}, call])
    return [{"type": "message", "message": message} for message in (reply, result)]


def pi(*more):
    lines = [{"type": "message", "message": user([text(TASK)])}]
    lines += [line for turn in TURNS for line in pi_turn(*turn)]
    return [{"type": "session", "id": "s", "cwd": "/"}, *chained([*lines, *more], "id", "parentId")]


def qwen_code():
    parts = [("user", [{"text": TASK}])]
    for id_, command, output in TURNS:
        call = {"id": id_, "name": "run_shell_command", "args": {"command": command}}
        parts += [
            ("assistant", [{"text": SECRET, "thought": True}, {"functionCall": call}]),
            ("tool_result", [{"functionResponse": {"id": id_, "response": {"output": output}}}]),
        ]
    lines = [{"type": kind, "message": {"parts": some}} for kind, some in parts]
    return chained([*lines, {"type": "system", "subtype": "ui_telemetry"}], "uuid", "parentUuid")


def opencode():
    messages = [{"info": {"id": "asked", "role": "user"}, "parts": [text(TASK)]}]
    for id_, command, output in TURNS:
        state = {"status": "completed", "input": {"command": command}, "output": output}
        call = {"type": "tool", "tool": "bash", "callID": id_, "state": state}
        parts = [{"type": "step-start"}, text(SECRET, "reasoning"), call]
        messages.append({"info": {"id": id_, "role": "assistant"}, "parts": parts})
    return {"info": {"id": "s"}, "messages": messages}


def openhands():
    events = [
        {"kind": "SystemPromptEvent", "system_prompt": text("Be brief.")},
        {"kind": "MessageEvent", "llm_message": user([text(TASK)])},
    ]
    for id_, command, output in TURNS:
        call = {"tool_name": "terminal", "tool_call_id": id_}
        action = {"thought": [text(SECRET)], "action": {"kind": "Terminal", "command": command}}
        result = {"content": [text(output)], "metadata": {"prefix": "", "suffix": "\n[exit 0]"}}
        events += [
            {"kind": "ActionEvent", **call, **action},
            {"kind": "ObservationEvent", **call, "observation": result},
        ]
    return [{"id": f"e{n}", "source": "agent"} | event for n, event in enumerate(events)]


def old_openhands():
    events = [{"id": 0, "source": "user", "action": "message", "args": {"content": TASK}}]
    for id_, command, output in TURNS:
        action = {"action": "run", "args": {"command": command, "thought": SECRET, "hidden": False}}
        result = {"observation": "run", "content": output, "extras": {"exit_code": 0}}
        events += [{"id": id_, "source": "agent", **action}, {"cause": id_, **result}]
    return events


def openhands_result():
    """An evaluation's row, from when each action was paired with its observation."""
    asked, *events = old_openhands()
    pairs = [[asked, {"observation": "null"}], events[:2], events[2:]]
    return {"instance_id": "count", "history": pairs, "report": {"resolved": True}}


def written(spelling, system="Be brief.", prompt=TASK):
    messages = [{"role": "system", "content": system}, user(prompt)]
    for _, command, output in TURNS:
        messages += [says(f"{SECRET}\n{spelling(command)}"), user(output)]
    return messages


def code_act():
    return written(lambda command: f"<execute_bash>\n{command}\n</execute_bash>")


def function_text():
    rule = "-" * 21
    prompt = (
        f"Here's a running example.\n<function=finish>\n{rule} NEW TASK DESCRIPTION {rule}\n"
        f"{TASK}\n{rule} END OF NEW TASK DESCRIPTION {rule}\nOne call a message."
    )
    # A stop word takes the closing tag away.
    spelling = "<function=terminal>\n<parameter=command>{}</parameter>\n</function"
    return written(spelling.format, prompt=prompt)


def qwen_text():
    call = "<function=bash>\n<parameter=command>\n{}\n</parameter>\n</function>"
    return written(f"<tool_call>\n{call}\n</tool_call>".format)


def swe_agent_row():
    issue = f"We're currently solving the following issue.\nISSUE:\n{TASK}\n\nINSTRUCTIONS:\nGo."
    chat = written(lambda command: f"```\n{command}\n```", "SETTING: You are a programmer.", issue)
    spelled = [{"role": m["role"].replace("assistant", "ai"), "text": m["content"]} for m in chat]
    return {"instance_id": "count", "target": True, "trajectory": spelled}


def swe_agent():
    history = [user("How it is done.") | {"is_demo": True}, user(TASK)]
    for _, command, output in TURNS:
        reply = says(f"{SECRET}\n<command>{command}</command>")
        history += [reply | {"thought": SECRET, "action": command}, user(output)]
    return {
        "history": [message | {"agent": "main"} for message in history[:-1]],
        "trajectory": [{"action": command, "observation": out} for _, command, out in TURNS],
        "info": {"exit_status": "submitted"},
    }


def mini_xml():
    tagged = "<mswea_bash_command>{}</mswea_bash_command>".format
    return {"info": {}, "messages": written(tagged, f"Reply with {tagged('a command')}.")}


def mini_responses():
    messages = [user(TASK)]
    for *output, result in (responses_turn(*turn) for turn in TURNS):
        messages += [{"object": "response", "output": output}, result]
    return {"info": {}, "messages": [*messages, {"role": "exit", "content": ""}]}


def anthropic_row():
    messages = [user(TASK)]
    for id_, command, output in TURNS:
        messages += [says([text(SECRET), tool_use(id_, command)]), user([tool_result(id_, output)])]
    return {"system": "Be brief.", "messages": messages}


def share_gpt():
    said = [("Human", TASK)]
    for _, command, output in TURNS:
        call = json.dumps({"name": "bash", "arguments": {"command": command}})
        said += [
            ("gpt", f"<think>{SECRET}</think>\n<tool_call>\n{call}\n</tool_call>"),
            ("tool", f"<tool_response>\n{output}\n</tool_response>"),
        ]
    return {"conversations": [{"from": role, "value": value} for role, value in said]}


def text_row():
    return {"messages": json.dumps([user(TASK), *made.exchanges(COMMANDS)])}


LOGS = [claude_code, codex, early_codex, pi, qwen_code, openhands, old_openhands, responses_items]
VALUES = [opencode, swe_agent, mini_xml, mini_responses, code_act, function_text, qwen_text]
ROWS = [openhands_result, swe_agent_row, anthropic_row, share_gpt, text_row]


def slots(value):
    """Every place in a JSON value, as its holder and its key."""
    for key in range(len(value)) if isinstance(value, list) else list(value):
        yield value, key
        if isinstance(value[key], list | dict):
            yield from slots(value[key])
