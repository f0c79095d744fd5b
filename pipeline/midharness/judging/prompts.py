"""The one renderer behind the teacher, training, evaluation and selection.

A prompt is instructions, task, history, the current terminal state, then candidates. Nothing
variable comes early, so a state's comparisons, and neighbouring turns, share a prefix.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Annotated, NamedTuple

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from midharness.core.records import FollowUp, Record, State, Step, Variant
from midharness.judging.long_candidates import shortened
from midharness.masking.first_rules import FirstMasker
from midharness.masking.masker import MASKING, Masker

TEMPLATES = Path(__file__).parent / "templates"

# Spellings that tokenizers turn into control tokens, wherever in a message they stand.
CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c][\w\u2581.-]{1,40}[|\uff5c]>"
    r"|/?(?:think|tool_call|tool_response|s|bos|eos|start_of_turn|end_of_turn)>)"
    r"|\[(?=/?INST\])"
)
# Stored formats have no template for it, so this goes before their template for the task.
_FOLLOW_UP = "After step {}, the user added to the task or changed it:\n"
_VARIABLES = {
    "task": {"task"},
    "omitted": {"count"},
    "step": {"number", "command", "observation"},
    "terminal": {"number", "observation"},
    "candidates": {"a", "b"},
}


def fence(text: str) -> str:
    """A code block that nothing inside it can close."""
    runs = re.findall("```+", text) if "`" in text else ()
    ticks = "`" * (max(map(len, runs), default=2) + 1)
    return f"{ticks}\n{text}\n{ticks}"


# Sandboxed, because an adapter from elsewhere brings its own templates.
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_JINJA.filters["fence"] = fence


def _joined(given: object) -> object:
    """As a list of paragraphs, instructions can share some through YAML's anchors."""
    if isinstance(given, list) and all(isinstance(part, str) for part in given):
        return "\n\n".join(given)
    return given


Instructions = Annotated[str, BeforeValidator(_joined)]
# Stored formats, and the keys made from them, stay as they were before these keys existed.
_OPTIONAL = Field(default=None, exclude_if=lambda value: value is None)


class Templates(Record):
    """Plain instruction texts, and the Jinja templates that make the user's message."""

    reasoning: Instructions
    decision: Instructions
    listwise: Instructions | None = _OPTIONAL
    pointwise: Instructions | None = _OPTIONAL
    score: Instructions | None = _OPTIONAL
    task: str
    omitted: str
    step: str
    terminal: str | None = _OPTIONAL
    candidates: str
    candidate_chars: Annotated[int, Field(ge=100)] | None = _OPTIONAL

    @field_validator(*_VARIABLES)
    @classmethod
    def _uses_its_variables(cls, source: str | None, info: ValidationInfo) -> str | None:
        if source is None:
            return None
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(source))
            _JINJA.from_string(source).render(
                dict.fromkeys(used, "text") | {"count": 1, "number": 1}
            )
        except (TemplateError, TypeError) as error:
            raise ValueError(str(error)) from None
        known = _VARIABLES[str(info.field_name)]
        if not known - {"count", "number"} <= used <= known:
            raise ValueError(f"must use the variables {sorted(known)}, but uses {sorted(used)}")
        return source


class PromptFormat(Record):
    """All that shapes a prompt besides its state. An adapter is right only for its own format."""

    templates: Templates
    history_chars: int


@dataclass(frozen=True)
class Prompt:
    instructions: str
    context: tuple[str, ...]
    """The task, the history a step at a time, and the terminal: the same for a state's pairs."""
    candidates: str

    def messages(self) -> list[dict[str, str]]:
        return [
            {"role": "system", "content": self.instructions},
            {"role": "user", "content": "".join((*self.context, self.candidates))},
        ]


@dataclass(frozen=True)
class Context:
    """A state as the verifier sees it, and what was taken out."""

    blocks: tuple[str, ...]
    masker: Masker | FirstMasker
    omitted_steps: int
    shortened_texts: int
    terminal: str = ""
    """The last block, if the templates have one for it. The next turn does not continue it."""
    candidate_chars: int | None = None
    _plain: dict[str, str] = field(default_factory=dict, compare=False)
    """Candidates that bring no new credential, and so look the same in every pair."""

    def shown(self, *commands: str) -> list[str]:
        """Candidates as any mechanism's prompt may hold them."""
        texts = self._masked(commands)
        return shortened(texts, self.candidate_chars) if self.candidate_chars else texts

    def shortens(self, *commands: str) -> bool:
        return self.shown(*commands) != self._masked(commands)

    def masker_with(self, *commands: str) -> Masker | FirstMasker:
        return self.masker.learn(*(command for command in commands if command not in self._plain))

    def _masked(self, commands: Sequence[str]) -> list[str]:
        if new := [command for command in commands if command not in self._plain]:
            if (masker := self.masker.learn(*new)) is not self.masker:
                return [inert(masker.mask(command)) for command in commands]
            self._plain.update((command, inert(masker.mask(command))) for command in new)
        return [self._plain[command] for command in commands]


class _Rendered(NamedTuple):
    block: str
    observation: str
    shortened_texts: int


@dataclass
class _PastStep:
    number: int
    step: Step
    masker: Masker | FirstMasker
    """Knows the run up to this step, so later steps do not change how it is shown."""
    size: int
    rendered: _Rendered | None = None


@dataclass(frozen=True)
class _Walk:
    """How far a run has been read, so that its next state costs only the new steps."""

    task: str
    task_block: str
    history: tuple[Step, ...]
    masker: Masker | FirstMasker
    shown: tuple[_PastStep, ...]
    follow_ups: tuple[FollowUp, ...] = ()
    follow_up_blocks: tuple[str, ...] = ()

    def leads_to(self, state: State) -> bool:
        done, heard = len(self.history), len(self.follow_ups)
        return (
            (self.task, self.history) == (state.task, state.history[:done])
            and self.follow_ups == state.follow_ups[:heard]
            and all(later.after_steps >= done for later in state.follow_ups[heard:])
        )


class Renderer:
    def __init__(self, prompt_format: PromptFormat, masking: int = MASKING) -> None:
        self.format = prompt_format
        self.masking = masking
        self._templates = {
            name: _JINJA.from_string(getattr(prompt_format.templates, name) or "")
            for name in _VARIABLES
        }
        for template in self._templates.values():
            template.globals = dict(template.globals)  # Copying a ChainMap takes half of a render.
        # One step then always fits in the history.
        self._text_chars = prompt_format.history_chars // 3
        self._last: _Walk | None = None
        # Each variant's prompt for a pair shows it alike.
        self._pair_block = lru_cache(maxsize=1)(self._templates["candidates"].render)

    def context(self, state: State) -> Context:
        self._last = walk = self._walk_to(state)
        first = len(state.history) - len(walk.shown)
        steps = [self._rendered(past) for past in walk.shown]
        omitted = self._templates["omitted"].render(count=first) if first else ""
        # Like the task, what the user said later stays when the steps around it have gone.
        said = zip(walk.follow_ups, walk.follow_up_blocks, strict=True)
        placed = [
            (first, omitted),
            *((number, step.block) for number, step in enumerate(steps, start=first + 1)),
            *((follow_up.after_steps, block) for follow_up, block in said),
        ]
        in_order = (block for _, block in sorted(placed, key=itemgetter(0)))
        terminal = self._templates["terminal"].render(
            number=len(state.history), observation=steps[-1].observation if steps else ""
        )
        blocks = tuple(filter(None, [walk.task_block, *in_order, terminal]))
        cuts, limit = sum(s.shortened_texts for s in steps), self.format.templates.candidate_chars
        return Context(blocks, walk.masker, first, cuts, terminal, limit)

    def prompt(self, context: Context, a: str, b: str, variant: Variant) -> Prompt:
        a, b = context.shown(a, b)
        candidates = self._pair_block(a=a, b=b)
        return Prompt(getattr(self.format.templates, variant), context.blocks, candidates)

    def _walk_to(self, state: State) -> _Walk:
        walk = self._last
        if not walk or not walk.leads_to(state):
            masker = (FirstMasker() if self.masking == 1 else Masker()).learn(state.task)
            walk = _Walk(state.task, self._task_block(state.task, masker), (), masker, ())
        masker, shown, done = walk.masker, deque(walk.shown), len(walk.history)
        total = sum(past.size for past in shown)
        said, unheard = list(walk.follow_up_blocks), deque(state.follow_ups[len(walk.follow_ups) :])
        for number, step in enumerate([*state.history[done:], None], start=done + 1):
            while unheard and unheard[0].after_steps < number:
                text = unheard.popleft().text
                masker = masker.learn(text)
                said.append(_FOLLOW_UP.format(number - 1) + self._task_block(text, masker))
            if step is None:
                break
            masker = masker.learn(*_texts(step))
            size = sum(min(len(text), self._text_chars) for text in _texts(step))
            shown.append(_PastStep(number, step, masker, size))
            total += size
            # Past the limit, drop to half of it, so that the next turns start at the same step.
            if total > self.format.history_chars:
                while total > self.format.history_chars // 2 and len(shown) > 1:
                    total -= shown.popleft().size
        heard = state.follow_ups, tuple(said)
        return _Walk(state.task, walk.task_block, state.history, masker, tuple(shown), *heard)

    def _task_block(self, text: str, masker: Masker | FirstMasker) -> str:
        return self._templates["task"].render(task=inert(masker.mask(text)))

    def _rendered(self, past: _PastStep) -> _Rendered:
        if past.rendered is None:
            texts = [past.masker.mask(text) for text in _texts(past.step)]
            command, observation = (inert(self._shorten(text)) for text in texts)
            block = self._templates["step"].render(
                number=past.number, command=command, observation=observation
            )
            cuts = sum(len(text) > self._text_chars for text in texts)
            past.rendered = _Rendered(block, observation, cuts)
        return past.rendered

    def _shorten(self, text: str) -> str:
        if len(text) <= self._text_chars:
            return text
        half = self._text_chars // 2
        return f"{text[:half]}\n[{len(text) - 2 * half} characters omitted]\n{text[-half:]}"


def _texts(step: Step) -> tuple[str, str]:
    return step.command, step.observation or ""


def inert(text: str) -> str:
    """A zero-width space keeps a control token's spelling as text, on any server or trainer."""
    return CONTROL_TOKEN.sub("\\g<0>\u200b", text) if "<" in text or "INST]" in text else text
