"""The decision-only verifier: one token names the better of a pair (paper, B.6)."""

from collections.abc import Sequence

from midharness.core.records import Verdict
from midharness.judging.prompts import Context, Prompt, Renderer
from midharness.judging.variants.form import Columns, Form, exchange


def _prompt(renderer: Renderer, context: Context, pair: Sequence[str]) -> Prompt:
    return renderer.prompt(context, pair[0], pair[1], "decision")


def _row(renderer: Renderer, context: Context, pair: Sequence[str], verdict: Verdict) -> Columns:
    return exchange(_prompt(renderer, context, pair), verdict.winner)


FORM = Form(
    prompt=_prompt,
    compare=lambda inquiry, stage, pairs: inquiry.preferences(stage, pairs, _prompt),
    row=_row,
    reply="two candidates for the next command, it replies with one token, `A` or `B`",
    rows="answer with one letter, and hold no ties",
    learns_ties=False,  # A tie is never turned into A or B.
)
