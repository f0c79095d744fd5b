"""The paper's main verifier: it reasons about a pair, scores both, and names a winner (B.2)."""

from collections.abc import Sequence

from midharness.core.records import Verdict
from midharness.judging.prompts import Context, Prompt, Renderer
from midharness.judging.variants.form import Columns, Form, exchange
from midharness.judging.verdicts import format_answer, parse_verdict


def _prompt(renderer: Renderer, context: Context, pair: Sequence[str]) -> Prompt:
    return renderer.prompt(context, pair[0], pair[1], "reasoning")


def _row(renderer: Renderer, context: Context, pair: Sequence[str], verdict: Verdict) -> Columns:
    answer = format_answer(verdict, "reasoning", context.masker_with(*pair))
    return exchange(_prompt(renderer, context, pair), answer)


FORM = Form(
    prompt=_prompt,
    compare=lambda inquiry, stage, pairs: inquiry.replies(stage, pairs, _prompt, parse_verdict),
    row=_row,
    reply="two candidates for the next command, it replies with a JSON object with its reasoning, "
    "a score for each and a winner",
    rows="answer with reasoning, scores and a winner",
    writes=True,
)
