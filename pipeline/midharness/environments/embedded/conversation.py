"""What the embedded agent says to its generator."""

from collections.abc import Iterator, Sequence

from midharness.core.records import State, Step
from midharness.environments.embedded.shell import SILENT
from midharness.llm.model import Message

_LINE_RULE = "You do tasks in a Linux shell. Reply with one bash command."
_FENCED_RULE = "You do tasks in a Linux shell. End each reply with exactly one ```bash block."
# A small model copies what it sees, so the examples use no name that a task could.
_EXAMPLES: dict[str, Sequence[tuple[str, str | None]]] = {
    "Show the first 20 lines of essay.tex.": [("head -n 20 essay.tex", None)],
    "Write the word hello to the file greeting.cfg.": [("echo hello > greeting.cfg", None)],
    "Show the lines of paper.tex that contain Smith.": [("grep Smith paper.tex", None)],
    "Rename old.gif to new.gif, then count the words in thesis.tex.": [
        ("mv old.gif new.gif", SILENT),
        ("wc -w thesis.tex", None),
    ],
    "Create an empty file named app.ini, then move it into the directory etc.": [
        ("touch app.ini", SILENT),
        ("mv app.ini etc/", None),
    ],
    "Read job.cfg, then compress the file that it names.": [
        ("cat job.cfg", "song.wav"),
        ("gzip song.wav", None),
    ],
    "Copy cover.png to front.png, then count the lines in story.tex.": [
        ("cp cover.png front.png", SILENT),
        ("wc -l story.tex", None),
    ],
}


def conversation(state: State, is_line: bool, notes: str = "") -> list[Message]:
    """`notes` go before the task."""
    turns = [("system", _LINE_RULE if is_line else _FENCED_RULE)]
    for task, steps in _EXAMPLES.items() if is_line else ():
        history = [Step(command=command, observation=output) for command, output in steps]
        turns += _exchange(task, history, is_line)
    turns += _exchange(state.task, state.history, is_line, notes)
    return [{"role": role, "content": content} for role, content in turns]


def _exchange(
    task: str, history: Sequence[Step], is_line: bool, notes: str = ""
) -> Iterator[tuple[str, str]]:
    yield "user", f"{notes}Task: {task}"
    # Reminded of the whole task, a small model starts it again.
    _, then, rest = task.partition(", then ")
    reminder = f"Then {rest}" if then else f"Do the rest of: {task}"
    for step in history:
        yield "assistant", f"$ {step.command}" if is_line else f"```bash\n{step.command}\n```"
        if step.observation is not None:
            yield "user", f"Output: {step.observation}\n{reminder}"
