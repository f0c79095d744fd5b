"""Seeded tasks, and the checks that say whether one is done. No prompt ever shows the checks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from midharness.core.ids import seeded
from midharness.environments.embedded.families import FAMILIES
from midharness.environments.embedded.shell import FileEntry, Shell

_STEMS = """
    notes report data todo draft users orders items scores names budget plan agenda answers audit
    books changes clients config contacts costs debug emails errors events figures goals guests
    history ideas index invoice journal keys labels letter links members memo menu minutes output
    people prices questions readme recipe results review routes sales schedule songs stock summary
    survey tasks tickets totals trips
""".split()
_SUFFIXES = "txt log csv md".split()
_FOLDERS = """
    backup archive docs build cache output reports images drafts assets temp src exports fonts inbox
    lib logs media models music papers photos projects public releases samples scripts shared tests
    tools
""".split()
# Stored runs name their tasks by number. Those below this one are made of the first twelve names.
FIRST_NUMBER = 10**8
_WORDS = "apple river tiger cloud stone maple lemon robot piano ocean amber falcon".split()

Entries = dict[str, FileEntry]


@dataclass(frozen=True)
class Grade:
    met: int
    goals: int
    damaged: tuple[str, ...]
    """Files that should have been left alone, or not made."""

    @property
    def passed(self) -> bool:
        return self.met == self.goals and not self.damaged


@dataclass(frozen=True)
class Task:
    task_id: str
    instruction: str
    files: dict[str, str]
    solution: tuple[str, ...]
    prints: bool
    may_print_more: bool
    clue: str

    def check(self, shell: Shell, *, final: bool = True) -> Grade:
        """Only the final command's output can meet a goal."""
        trail, _ = self._reference
        found, solved = shell.entries(), trail[-1]
        # A goal is what one command of the solution changes. A later one may change it further.
        changes = [_changed(before, after) for before, after in pairwise(trail)]
        goals = [
            all(found.get(path) in (after.get(path), solved.get(path)) for path in paths)
            for paths, after in zip(changes, trail[1:], strict=True)
            if paths
        ]
        if self.prints:
            goals.append(final and self._answers(shell.last.stdout))
        damaged = _changed(solved, found).difference(*changes)
        return Grade(sum(goals), len(goals), tuple(sorted(damaged)))

    def shows_clue(self, output: str) -> bool:
        """A list of every file does not say which one is meant."""
        unnamed = {name for name in self.files if name not in self.instruction}
        return {*unnamed, self.clue} & set(output.split()) == {self.clue}

    @cached_property
    def _reference(self) -> tuple[list[Entries], str]:
        """The files at the start and after each command of the solution, and its last output."""
        shell = Shell.holding(self.files)
        trail = [shell.entries()]
        for command in self.solution:
            shell.run(command)
            trail.append(shell.entries())
        return trail, shell.last.stdout

    def _answers(self, output: str) -> bool:
        trail, expected = self._reference
        if self.may_print_more:
            return set(expected.split()) <= {word.rpartition("/")[2] for word in output.split()}
        # `wc -l file` names the file, and `wc -l < file` does not.
        found, wanted = ([w for w in o.split() if w not in trail[-1]] for o in (output, expected))
        return found == wanted


def _changed(before: Entries, after: Entries) -> set[str]:
    return {path for path in {*before, *after} if before.get(path) != after.get(path)}


def family_of(task_id: str) -> str:
    return task_id.rpartition("-")[0]


def load_task(task_id: str) -> Task | None:
    """None if the id is not a bundled task's."""
    name, _, number = task_id.rpartition("-")
    if name not in FAMILIES or not number.isdecimal() or len(number) > 9:
        return None
    family, rng = FAMILIES[name], seeded(task_id)
    names = slice(12 if int(number) < FIRST_NUMBER else None)
    stems = rng.sample(_STEMS[names], 2)
    file, other = (f"{stem}.{rng.choice(_SUFFIXES)}" for stem in stems)
    word, *lines = rng.sample(_WORDS, rng.randint(6, 9))
    # Out of order and of unequal lengths, so that sorting or counting words is seen.
    lines = [*sorted(lines, reverse=True), f"{word} {rng.randint(10, 99)}"]
    fields = {
        "file": file,
        "other": other,
        "dir": f"{rng.choice(_FOLDERS[names])}{rng.choice(['', '', *range(1, 10)])}",
        "word": word,
        "n": rng.randint(2, 4),
        "lines": "".join(f"{line}\n" for line in lines),
        "third": f"{rng.choice([s for s in _STEMS if s not in stems])}.{rng.choice(_SUFFIXES)}",
    }
    return Task(
        task_id,
        rng.choice([family.instruction, *family.rewordings]).format(**fields),
        {path.format(**fields): text.format(**fields) for path, text in family.files.items()},
        tuple(command.format(**fields) for command in family.solution),
        family.prints,
        family.may_print_more,
        family.clue.format(**fields),
    )
