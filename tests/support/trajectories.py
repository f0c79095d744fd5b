"""Small runs in every format. Each does TASK with COMMANDS, and thinks SECRET on the way."""

import json

TASK = "Count the lines of naïve.txt."
COMMANDS = ["ls", "wc -l naïve.txt"]
SECRET = "pondering privately"
TERMINUS_PROMPT = (
    'You are an AI assistant. Reply in JSON, with "keystrokes".\n\n'
    f"Task Description:\n{TASK}\n\nCurrent terminal state:\n$"
)


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")
    return path


def user(content):
    return {"role": "user", "content": content}


def says(content):
    return {"role": "assistant", "content": content}


def calls(*commands, turn=0):
    tool_calls = [
        {
            "id": f"call-{turn}-{place}",
            "type": "function",
            "function": {"name": "bash", "arguments": json.dumps({"command": command})},
        }
        for place, command in enumerate(commands)
    ]
    return {**says(f"{SECRET}\n</think>\n"), "reasoning_content": SECRET, "tool_calls": tool_calls}


def uses(name, arguments, turn=0):
    """A reply that calls one tool. Arguments given as text are sent as they are."""
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": arguments}
    call = {"id": f"call-{turn}-0", "type": "function", "function": function}
    return {**says(SECRET), "tool_calls": [call]}


def tool(name, *required, **types):
    properties = {
        key: {"type": kind} for key, kind in (dict.fromkeys(required, "string") | types).items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def session():
    """Context before the task, an edit, a final answer, and a second request."""
    return [
        user("<environment_context>\n<cwd>/app</cwd>\n</environment_context>"),
        user(TASK),
        uses("write", {"path": "a.txt", "content": "one\ntwo"}),
        result("written"),
        calls("ls", turn=1),
        result("a.txt", 1),
        says("It has two lines."),
        user("Now delete it."),
        calls("rm a.txt", turn=2),
        result("", 2),
        says("Deleted."),
    ]


def result(content, turn=0, place=0):
    return {"role": "tool", "tool_call_id": f"call-{turn}-{place}", "content": content}


def exchanges(commands):
    return [
        message
        for turn, command in enumerate(commands)
        for message in (calls(f" {command}\n", turn=turn), result(f"output {turn}", turn))
    ]


def terminus_reply(*keystrokes, **more):
    commands = [{"keystrokes": keys, "duration": 1} for keys in keystrokes]
    return json.dumps({"analysis": SECRET, "plan": SECRET, "commands": commands, **more})


def vanillux(commands=COMMANDS, task=TASK):
    prompt = f"Please solve this task:\n\n{task}\n\nYou can execute bash commands, so do."
    return [{"role": "system", "content": "Use bash."}, user(prompt), *exchanges(commands)]


def terminus_list():
    messages = [user(TERMINUS_PROMPT)]
    for turn, command in enumerate(COMMANDS):
        messages += [says(terminus_reply(f"{command}\n")), user(f"output {turn}\r\n\r\n")]
    return [*messages, says(terminus_reply(task_complete=True))]


def mini_list():
    messages = [user(f"Please solve this issue: {TASK}\n\nYou can execute bash commands, so do.")]
    for turn, command in enumerate(COMMANDS):
        messages += [
            says(f"{SECRET}\n```mswea_bash_command\n{command}\n```"),
            user(f"output {turn}"),
        ]
    return messages


def mini_native():
    return {
        "info": {
            "exit_status": "LimitsExceeded",
            "config": {"agent": {"instance_template": "Job: {{ task }}\nGo, on {{system}}."}},
        },
        "messages": [
            user(f"Job: {TASK}\nGo, on Linux."),
            *exchanges(COMMANDS),
            {"role": "exit", "content": ""},
        ],
        "trajectory_format": "mini-swe-agent-1.1",
        "instance_id": "count",
    }


def atif_turn(tool_calls, *outputs, **more):
    return {
        "source": "agent",
        "message": f"Analysis: {SECRET}\nPlan: {SECRET}",
        "reasoning_content": SECRET,
        "tool_calls": tool_calls,
        "observation": {"results": [{"content": output} for output in outputs]},
        **more,
    }


def atif_file(agent, prompt, turns):
    steps = [{"source": "user", "message": prompt}, *turns]
    return {"schema_version": "ATIF-v1.6", "agent": {"name": agent}, "steps": steps}


def keystrokes(*typed):
    return [{"function_name": "bash_command", "arguments": {"keystrokes": keys}} for keys in typed]


def atif():
    turns = [
        atif_turn([{"function_name": "execute_bash", "arguments": {"command": c}}], f"output {i}")
        for i, c in enumerate(COMMANDS)
    ]
    return atif_file("any", [{"type": "text", "text": TASK}], turns)


def atif_terminus():
    turns = [atif_turn(keystrokes(f"{c}\n"), f"output {i}") for i, c in enumerate(COMMANDS)]
    return atif_file("terminus-2", TERMINUS_PROMPT, turns)


def converted():
    turns = [
        atif_turn(
            [{"tool_name": "bash", "arguments": {"keystrokes": command}}],
            json.dumps({"returncode": 0, "output": f"output {turn}\n"}),
        )
        for turn, command in enumerate(COMMANDS)
    ]
    trajectory = atif_file("mini-swe-agent", TASK, turns) | {"schema_version": "atif-converted-1.0"}
    return {"trial_name": "count__c", "task_name": "count", "reward": 1, "trajectory": trajectory}


def plain(**fields):
    steps = [
        {"command": command, "observation": f"output {turn}", "candidates": [command]}
        for turn, command in enumerate(COMMANDS)
    ]
    return {"run_id": "count__p", "task_id": "count", "task": TASK, "steps": steps, **fields}


FORMATS = [vanillux, terminus_list, mini_list, mini_native, atif, atif_terminus, converted, plain]


def trial(folder, trajectory, reward=1.0, error=None):
    write(folder / "config.json", {"trial_name": folder.name})
    write(
        folder / "result.json",
        {
            "trial_name": folder.name,
            "task_name": folder.name.partition("__")[0],
            "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
            "exception_info": error and {"exception_type": error},
        },
    )
    if trajectory is not None:
        write(folder / "agent" / "trajectory.json", trajectory)
        write(folder / "agent" / "timing.json", [{"step": 1}])
    return folder
