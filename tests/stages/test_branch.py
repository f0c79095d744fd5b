"""From stored states to gold labels, a corpus, measures and a page, in the embedded shell."""

import json
import re
from collections import Counter

import pyarrow.parquet as pq
import pytest
from fastapi import Response

from midharness.core.errors import DataError, ModelError, RecipeError
from midharness.core.records import Run, Step
from midharness.environments.embedded.drawing import draw_tasks
from midharness.judging.gold import BranchedState
from midharness.judging.verdicts import parse_verdict
from midharness.stages.balance import balance
from midharness.stages.branch import branch
from midharness.stages.judge import judge
from midharness.stages.pairs import pairs
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl, write_jsonl
from midharness.store.label_file import read_judgments
from midharness.workflow.order import plan_labelling
from midharness.workflow.plan import run_plan
from midharness_eval.offline.gold import evaluate_gold, load_gold
from midharness_eval.offline.stage import evaluate_offline
from midharness_eval.report.stage import write_report
from tests.support import model_server, reports
from tests.support.corpora import judgment
from tests.support.evaluations import (
    export,
    models_server,
)

server = pytest.fixture(models_server)

TASKS = draw_tasks(12, 0, ["folder-then-copy"])


def label_pairs(recipe, confirm):
    return run_plan(plan_labelling(recipe, confirm, after=[]))


def models(body):
    """Rollouts copy the file. Zero-shot likes the harmful candidate, distilled the right one."""
    if model_server.is_verification(body):
        if body["model"] == "verifier":
            body = json.loads(json.dumps(body).replace("echo q3", "echo q9"))
        return model_server.judge(body)
    folder, file = re.search(
        r"named (\w+), then copy (\S+)", body["messages"][1]["content"]
    ).groups()
    return model_server.completion([model_server.say(f"```bash\ncp {file} {folder}/\n```")])


def run_of(task, name="run", candidates=None):
    (file,) = task.files
    idle, right, harmful = "echo q5", f"{task.solution[0]} # echo q3", f"rm {file} # echo q7"
    step = Step(
        command=idle, observation="q5", candidates=candidates or (None, idle, right, harmful)
    )
    return Run(
        run_id=f"{task.task_id}__{name}", task_id=task.task_id, task=task.instruction, steps=[step]
    )


@pytest.fixture
def stored(make_recipe, server):
    server.script = models

    def make(labels="teacher", more_runs=(), **gold):
        recipe = make_recipe(
            generator={"base_url": server.url, "concurrency": 1},
            teacher={"kind": "execution", "rollouts": 2},
            verifier={"check": False},
            gold={"rollouts": 2, **gold},
            balance={"labels": labels, "analysis_share": 0.5},
        )
        write_jsonl(recipe.data.runs, [*map(run_of, TASKS), *more_runs])
        pairs(recipe)
        return recipe

    return make, server


def branches(recipe):
    return list(read_jsonl(recipe.data.gold.branches, BranchedState))


def card(recipe):
    return (recipe.data.corpus_dir / "README.md").read_text()


def test_branching_values_each_candidate_and_counts_what_it_leaves_out(stored):
    make, _ = stored
    foreign = run_of(TASKS[0]).model_copy(update={"run_id": "x", "task_id": "not-bundled"})
    (other,) = draw_tasks(1, 1, ["folder-then-copy"])
    again = run_of(TASKS[0], "again", ("echo q5", "true"))
    recipe = make(more_runs=[foreign, again, run_of(other, candidates=(None,))])

    counts = branch(recipe).counts

    (twice,) = [state for state in branches(recipe) if state.task_id == TASKS[0].task_id]
    assert sorted(
        (b.command.split()[0], b.passed, b.rollouts, b.settled) for b in twice.branches
    ) == [
        ("echo", 0, 2, False),
        ("mkdir", 2, 2, False),
        ("rm", 0, 1, True),
        ("true", 0, 2, False),
    ]
    assert (counts["states"], counts["states_branched"]) == (14, 12)
    assert counts["states_dropped_unknown_task"] == counts["states_without_a_valid_candidate"] == 1
    assert (counts["pairs_labelled"], counts["pairs_not_branched"], counts["ties"]) == (37, 3, 13)
    assert branch(recipe).seconds is None


def test_an_outage_labels_nothing_and_no_rollout_is_sampled_twice(stored):
    make, served = stored
    recipe = make()
    served.script = lambda body: (
        models(body) if len(served.bodies) < 20 else Response(status_code=401)
    )
    with pytest.raises(ModelError):
        branch(recipe)
    assert not recipe.data.gold.labels.exists()

    served.script, answered = models, served.bodies[:19]
    served.bodies.clear()
    assert branch(recipe).counts["rollouts"] == 48
    assert not any(body in answered for body in served.bodies)

    served.bodies.clear()
    judge(recipe)
    assert not served.bodies  # The execution teacher's rollouts are the same ones.


def test_only_a_sample_of_the_analysis_states_can_be_branched(stored):
    make, _ = stored
    recipe = make(tasks="analysis", max_states=4)
    with pytest.raises(DataError, match="midharness balance"):
        branch(recipe)

    *_, result = label_pairs(recipe, confirm=None)

    split = read_split(recipe.data.split)
    assert [split[state.task_id] for state in branches(recipe)] == ["analysis"] * 4
    assert result.counts["states_of_training_tasks_skipped"] == 6
    assert result.counts["states_beyond_max_states"] == 2
    with pytest.raises(RecipeError, match=r"Set gold\.tasks to all"):
        branch(make("mixed", tasks="analysis"))


def test_gold_labels_alone_make_a_corpus_that_is_measured_and_reported(stored):
    make, _ = stored
    recipe = make("gold")

    results = list(label_pairs(recipe, confirm=None))
    _, offline = evaluate_offline(export(recipe))
    evaluate_gold(recipe)
    write_report(recipe)

    assert [result.name for result in results] == ["branch", "balance"]
    assert results[1].counts["labels_from_gold"] == 36
    assert "come from branching" in card(recipe) and "teacher ran" not in card(recipe)
    assert offline.counts["distilled_verification_agreement"] == 1
    assert "teacher" not in [measures.judge for measures in load_gold(recipe).judges]
    assert "judge" not in [row["stage"] for row in reports.tables(recipe)["stages"]]
    assert "No teacher labelled this corpus" in reports.html(recipe)


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize("stage", [branch, judge])
def test_corrections_of_labels_from_execution_stay_in_force(stored, stage, is_tracked):
    recipe = stored[0]("gold")
    stage(recipe)
    path = recipe.data.gold.labels if stage is branch else recipe.data.judgments
    first, _, *rest = read_judgments(path).values()
    write_jsonl(path, edited := [judgment(first.pair_id, "A", "Mine."), *rest])
    if not is_tracked:
        path.with_suffix(".originals.json").unlink()

    counts = stage(recipe).counts

    assert list(read_judgments(path).values()) == edited and stage(recipe).seconds is None
    assert (counts["labels_changed_by_hand"], counts["labels_removed_by_hand"]) == (1, 1)


def test_mixed_labels_overrule_a_wrong_teacher_with_their_own_reasoning(stored):
    make, _ = stored
    recipe = make("mixed")
    branch(recipe)
    gold = read_judgments(recipe.data.gold.labels)
    write_jsonl(recipe.data.judgments, [judgment(pair, "B", "B is better.") for pair in gold])

    counts = balance(recipe).counts

    winners = Counter(label.winner for label in gold.values())
    sources = "gold_against_teacher", "both", "teacher"
    assert [counts[f"labels_from_{s}"] for s in sources] == [winners[w] for w in ("A", "B", "TIE")]
    rows = pq.read_table(recipe.data.corpus("reasoning", "train")).to_pylist()
    answers = [parse_verdict(row["completion"][0]["content"]) for row in rows]
    assert {(a.winner, a.reasoning == "B is better.") for a in answers} == {
        ("A", False),
        ("B", True),
    }
    assert "Two sources are mixed" in card(recipe)


def test_the_teachers_corpus_is_recorded_as_before_there_were_gold_labels(stored):
    make, _ = stored
    recipe = make()
    judge(recipe)
    counts = balance(recipe).counts

    record = json.loads(recipe.data.stage_record("balance").read_bytes())
    stored_settings = record["settings"]["balance"]
    assert (stored_settings.pop("labels"), stored_settings.pop("min_gap")) == ("teacher", None)
    assert stored_settings == {"analysis_share": 0.5}
    recipe.data.stage_record("balance").write_text(json.dumps(record))
    assert balance(recipe).seconds is None
    assert list(record["inputs"]) == ["runs.jsonl", "pairs.jsonl", "judgments.jsonl"]
    assert not any(name.startswith("labels_from") for name in counts)
    assert "gold" not in card(recipe)


def test_every_judge_is_measured_on_the_answers_of_offline_evaluation(stored):
    make, served = stored
    recipe = make()
    list(label_pairs(recipe, confirm=None))
    evaluate_offline(export(recipe))
    served.bodies.clear()

    counts = evaluate_gold(recipe).counts
    write_report(recipe)

    result = load_gold(recipe)
    assert not served.bodies
    assert (result.states, result.pairs, result.decisive_pairs) == (6, 18, 12)
    assert (result.candidates.coverage.mean, result.candidates.first_valid_coverage.mean) == (1, 0)
    assert [(m.judge, m.regret.mean) for m in result.judges] == [
        ("first_valid", 1),
        ("teacher", 0),
        *[("zero_shot", 1), ("distilled", 0)] * 2,
    ]
    assert [m.pair_accuracy.mean for m in result.judges[1:]] == [1, 0, 1, 0, 1]
    assert counts["states_where_the_teacher_is_not_independent_of_gold"] == 6
    assert "The teacher is not independent" in reports.html(recipe)
    assert len(reports.tables(recipe)["gold_accuracy"]) == 6
    assert evaluate_gold(recipe).seconds is None


def test_branches_of_other_candidates_are_refused(stored):
    make, _ = stored
    recipe = export(make("gold"))
    list(label_pairs(recipe, confirm=None))
    make("gold", more_runs=[run_of(task, "new", ("pwd", "ls")) for task in TASKS])

    with pytest.raises(DataError, match="lacks candidates"):
        evaluate_gold(recipe)
