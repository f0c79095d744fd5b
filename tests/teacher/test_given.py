"""Scores that come with the runs."""

import json

import pytest

from midharness.core.errors import DataError, RecipeError
from midharness.core.ids import digest
from midharness.core.records import Run, Step
from midharness.pipeline import plan_rounds, status_of
from midharness.recipe.recipe import Recipe
from midharness.stages.balance import balance
from midharness.stages.importing import import_runs
from midharness.stages.judge import estimate_judging, judge
from midharness.stages.judge_audit import audit_swaps
from midharness.stages.pairs import paired_runs, pairs
from midharness.stages.resample import needs_resampling
from midharness.store.files import read_jsonl, write_jsonl
from midharness.trajectories.records import Transcript
from midharness.workflow.needs import Server
from midharness.workflow.plan import run_plan
from tests.support.teacher_setup import arguments, judgments


@pytest.fixture
def recipe(tmp_path):
    folders = {"data_dir": tmp_path / "data", "checkpoint_dir": tmp_path / "checkpoints"}
    return Recipe(
        model="unused", teacher={"kind": "given"}, train={"variants": ["score"]}, **folders
    )


def run(scores, candidates=("a", "b", "c"), task="Tidy up.", **fields):
    step = {"command": "a", "candidates": candidates}
    return {
        "task": task,
        "steps": [step | ({} if scores is None else {"scores": scores})],
        **fields,
    }


def imported(recipe, *runs):
    path = recipe.data_dir.parent / "mine.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in runs))
    return import_runs(recipe, [path]).counts


def labelled(recipe):
    pairs(recipe)
    return judge(recipe).counts


def scores_in_labels(recipe):
    labels = {label.pair_id: label for label in judgments(recipe)}
    return {
        scored
        for states in paired_runs(recipe.data)
        for state in states
        for pair in state.pairs
        for label in [labels[pair.pair_id]]
        for scored in zip(state.commands(pair), (label.score_a, label.score_b), strict=True)
    }


def test_scores_become_labels_with_no_server(recipe):
    imported(
        recipe,
        run([9, None, 2.0, 9, 4, 2], ["a", None, "b", "a", None, "c"]),
        run(None, ["a"], "One."),
    )
    counts = labelled(recipe)
    assert scores_in_labels(recipe) == {("a", 9), ("b", 2), ("c", 2)}
    assert (counts["pairs_judged"], counts["ties"], estimate_judging(recipe).calls) == (3, 1, 0)
    assert not recipe.data.ledger.exists()
    balance(recipe)
    assert "given by the user" in (recipe.data.corpus_dir / "README.md").read_text()
    standings = status_of(arguments("status", recipe)[1], []).standings
    assert [s.state for s in standings if s.planned.name in ("judge", "balance")] == ["done"] * 2
    assert not any(isinstance(need, Server) for s in standings for need in s.planned.needs)
    with pytest.raises(RecipeError, match="no order to audit"):
        audit_swaps(recipe, 1)


@pytest.mark.parametrize(
    "scores", [[1, 2], [1, 2, 3, 4], *([1, 2, bad] for bad in (0, 11, 2.5, True, "good")), 7]
)
def test_bad_scores_are_refused_with_their_line(recipe, caplog, scores):
    counts = imported(recipe, run([1, 2, 3]), run(scores, task="Another."))
    assert (counts["runs_stored"], counts["unreadable"]) == (1, 1)
    assert "mine.jsonl, line 2: steps.0" in caplog.text and "scores" in caplog.text


UNSCORED = [
    (run(None), "missing"),
    (run([]), "missing"),
    (run([1, None, 3]), "missing for candidates.1"),
    (run([1, 2, 3], ["a", "b", "a"]), "candidates.0 and candidates.2 are the same command"),
]


@pytest.mark.parametrize(("bad", "cause"), UNSCORED)
def test_judge_names_the_line_that_lacks_scores(recipe, bad, cause):
    runs = [run([1, 2, 3], run_id="good", task_id="t"), bad | {"run_id": "bad", "task_id": "u"}]
    write_jsonl(recipe.data.runs, map(Run.model_validate, runs))
    with pytest.raises(
        DataError, match=rf"runs.jsonl, line 2 \(run bad\): steps.0.scores: {cause}"
    ):
        labelled(recipe)
    assert not recipe.data.judgments.exists()


@pytest.mark.parametrize(("bad", "cause"), UNSCORED)
def test_import_names_the_line_that_lacks_scores(recipe, caplog, bad, cause):
    assert imported(recipe, run([1, 2, 3], task="Another."), bad)["runs_stored"] == 1
    assert f"mine.jsonl, line 2: steps.0.scores: {cause}" in caplog.text


def test_resampling_leaves_scored_steps_alone(recipe):
    imported(recipe, run([1, 2, 3], run_id="r"))
    talk = {"action_format": "line", "tools": [], "messages": [], "turn_starts": {0: 0}}
    write_jsonl(recipe.data.transcripts, [Transcript(run_id="r", **talk)])
    assert not needs_resampling(recipe)
    assert needs_resampling(Recipe(**{**dict(recipe), "teacher": {}}))


def test_run_trains_the_default_variants_and_credits_the_user(recipe, tiny_qwen):
    steps = {"max_steps": 2, "gradient_accumulation_steps": 1, "learning_rate": 1e-2}
    train = {"lora": {"r": 4}, "trainer": steps}
    small = {"model": tiny_qwen, "train": train, "prompt": {"templates": "short"}}
    # The check tells tokens by their text, and this model's spare ones have none.
    recipe = Recipe(**{**dict(recipe), **small, "verifier": {"check": False}})
    assert recipe.train.variants == ("decision", "score")
    imported(recipe, *(run([1, 5, 9], task=f"Task {number}.") for number in range(12)))
    list(run_plan(plan_rounds([recipe], bool)))
    for page in recipe.checkpoints.export("score") / "README.md", recipe.data_dir / "report.html":
        assert "given by the user" in page.read_text()


def test_importing_again_corrects_scores_in_the_same_run(recipe):
    imported(recipe, first := run([1, 2, 3, None], [*"abc", None]))
    assert imported(recipe, first)["runs_unchanged"] == 1
    labelled(recipe)
    counts = imported(recipe, run([8, 2, 3, None], [*"abc", None]))
    assert (counts["runs_stored"], counts["scores_changed"]) == (1, 1)
    labelled(recipe)
    assert scores_in_labels(recipe) == {("a", 8), ("b", 2), ("c", 3)}


def test_scores_follow_their_commands_when_runs_merge(recipe):
    imported(recipe, run([1, 2, 3], run_id="r"), run([7, 5], ["d", "b"], run_id="r"))
    labelled(recipe)
    assert scores_in_labels(recipe) == {("a", 1), ("b", 5), ("c", 3), ("d", 7)}


def test_a_run_without_scores_keeps_its_id_and_bytes(recipe):
    plain = Recipe(**{**dict(recipe), "teacher": {}})
    imported(plain, bare := run(None, task_id="t"))
    (stored,) = read_jsonl(recipe.data.runs, Run)
    assert stored.run_id == f"t__{digest(bare['steps'])[:12]}"
    assert b"scores" not in recipe.data.runs.read_bytes()
    assert imported(plain, run([1, 2, 3], task_id="t"))["runs_updated"] == 1
    assert imported(plain, bare)["runs_unchanged"] == 1


def test_candidates_sampled_later_are_stored_without_a_score():
    step = Step(command="a", candidates=["a", "b"], scores=[1, 2])
    longer = step.model_copy(update={"candidates": ("a", "b", "c")})
    assert Step.model_validate_json(longer.model_dump_json()).scores == (1, 2, None)


def test_runs_that_disagree_in_one_state_are_counted(recipe):
    imported(recipe, run([1, 2, 3], run_id="r"), run([1, 2, 9], run_id="s"))
    assert labelled(recipe)["candidates_scored_differently_by_runs"] == 1
    assert scores_in_labels(recipe) == {("a", 1), ("b", 2), ("c", 3)}


def test_implied_pairs_respect_corrections(recipe):
    imported(recipe, run([1, 2, 3, 4, 5], [*"abcde"]))
    labelled(recipe)
    assert balance(recipe).counts["pairs_implied_by_scores"] == 5
    first, *others = judgments(recipe)
    write_jsonl(recipe.data.judgments, others)
    judge(recipe)
    assert balance(recipe).counts["score_train_rows"] == 4 + 5
    # The loser's two labels now disagree, so nothing more is inferred about it.
    score = {"score_b" if first.winner == "A" else "score_a": 10}
    turned = first.model_copy(update={**score, "winner": "B" if first.winner == "A" else "A"})
    write_jsonl(recipe.data.judgments, [turned, *others])
    assert judge(recipe).counts["labels_changed_by_hand"] == 1
    assert balance(recipe).counts["pairs_implied_by_scores"] == 3


def test_implied_pairs_grow_no_faster_than_the_candidates(recipe):
    imported(recipe, run([n % 10 + 1 for n in range(200)], [f"echo {n}" for n in range(200)]))
    labelled(recipe)
    assert 200 < balance(recipe).counts["pairs_implied_by_scores"] <= 8 * 200
