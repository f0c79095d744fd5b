"""The task's own words, out of the prompt that a harness wraps them in."""

import re

VANILLUX_OPENING = "Please solve this task:"

# What comes just before the task, and just after it.
_WRAPPERS = [
    (rf"\A{VANILLUX_OPENING}", "\nYou can execute bash commands"),
    (r"\APlease solve this issue:", "\nYou can execute bash commands"),
    (r"\A<pr_description>\s*Consider the following PR description:", "</pr_description>"),
    (r"(?s)\AYou are an AI assistant.*?\nTask Description:", "\nCurrent terminal state:"),
    (r"(?s)\AYou are picking up work.*?\*\*Original Task:\*\*", "\n**Summary from Previous Agent"),
]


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
