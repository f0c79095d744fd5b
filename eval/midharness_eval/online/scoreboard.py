"""One Markdown table of the online results: every setting, round and set of tasks."""

from collections.abc import Iterator, Sequence

from midharness.core import figures
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.recipe import Recipe
from midharness_eval.results import OnlineResult, load_online

_HEADER = (
    "| Setting | Pass@1 | Points over base (95% interval) | Share of the oracle's gain "
    "| Comparisons a step |\n|---|---|---|---|---|"
)


def scoreboard(rounds: Sequence[Recipe]) -> str:
    """Empty if nothing has been evaluated online."""
    unseen = [(r, tasks.data) for r in rounds for tasks in r.tasks_to_evaluate()[1:]]
    tables = (
        _table("unseen tasks", [(recipe.round, load_online(recipe)) for recipe in rounds]),
        _table("tasks of unseen families", [(r.round, load_online(r, data)) for r, data in unseen]),
    )
    return "\n".join(filter(None, tables))


def _table(tasks: str, rounds: Sequence[tuple[int, Sequence[OnlineResult]]]) -> str:
    rows = dict.fromkeys(row for number, results in rounds for row in _rows(number, results))
    if not rows:
        return ""
    sizes = sorted({result.scores.tasks for _, results in rounds for result in results})
    return "\n".join([f"On {' or '.join(map(str, sizes))} {tasks}:", "", _HEADER, *rows, ""])


def _rows(round_number: int, results: Sequence[OnlineResult]) -> Iterator[str]:
    """A setting that uses no adapter reads the same in every round."""
    best = next((r.difference for r in results if r.setting == "oracle"), None)
    for result in sorted(results, key=lambda r: (r.setting != "base", r.scores.pass_at_1.mean)):
        gain, counts = result.difference, result.counts
        is_later = round_number > 1 and OnlineSetting.named(result.setting).is_distilled
        calls = counts.get("verifier_calls")
        cells = (
            f"`{result.setting}`{f', round {round_number}' if is_later else ''}",
            figures.share(result.scores.pass_at_1.mean),
            gain and f"{figures.points(gain.mean)} ({figures.interval(gain, figures.points)})",
            gain and best and best.mean > 0 and figures.signed(f"{gain.mean / best.mean:.0%}"),
            calls and f"{calls / counts['steps']:.1f}",
        )
        yield f"| {' | '.join(str(cell or '') for cell in cells)} |"
