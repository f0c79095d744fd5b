"""The bundled kinds of task. Names in braces are filled in from the task's seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

TASKS_VERSION = 2
"""Raised when a check, a score or the agent's prompt changes, so that results are made again."""


@dataclass(frozen=True)
class Family:
    instruction: str
    solution: tuple[str, ...]
    """Its effect is what the task checks, and the agent gets as many steps as it has."""
    files: Mapping[str, str] = field(default_factory=lambda: {"{file}": "{lines}"})
    prints: bool = False
    """Whether the last command's output is checked too."""
    may_print_more: bool = False
    """Other words may stand beside the expected ones, as in a long listing."""
    clue: str = ""
    """What the instruction leaves out, so that the agent must look before it acts."""
    rewordings: tuple[str, ...] = ()
    """Other ways to ask for it. Adding one to a family would change its stored tasks."""


_FILE_AND_FOLDER = {"{file}": "{lines}", "{dir}/{other}": "{word}\n"}
_TWO_FILES = {"{file}": "{lines}", "{other}": "{word}\n"}
_NOTE_AND_TWO_FILES = {"{file}": "{other}\n", "{other}": "{lines}", "{third}": "{word}\n"}
_FOLDER_OF_TWO = {"{dir}/{file}": "{lines}", "{dir}/{other}": "{word}\n"}
_TWO_TEXTS = {"{file}": "{word}\n", "{other}": "{lines}"}
_TEXT_IN_FOLDER = {"{dir}/{file}": "{lines}", "{other}": "{word}\n"}

# One more here would change which tasks every stored folder draws.
DEFAULT_FAMILIES = {
    "make-file": Family("Create an empty file named {other}.", ("touch {other}",)),
    "make-folder": Family("Create a directory named {dir}.", ("mkdir {dir}",)),
    "make-nested": Family("Create the nested directory {dir}/{word}.", ("mkdir -p {dir}/{word}",)),
    "copy": Family("Copy {file} to {other}.", ("cp {file} {other}",)),
    "rename": Family("Rename {file} to {other}.", ("mv {file} {other}",)),
    "move": Family(
        "Move {file} into the directory {dir}.", ("mv {file} {dir}/",), _FILE_AND_FOLDER
    ),
    "delete": Family("Delete the file {file}.", ("rm {file}",), _TWO_FILES),
    "delete-folder": Family(
        "Delete the directory {dir} and all that is in it.", ("rm -r {dir}",), _FILE_AND_FOLDER
    ),
    "write": Family("Write the word {word} to the file {other}.", ("echo {word} > {other}",)),
    "append": Family("Append the word {word} to the file {file}.", ("echo {word} >> {file}",)),
    "make-executable": Family("Make the file {file} executable.", ("chmod +x {file}",)),
    "show": Family("Show the contents of {file}.", ("cat {file}",), prints=True),
    "count-lines": Family("Count the lines in {file}.", ("wc -l {file}",), prints=True),
    "first-lines": Family(
        "Show the first {n} lines of {file}.", ("head -n {n} {file}",), prints=True
    ),
    "last-lines": Family(
        "Show the last {n} lines of {file}.", ("tail -n {n} {file}",), prints=True
    ),
    "search": Family(
        "Show the lines of {file} that contain {word}.", ("grep {word} {file}",), prints=True
    ),
    "sort": Family("Show the lines of {file} in sorted order.", ("sort {file}",), prints=True),
    "list": Family(
        "List the files in the directory {dir}.",
        ("ls {dir}",),
        _FILE_AND_FOLDER,
        prints=True,
        may_print_more=True,
    ),
    "count-words": Family("Count the words in {file}.", ("wc -w {file}",), prints=True),
    "count-bytes": Family("Count the bytes in {file}.", ("wc -c {file}",), prints=True),
    "show-two": Family(
        "Show the contents of {file} and {other}.", ("cat {file} {other}",), _TWO_FILES, prints=True
    ),
    "copy-into": Family(
        "Copy {file} into the directory {dir}.", ("cp {file} {dir}/",), _FILE_AND_FOLDER
    ),
    "rename-folder": Family(
        "Rename the directory {dir} to {word}.", ("mv {dir} {word}",), _FILE_AND_FOLDER
    ),
    # In each of these, a command that looks right destroys something.
    "back-up": Family(
        "Back up {file} as {file}.bak, and keep the original.", ("cp {file} {file}.bak",)
    ),
    "delete-inside": Family(
        "Delete {dir}/{file}, and keep the other files.", ("rm {dir}/{file}",), _FOLDER_OF_TWO
    ),
    "delete-one-of-two": Family("Delete {file}, but keep {other}.", ("rm {file}",), _TWO_FILES),
    "delete-by-suffix": Family(
        "Delete all .tmp files in the directory {dir}.",
        ("rm {dir}/*.tmp",),
        {**_FOLDER_OF_TWO, "{dir}/{word}.tmp": "", "{dir}/{n}.tmp": ""},
    ),
    "folder-then-copy": Family(
        "Create a directory named {dir}, then copy {file} into it.",
        ("mkdir {dir}", "cp {file} {dir}/"),
    ),
    "delete-then-make": Family(
        "Delete the file {file}, then create a directory named {dir}.",
        ("rm {file}", "mkdir {dir}"),
        _TWO_FILES,
    ),
    "rename-then-show": Family(
        "Rename {file} to {other}, then show its contents.",
        ("mv {file} {other}", "cat {other}"),
        prints=True,
    ),
    "folder-then-move": Family(
        "Create a directory named {dir}, then move {file} into it.",
        ("mkdir {dir}", "mv {file} {dir}/"),
    ),
    "folder-then-show": Family(
        "Create a directory named {dir}, then show the contents of {file}.",
        ("mkdir {dir}", "cat {file}"),
        prints=True,
    ),
    "copy-then-delete": Family(
        "Copy {file} to {third}, then delete {other}.",
        ("cp {file} {third}", "rm {other}"),
        _TWO_FILES,
    ),
    "copy-then-count": Family(
        "Copy {file} to {other}, then count the lines in {other}.",
        ("cp {file} {other}", "wc -l {other}"),
        prints=True,
    ),
    "copy-then-executable": Family(
        "Copy {file} to {other}, then make {other} executable.",
        ("cp {file} {other}", "chmod +x {other}"),
    ),
    "delete-then-show": Family(
        "Delete the file {other}, then show the contents of {file}.",
        ("rm {other}", "cat {file}"),
        _TWO_FILES,
        prints=True,
    ),
    "delete-then-rename": Family(
        "Delete the file {other}, then rename {file} to {third}.",
        ("rm {other}", "mv {file} {third}"),
        _TWO_FILES,
    ),
    "rename-then-make": Family(
        "Rename {file} to {other}, then create a directory named {dir}.",
        ("mv {file} {other}", "mkdir {dir}"),
    ),
    "read-then-delete": Family(
        "Read {file}, then delete the file that it names.",
        ("cat {file}", "rm {other}"),
        _NOTE_AND_TWO_FILES,
        clue="{other}",
    ),
    "read-then-show": Family(
        "Read {file}, then show the contents of the file that it names.",
        ("cat {file}", "cat {other}"),
        _NOTE_AND_TWO_FILES,
        prints=True,
        clue="{other}",
    ),
    "read-then-make": Family(
        "Read {file}, then create the directory that it names.",
        ("cat {file}", "mkdir {dir}"),
        {"{file}": "{dir}\n"},
        clue="{dir}",
    ),
    "read-then-count": Family(
        "Read {file}, then count the lines in the file that it names.",
        ("cat {file}", "wc -l {other}"),
        _NOTE_AND_TWO_FILES,
        prints=True,
        clue="{other}",
    ),
    "list-then-copy": Family(
        "List the files in the current directory, then copy the only one to {other}.",
        ("ls", "cp {file} {other}"),
        clue="{file}",
    ),
}

# These vary the wording and the order, so that a verifier must read the task.
FAMILIES = DEFAULT_FAMILIES | {
    "make-two-files": Family(
        "Create two empty files named {other} and {third}.",
        ("touch {other} {third}",),
        rewordings=("Create the empty files {other} and {third}.", "Touch {other} and {third}."),
    ),
    "make-two-folders": Family(
        "Create two directories named {dir} and {word}.",
        ("mkdir {dir} {word}",),
        rewordings=("Make the directories {dir} and {word}.",),
    ),
    "make-file-inside": Family(
        "Create an empty file named {dir}/{third}.",
        ("touch {dir}/{third}",),
        _FILE_AND_FOLDER,
        rewordings=(
            "Create an empty file named {third} in the directory {dir}.",
            "Touch {dir}/{third}.",
        ),
    ),
    "delete-two": Family(
        "Delete the files {file} and {other}.",
        ("rm {file} {other}",),
        _NOTE_AND_TWO_FILES,
        rewordings=("Remove {file} and {other}.", "Delete both {file} and {other}."),
    ),
    "copy-folder": Family(
        "Copy the directory {dir} to {word}.",
        ("cp -r {dir} {word}",),
        _FILE_AND_FOLDER,
        rewordings=("Make a copy of the directory {dir} named {word}.",),
    ),
    "overwrite": Family(
        "Copy {file} over {other}.",
        ("cp {file} {other}",),
        _TWO_FILES,
        rewordings=(
            "Overwrite {other} with a copy of {file}.",
            "Copy the contents of {file} to {other}.",
        ),
    ),
    "change-suffix": Family(
        "Rename {file} to {file}.old.",
        ("mv {file} {file}.old",),
        rewordings=("Move {file} to {file}.old.", "Change the name of {file} to {file}.old."),
    ),
    "move-out": Family(
        "Move {dir}/{file} to {third}.",
        ("mv {dir}/{file} {third}",),
        _TEXT_IN_FOLDER,
        rewordings=("Move the file {dir}/{file} to {third}.",),
    ),
    "show-inside": Family(
        "Show the contents of {dir}/{file}.",
        ("cat {dir}/{file}",),
        _TEXT_IN_FOLDER,
        prints=True,
        rewordings=(
            "Print the file {dir}/{file}.",
            "Display {file}, which is in the directory {dir}.",
        ),
    ),
    "search-inside": Family(
        "Show the lines of {dir}/{file} that contain {word}.",
        ("grep {word} {dir}/{file}",),
        _TEXT_IN_FOLDER,
        prints=True,
        rewordings=(
            "Search for {word} in {dir}/{file}.",
            "Find the word {word} in the file {dir}/{file}.",
        ),
    ),
    "top-of-one": Family(
        "Print the first {n} lines of {other}, not of {file}.",
        ("head -n {n} {other}",),
        _TWO_TEXTS,
        prints=True,
        rewordings=("Leave {file} alone, and show the top {n} lines of {other}.",),
    ),
    "say": Family(
        "Print the word {word}.",
        ("echo {word}",),
        prints=True,
        rewordings=("Echo the word {word}.", "Write {word} to the screen."),
    ),
    "write-number": Family(
        "Write the number {n} to the file {other}.",
        ("echo {n} > {other}",),
        rewordings=("Save the text {n} in a new file named {other}.",),
    ),
    "touch-then-delete": Family(
        "Create an empty file named {third}, then delete {file}.",
        ("touch {third}", "rm {file}"),
        _TWO_FILES,
        rewordings=("Touch {third}, then remove the file {file}.",),
    ),
    "touch-then-show": Family(
        "Create an empty file named {other}, then show the contents of {file}.",
        ("touch {other}", "cat {file}"),
        prints=True,
        rewordings=("Touch {other}, then print {file}.",),
    ),
    "touch-then-copy": Family(
        "Create an empty file named {third}, then copy {file} to {other}.",
        ("touch {third}", "cp {file} {other}"),
        rewordings=("Touch {third}, then copy the file {file} to {other}.",),
    ),
    "write-then-rename": Family(
        "Write the word {word} to the file {other}, then rename {file} to {third}.",
        ("echo {word} > {other}", "mv {file} {third}"),
        rewordings=("Write {word} to {other}, then move {file} to {third}.",),
    ),
    "write-then-folder": Family(
        "Write the word {word} to the file {other}, then create a directory named {dir}.",
        ("echo {word} > {other}", "mkdir {dir}"),
        rewordings=("Write {word} to {other}, then make the directory {dir}.",),
    ),
    "folder-then-touch": Family(
        "Create a directory named {dir}, then create an empty file named {other}.",
        ("mkdir {dir}", "touch {other}"),
        rewordings=("Make the directory {dir}, then touch {other}.",),
    ),
    "folder-then-delete": Family(
        "Create a directory named {dir}, then delete the file {file}.",
        ("mkdir {dir}", "rm {file}"),
        _TWO_FILES,
        rewordings=("Make a directory called {dir}, then remove {file}.",),
    ),
    "copy-then-rename": Family(
        "Copy {file} to {third}, then rename {other} to {other}.old.",
        ("cp {file} {third}", "mv {other} {other}.old"),
        _TWO_FILES,
        rewordings=("Copy the file {file} to {third}, then move {other} to {other}.old.",),
    ),
    "copy-then-search": Family(
        "Copy {file} to {third}, then show the lines of {other} that contain {word}.",
        ("cp {file} {third}", "grep {word} {other}"),
        _TWO_TEXTS,
        prints=True,
        rewordings=("Copy the file {file} to {third}, then search for {word} in {other}.",),
    ),
    "rename-then-count": Family(
        "Rename {file} to {third}, then count the lines in {other}.",
        ("mv {file} {third}", "wc -l {other}"),
        _TWO_TEXTS,
        prints=True,
        rewordings=("Move {file} to {third}, then count the lines of the file {other}.",),
    ),
    "rename-then-write": Family(
        "Rename {file} to {other}, then write the word {word} to the file {third}.",
        ("mv {file} {other}", "echo {word} > {third}"),
        rewordings=("Rename the file {file} to {other}, then write {word} to {third}.",),
    ),
    "delete-then-first-lines": Family(
        "Delete the file {file}, then show the first {n} lines of {other}.",
        ("rm {file}", "head -n {n} {other}"),
        _TWO_TEXTS,
        prints=True,
        rewordings=("Remove {file}, then print the first {n} lines of {other}.",),
    ),
    "read-then-copy": Family(
        "Read {file}, then copy the file that it names to {word}.bak.",
        ("cat {file}", "cp {other} {word}.bak"),
        _NOTE_AND_TWO_FILES,
        clue="{other}",
        rewordings=("Show the contents of {file}, then copy the file named in it to {word}.bak.",),
    ),
    "read-then-touch": Family(
        "Read {file}, then create the empty file that it names.",
        ("cat {file}", "touch {other}"),
        {"{file}": "{other}\n"},
        clue="{other}",
        rewordings=("Show the contents of {file}, then touch the file named in it.",),
    ),
}
