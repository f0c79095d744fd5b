"""The user's own words, out of the prompts, context and notices that a harness sends."""

import re
from collections.abc import Sequence

VANILLUX_OPENING = "Please solve this task:"

# What comes just before the task, and just after it.
_WRAPPERS = [
    (rf"\A{VANILLUX_OPENING}", "\nYou can execute bash commands"),
    (r"\APlease solve this issue:", "\nYou can execute bash commands"),
    (r"\A<pr_description>\s*Consider the following PR description:", "</pr_description>"),
    (r"(?s)\AYou are an AI assistant.*?\nTask Description:", "\nCurrent terminal state:"),
    (r"(?s)\AYou are picking up work.*?\*\*Original Task:\*\*", "\n**Summary from Previous Agent"),
]
_UPLOAD_NOTICE = re.compile(
    r"<uploaded_files>[^<]*</uploaded_files>\s*I've uploaded [^<]*<((?:pr|issue)_description)>"
)

_CONTEXT_TAGS = (
    r"system[-_]reminder|\w+_context|environment_details|user_info|EXTRA_INFO|CURRENT_DATETIME"
    r"|(?:user|skills|permissions|apps|plugins)[_ ]instructions|recommended_plugins|turn_aborted"
    r"|collaboration_mode|ide_\w+|local-command-\w+|(?:task|subagent)[-_]notification|[\w-]+-hook"
    r"|available-deferred-tools|current_datetime|(?<=\n\n<)INSTRUCTIONS"
)
# An open block takes the rest of the text, or each one would search it to the end again.
_CONTEXT_BLOCK = re.compile(
    rf"(?<![^\n>])(?:# AGENTS\.md instructions[^\n]*\n\n)?<(?P<tag>{_CONTEXT_TAGS})>"
    r".*?(?:(?P<closed></(?P=tag)>)|\Z)\s*",
    re.DOTALL,
)
_CONTEXT_MESSAGE = re.compile(
    r"This is the (?:Gemini CLI|Qwen Code)\. We are setting up the context"
    r"|Here is (?:a demonstration of how|the user's editor context)|Warmup\Z"
    r"|Caveat: The messages below were generated|# AGENTS\.md instructions(?!.*</INSTRUCTIONS>)",
    re.DOTALL,
)
# Claude Code passes on what the user types during a turn inside a reminder.
_RELAYED = re.compile(
    r"<system-reminder>\s*The user sent [^\n]{0,40}message[^\n]{0,40}:\n(.*?)"
    r"(?:\n\n(?:IMPORTANT: After|Please address)|</system-reminder>|\Z)",
    re.DOTALL,
)
_FORMAT_ERROR = re.compile(
    r"Format error:|Tool call error:|No tool calls found in|Please always provide EXACTLY ONE"
    r"|Previous response had (?:parsing errors|warnings)|\[ERROR\] You did not use a tool"
    r"|Your last response did not include a (?:function|valid|tool)"
    r"|Your (?:last )?output (?:was not formatted correctly|did not use any tool calls)"
)
HANDOVERS = (
    # Terminus-2 asks for these in the middle of a run, when its context is full.
    "You are picking up work from a previous AI agent",
    "You are about to hand off your work",
    "The next agent has a few questions for you",
    # Codex and Claude Code.
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "Your task is to create a detailed summary of",
    "CRITICAL: Respond with TEXT ONLY",
)
_NOTICES = (
    *HANDOVERS,
    "Here are the answers the other agent provided",
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "Please continue working on the task on whatever approach",
    "System: Please continue.",
    "Attached image(s) from tool result",
    "<returncode>",
    "New Terminal Output:",
    "Current terminal state:",
)
_GO_AHEAD = re.compile(
    r"(?:\b(?:please|ok|okay|now|begin|start|go|ahead|continue|proceed|solve|complete|do|work|it"
    r"|working|on|with|the|your|task|above|described|in|system|prompt|message|you|may|can|let's"
    r"|get|started)\b[\s,.!]*){1,12}",
    re.IGNORECASE,
)
_GO_AHEAD_CHARS = 200
_TASK_HEADING = re.compile(
    r"^(?:<task>|[#* ]*(?:your |the )?task(?: description| is)?(?:\**:|[* \r]*$))",
    re.IGNORECASE | re.MULTILINE,
)
_SUBMIT_MARKERS = ("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "MINI_SWE_AGENT_FINAL_OUTPUT")


def own_words(message: str) -> str:
    """Without the blocks of context before and after them. One that the user quotes stays."""
    text = message.strip()
    if _CONTEXT_MESSAGE.match(text):
        return ""
    start, end = 0, len(text)
    blocks = [b for b in _CONTEXT_BLOCK.finditer(text) if b["closed"]] if "</" in text else []
    for block in blocks:
        start = block.end() if block.start() == start else start
    for block in reversed(blocks):
        end = block.start() if block.end() == end else end
    relayed = (_RELAYED.match(b[0]) for b in blocks if not start <= b.start() < end)
    parts = [*(found[1] for found in relayed if found), text[start:end]]
    return "\n\n".join(filter(None, map(str.strip, parts)))


def follow_up_in(message: str) -> str:
    """'' if the harness, and not the user, is speaking."""
    words = re.sub(r"\A\[Request interrupted by user[^\]\n]*\]\s*", "", own_words(message))
    return "" if words.startswith(_NOTICES) or is_format_error(words) else words


def is_format_error(message: str) -> bool:
    return bool(_FORMAT_ERROR.match(message))


def names_a_submit_command(prompt: str) -> bool:
    """Such a harness ends on that command, and rejects a reply without one."""
    return any(marker in prompt for marker in _SUBMIT_MARKERS)


def leaves_the_task_to(system: Sequence[str], prompts: Sequence[str]) -> bool:
    """Whether the user's first words only start the work that the system messages describe."""
    if sum(map(len, prompts)) > _GO_AHEAD_CHARS:
        return False
    return all(map(_GO_AHEAD.fullmatch, prompts)) or any(map(_TASK_HEADING.search, system))


def without_upload_notice(task: str) -> str:
    """SWE-agent and OpenHands put an issue between a list of files and their own advice."""
    if start := _UPLOAD_NOTICE.match(task):
        issue, closed, _ = task[start.end() :].rpartition(f"</{start[1]}>")
        return issue.strip() if closed and issue.strip() else task
    return task


def task_in(prompt: str, template: str = "") -> str:
    """`template` is the Jinja source of the prompt, where the file records it."""
    wrappers = _WRAPPERS
    if len(parts := re.split(r"\{\{\s*task\s*\}\}", template)) == 2:
        before, after = parts[0].strip(), re.split(r"\{[{%#]", parts[1])[0].rstrip()
        wrappers = [(rf"\A{re.escape(before)}", after), *wrappers]
    prompt = prompt.strip()
    for opening, closing in wrappers:
        start = re.search(opening, prompt)
        # The last closing, since a task may quote one.
        if start and (end := prompt.rfind(closing, start.end())) >= 0:
            return prompt[start.end() : end].strip()
    return prompt
