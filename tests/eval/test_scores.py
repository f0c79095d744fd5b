import json
import random
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from midharness.cli.commands import app
from midharness.core.errors import DataError
from midharness.core.records import Run, Step
from midharness.store.files import write_jsonl
from midharness.trajectories.endings import Ending
from midharness.trajectories.text_commands import TASK_COMPLETE
from midharness_eval import bootstrap
from midharness_eval.online import scoring
from midharness_eval.online.scorecard import score_paths
from tests.support.trajectories import trial, vanillux

# How many of 98 tasks were solved in 0, 1, 2 and 3 runs. The totals are the paper's.
BASE = [0] * 30 + [1] * 19 + [2] * 19 + [3] * 30
DISTILLED = [0] * 24 + [1] * 17 + [2] * 20 + [3] * 37


def runs_file(path, solved):
    runs = [
        Run(run_id=f"t{task}__{n}", task_id=f"t{task}", task="Do.", reward=n < wins, steps=[])
        for task, wins in enumerate(solved)
        for n in range(3)
    ]
    write_jsonl(path, runs)
    return path


def score(*arguments):
    result = CliRunner().invoke(app, ["eval", "score", *map(str, arguments)])
    assert result.exit_code == 0, result.exception
    return result.stdout


def test_the_papers_counts_give_the_papers_scores(tmp_path):
    base, ours = runs_file(tmp_path / "a.jsonl", BASE), runs_file(tmp_path / "b.jsonl", DISTILLED)

    card = json.loads(score(ours, "--against", base, "--json"))

    found = [side[key] for side in (card["against"], card) for key in ("pass_at_1", "pass_at_k")]
    assert [round(100 * share, 2) for share in found] == [50.00, 69.39, 57.14, 75.51]
    assert card["difference"]["low"] < card["difference"]["mean"] < card["difference"]["high"]
    assert card["difference"]["mean"] == pytest.approx(21 / 294)
    assert "+7.14 points" in score(ours, "--against", base)


def test_the_paired_bootstrap_agrees_with_scipys():
    rng = random.Random(1)
    ours, theirs = (np.array([rng.random() for _ in range(40)]) for _ in range(2))
    ours += theirs
    expected = stats.bootstrap(
        (ours, theirs),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
        paired=True,
        method="percentile",
        n_resamples=100_000,
        rng=0,
    ).confidence_interval

    found = bootstrap.difference(enumerate(ours), enumerate(theirs))

    assert (found.low, found.high) == pytest.approx(expected, abs=0.002)


def test_more_runs_of_the_same_tasks_do_not_narrow_the_interval():
    once = [(f"t{task}", task % 2) for task in range(20)]

    assert bootstrap.mean(once * 50) == bootstrap.mean(once) == bootstrap.mean(once[::-1])


@pytest.mark.parametrize("values", [[0, 1, 1], [1] * 30])
def test_too_little_data_gives_no_interval(values):
    found = bootstrap.mean(enumerate(values))

    assert (found.mean, found.low, found.high) == (pytest.approx(np.mean(values)), None, None)
    assert bootstrap.mean([]) is None


def test_a_full_reward_passes_however_the_run_ended(tmp_path):
    trial(tmp_path / "t__passed", vanillux())
    trial(tmp_path / "t__late", vanillux(), error="AgentTimeoutError")
    trial(tmp_path / "t__crashed", vanillux(), error="RuntimeError")
    trial(tmp_path / "t__partial", vanillux(), reward=0.9)
    trial(tmp_path / "t__ungraded", vanillux(), reward=None)
    trial(tmp_path / "t__empty", None)
    for name, damaged in ("t__torn", "agent/trajectory.json"), ("t__cut", "result.json"):
        (trial(tmp_path / name, vanillux()) / damaged).write_text("{")

    card = json.loads(score(tmp_path, "--json"))

    assert (card["tasks"], card["runs"], card["pass_at_1"]) == (1, 8, 5 / 8)
    assert (card["unreadable_runs"], card["crashed_runs"], card["partial_rewards"]) == (2, 1, 1)
    assert card["runs_without_steps"] == 1


def test_pass_at_k_allows_for_uneven_numbers_of_runs():
    rewards = {"a": [0, 0], "b": [0, 1], "more": [1, 0, 0, 0], "fewer": [1]}
    endings = [Ending(task, r, steps=1) for task, runs in rewards.items() for r in runs]

    scores = scoring.scores(endings)

    assert (scores.k, scores.pass_at_k.mean) == (2, (0 + 1 + 0.5 + 1) / 4)


def test_breakdowns_take_run_lengths_from_the_base():
    base = [Ending(f"t{n}", 0, shell_calls=n + 1) for n in range(6)]
    ours = [Ending(f"t{n}", n >= 4, steps=1) for n in range(6)]

    found = scoring.breakdowns(ours, base, {"t5": {"domain": "web"}})

    gains = [(name, g.tasks, g.difference.mean) for name, g in found["run_length"].items()]
    assert gains == [("short", 2, 0), ("medium", 2, 0), ("long", 2, 1)]
    assert {name: g.tasks for name, g in found["domain"].items()} == {"web": 1, "unknown": 5}
    assert "difficulty" not in found


def test_a_tasks_length_is_its_median_of_shell_calls_without_the_completion_marker():
    def run(task, calls, *last):
        steps = [Step(command=command) for command in [*["ls"] * calls, *last]]
        return Ending.of(Run(run_id="r", task_id=task, task="", steps=steps))

    marker = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    endings = [run("a", 1), run("a", 1), run("a", 60), run("b", 1, marker)]
    endings += [run("c", 1, TASK_COMPLETE), *(run(f"t{n}", n) for n in (2, 3, 4, 5))]

    groups = scoring.breakdowns(endings, [], {})["run_length"]

    assert {name: g.tasks for name, g in groups.items()} == {"short": 3, "medium": 2, "long": 2}


def test_task_folders_supply_domains_and_difficulties(tmp_path):
    trial(tmp_path / "job" / "site__1", vanillux())
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "task.toml").write_text('[metadata]\ncategory="web"\ndifficulty="hard"')

    found = score_paths(tmp_path / "job", tasks=tmp_path).breakdowns

    assert {facet: list(groups) for facet, groups in found.items()} == {
        "domain": ["web"],
        "difficulty": ["hard"],
    }


def test_a_comparison_counts_tasks_that_one_side_lacks(tmp_path):
    ours, base = runs_file(tmp_path / "a.jsonl", [3, 0]), runs_file(tmp_path / "b.jsonl", [0])
    other = trial(tmp_path / "other__1", vanillux())

    card = score_paths(ours, base)

    assert (card.difference.mean, card.counts["unpaired_tasks"]) == (1, 1)
    with pytest.raises(DataError, match="share no task"):
        score_paths(ours, other)
    with pytest.raises(DataError, match="Found no run"):
        score_paths(tmp_path / "nowhere")


def test_ungraded_runs_are_not_compared_as_failures(tmp_path):
    def graded(name, *rewards):
        lines = (json.dumps({"task": "Go.", "reward": r, "steps": []}) + "\n" for r in rewards)
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    ours, ungraded = graded("ours.jsonl", 1), graded("ungraded.jsonl", None)

    for sides in (ours, ungraded), (ungraded, ours):
        with pytest.raises(DataError, match=r"No run in .*ungraded.jsonl has a reward"):
            score_paths(*sides)
    partly = score_paths(ours, graded("partly.jsonl", 1, None))
    assert partly.difference.mean == 0.5 and "Runs without reward against  1" in partly.as_text()


def test_real_trials_score_as_their_rewards_say(shared_data):
    solved = defaultdict(list)
    for name, run in json.loads((shared_data / "expected.json").read_text())["files"].items():
        if name.startswith("tmax/tmax-9b/"):
            solved[run["task_id"]].append(run["reward"] == 1)

    card = json.loads(score(shared_data / "tmax" / "tmax-9b", "--json"))

    assert card["pass_at_1"] == pytest.approx(np.mean(list(solved.values())))
    assert card["pass_at_k"] == pytest.approx(np.mean([any(runs) for runs in solved.values()]))
    assert (card["runs"], card["k"]) == (100, 5)
