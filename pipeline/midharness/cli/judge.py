"""`midharness judge`, and the question that it asks before paying."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from midharness.cli.options import Overrides, RecipeName, load
from midharness.cli.summary import printable, show

if TYPE_CHECKING:
    from midharness.teacher.estimate import Quote


def judge(
    recipe: RecipeName,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show a sample prompt, calls, tokens and dollars.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Make only this many more calls, spread over tasks.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask the failed pairs again, and no others.")
    ] = False,
    swap_audit: Annotated[
        int | None,
        typer.Option(min=1, help="Make this many calls again in the other order, to measure bias."),
    ] = None,
    abandon_batches: Annotated[
        bool,
        typer.Option(
            "--abandon-batches", help="Buy again what is in batches that cannot be found."
        ),
    ] = False,
) -> None:
    """Have the teacher label the pairs. No answer is bought twice."""
    from midharness.stages import judge as judging
    from midharness.stages import judge_audit

    if swap_audit and (limit or retry_failed):
        raise typer.BadParameter("--swap-audit goes with neither --limit nor --retry-failed.")
    settings = load(recipe, overrides)
    if dry_run:
        estimate = (
            judge_audit.estimate_audit(settings, swap_audit)
            if swap_audit
            else judging.estimate_judging(settings, limit=limit, retry_failed=retry_failed)
        )
        if estimate.sample_prompt:
            typer.echo(f"Sample prompt:\n\n{printable(estimate.sample_prompt)}\n")
        typer.echo(describe(estimate))
    elif swap_audit:
        show(
            judge_audit.audit_swaps(
                settings, swap_audit, confirm=ask_to_pay, abandon_batches=abandon_batches
            )
        )
    else:
        show(
            judging.judge(
                settings,
                limit=limit,
                retry_failed=retry_failed,
                confirm=ask_to_pay,
                abandon_batches=abandon_batches,
            )
        )


def ask_to_pay(estimate: "Quote") -> bool:
    """Without a terminal the answer is no."""
    typer.echo(describe(estimate), err=True)
    question = f"No budget is set. Buy these, stopping at ${estimate.ceiling_usd:,.2f} at most?"
    return sys.stdin.isatty() and typer.confirm(question, default=False, err=True)


def describe(estimate: "Quote") -> str:
    usage = estimate.usage
    rows = {"Teacher": estimate.teacher}
    if estimate.provider:
        rows |= {"Provider": estimate.provider, "Savings": estimate.savings}
    rows["Calls"] = f"{estimate.calls:,}"
    if usage.input:
        rows["Input tokens"] = f"{usage.input:,} ({usage.cache_read / usage.input:.0%} cached)"
        rows["Output tokens"] = f"{usage.output:,}"
        rows["Based on"] = (
            f"the usage of {estimate.measured_calls:,} real calls"
            if estimate.measured_calls
            else "assumed token counts; buy a pilot with --limit to measure them"
        )
    rows["Cost"] = f"about ${estimate.usd:,.2f}"
    if usage.cache_read:
        rows["Cost"] += f", or ${estimate.uncached_usd:,.2f} if the cache never hits"
    rows["Spent so far"] = f"${estimate.spent_usd:,.2f}"
    if estimate.budget_usd is not None:
        rows["Budget"] = f"${estimate.budget_usd:,.2f}"
        if estimate.spent_usd + estimate.usd > estimate.budget_usd:
            rows["Budget"] += ", which is too little to finish"
    return "\n".join(f"{name:<15}{value}" for name, value in rows.items())
