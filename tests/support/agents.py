"""Real coding agents: how each is pointed at a server, and how it spells a file's changes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

HOME, WORKSPACE = "/home/agent", "/workspace"
NOTES = f"{WORKSPACE}/notes.txt"
ROOT = "http://127.0.0.1:8100"
"""The agent has a network of its own, so the port is free."""


@dataclass(frozen=True)
class Agent:
    start: str
    """A shell command. The instruction is in $1."""
    follow_up: str
    log: str
    """A pattern within its home folder."""
    shell: Callable
    """This and the next three give a tool's name and arguments."""
    write: Callable
    read: tuple
    edit: Callable
    finish: Callable | None = None
    files: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)


def _pi(api, url):
    provider = {"baseUrl": url, "api": api, "apiKey": "made-up", "models": [{"id": "m"}]}
    return Agent(
        start='pi --provider local --model m -p "$1"',
        follow_up='pi --provider local --model m --continue -p "$1"',
        log=".pi/agent/sessions/*/*.jsonl",
        shell=lambda command: ("bash", {"command": command}),
        write=lambda text: ("write", {"path": NOTES, "content": text}),
        read=("read", {"path": NOTES}),
        edit=lambda a, b: ("edit", {"path": NOTES, "edits": [{"oldText": a, "newText": b}]}),
        files={".pi/agent/models.json": json.dumps({"providers": {"local": provider}})},
        variables={"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
    )


def _patch(change):
    return "exec_command", {"cmd": f"apply_patch <<'E'\n*** Begin Patch\n{change}*** End Patch\nE"}


def _file_editor(command, **arguments):
    return "file_editor", {"command": command, "path": NOTES, "security_risk": "LOW", **arguments}


_OPENCODE = {
    "autoupdate": False,
    "share": "disabled",
    "model": "local/m",
    "small_model": "local/m",
    "enabled_providers": ["local"],
    "provider": {
        "local": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{ROOT}/v1", "apiKey": "made-up"},
            "models": {"m": {}},
        }
    },
}
_QWEN = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "openai"}},
}
_CODEX = f"""
model = "m"
model_provider = "local"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[model_providers.local]
name = "local"
base_url = "{ROOT}/v1"
env_key = "LOCAL_KEY"
wire_api = "responses"
"""
_CODEX_EXEC = "codex exec --skip-git-repo-check --sandbox workspace-write"
_OPENHANDS = 'openhands --headless --override-with-envs -t "$1"'

PI = {
    "pi-chat": _pi("openai-completions", f"{ROOT}/v1"),
    "pi-responses": _pi("openai-responses", f"{ROOT}/v1"),
    "pi-messages": _pi("anthropic-messages", ROOT),
}
OTHERS = {
    "opencode": Agent(
        start='opencode run "$1"',
        follow_up='opencode run --continue "$1" && opencode export '
        "\"$(opencode session list | grep -om1 'ses_[A-Za-z0-9]*')\" > ~/export.json",
        log="export.json",
        shell=lambda command: ("bash", {"command": command}),
        write=lambda text: ("write", {"filePath": NOTES, "content": text}),
        read=("read", {"filePath": NOTES}),
        edit=lambda a, b: ("edit", {"filePath": NOTES, "oldString": a, "newString": b}),
        files={".config/opencode/opencode.json": json.dumps(_OPENCODE)},
        variables={
            f"OPENCODE_DISABLE_{name}": "1"
            for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        },
    ),
    "qwen": Agent(
        start='qwen --approval-mode yolo "$1"',
        follow_up='qwen --approval-mode yolo --continue "$1"',
        log=".qwen/projects/*/chats/*.jsonl",
        shell=lambda command: ("run_shell_command", {"command": command}),
        write=lambda text: ("write_file", {"file_path": NOTES, "content": text}),
        read=("read_file", {"file_path": NOTES}),
        edit=lambda a, b: ("edit", {"file_path": NOTES, "old_string": a, "new_string": b}),
        files={".qwen/settings.json": json.dumps(_QWEN)},
        variables={
            # It names no session, and rewrites its first message when it is resumed.
            "OPENAI_BASE_URL": f"{ROOT}/runs/notes/v1",
            "OPENAI_API_KEY": "made-up",
            "OPENAI_MODEL": "m",
        },
    ),
    "codex": Agent(
        start=f'{_CODEX_EXEC} "$1"',
        follow_up=f'{_CODEX_EXEC} resume --last "$1"',
        log=".codex/sessions/**/*.jsonl",
        shell=lambda command: ("exec_command", {"cmd": command}),
        write=lambda text: _patch(f"*** Add File: notes.txt\n+{text}"),
        read=("exec_command", {"cmd": "cat notes.txt"}),
        edit=lambda a, b: _patch(f"*** Update File: notes.txt\n@@\n-{a}\n+{b}\n"),
        files={".codex/config.toml": _CODEX},
        variables={"LOCAL_KEY": "made-up"},
    ),
    "claude": Agent(
        start='claude -p "$1" --allowedTools Bash Read Write Edit',
        follow_up='claude --continue -p "$1" --allowedTools Bash Read Write Edit',
        log=".claude/projects/*/*.jsonl",
        shell=lambda command: ("Bash", {"command": command}),
        write=lambda text: ("Write", {"file_path": NOTES, "content": text}),
        read=("Read", {"file_path": NOTES}),
        edit=lambda a, b: ("Edit", {"file_path": NOTES, "old_string": a, "new_string": b}),
        variables={
            "ANTHROPIC_BASE_URL": ROOT,
            "ANTHROPIC_API_KEY": "made-up",
            "ANTHROPIC_MODEL": "m",
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": "m",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **{f"DISABLE_{name}": "1" for name in ("TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING")},
        },
    ),
    "openhands": Agent(
        start=_OPENHANDS,
        follow_up=f'{_OPENHANDS} --resume "$(ls ~/.openhands/conversations)"',
        log=".openhands/conversations/*",
        shell=lambda command: ("terminal", {"command": command, "security_risk": "LOW"}),
        write=lambda text: _file_editor("create", file_text=text),
        read=_file_editor("view"),
        edit=lambda a, b: _file_editor("str_replace", old_str=a, new_str=b),
        finish=lambda text: ("finish", {"message": text}),
        variables={
            "LLM_MODEL": "openai/m",
            "LLM_BASE_URL": f"{ROOT}/v1",
            "LLM_API_KEY": "made-up",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "DO_NOT_TRACK": "1",
        },
    ),
}
AGENTS = PI | OTHERS
