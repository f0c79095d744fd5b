"""A run's rows, for every variant's corpus."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from midharness.core.records import Judgment, State, Variant
from midharness.judging.prompts import PromptFormat, Renderer
from midharness.judging.variants.form import Columns
from midharness.judging.variants.table import VARIANTS


class Label(NamedTuple):
    commands: tuple[str, str]
    judgment: Judgment
    is_kept: bool
    """By balancing."""


LabelledRun = Iterable[tuple[State, list[Label]]]
RunRows = tuple[dict[Variant, list[Columns]], Counter[str]]


def row_maker(prompt_format: PromptFormat) -> Callable[[LabelledRun], RunRows]:
    return partial(_rows, Renderer(prompt_format))


def _rows(renderer: Renderer, run: LabelledRun) -> RunRows:
    rows: dict[Variant, list[Columns]] = {variant: [] for variant in VARIANTS}
    counts: Counter[str] = Counter()
    for state, labels in run:
        context = renderer.context(state)
        commands = {command for label in labels for command in label.commands}
        counts.update(
            states_with_steps_omitted=int(context.omitted_steps > 0),
            states_with_text_shortened=int(
                context.shortens(*commands) or context.shortened_texts > 0
            ),
            states_with_credentials_masked=int(bool(context.masker_with(*commands).known)),
        )
        for pair, judgment, is_kept in labels:
            identity = {
                "pair_id": judgment.pair_id,
                "task_id": state.task_id,
                "state_id": state.state_id,
                "winner": judgment.winner,
            }
            for variant, form in VARIANTS.items():
                is_wanted = form.scores_alone or is_kept
                is_taught = judgment.reasoning or not form.writes
                if is_wanted and is_taught and (form.learns_ties or judgment.winner != "TIE"):
                    rows[variant].append(identity | form.row(renderer, context, pair, judgment))
    return rows, counts
