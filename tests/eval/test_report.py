import json
import os
import subprocess
import sys
from itertools import pairwise

import pytest
from markupsafe import Markup

from midharness.core.estimates import Estimate
from midharness.core.figures import number
from midharness.core.records import Pair, Run, Step
from midharness.stages.judge import judge
from midharness.store.files import read_jsonl, write_json, write_jsonl, write_text
from midharness.store.stage import Stage
from midharness_eval.report import sampling
from midharness_eval.report.geometry import Axis
from midharness_eval.report.shown import TEXT_CHARS
from midharness_eval.report.stage import write_report
from midharness_eval.results import Review, ReviewedPair, load_answers
from tests.support.corpora import judged, with_corpus
from tests.support.reports import (
    browsable,
    estimate,
    html,
    tables,
    verdict,
    with_agreement,
    with_answers,
    with_online,
)
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import made_up_runs, paired, recipe_for


def words(recipe):
    write_report(recipe)
    return Markup(html(recipe).split("<main>")[1].split("</main>")[0]).striptags()


def statuses(recipe):
    write_report(recipe)
    return {row["stage"]: row["status"] for row in tables(recipe)["stages"]}


def test_an_empty_folder_reports_that_nothing_has_run(make_recipe):
    recipe = make_recipe()

    assert set(statuses(recipe).values()) == {"not run"}
    assert "Not run: pairs, judge, balance, train reasoning" in words(recipe)
    assert {level["count"] for level in tables(recipe)["funnel"]} == {None}


def test_the_report_is_current_until_something_that_it_shows_changes(make_recipe):
    recipe = with_corpus(make_recipe(), made_up_runs(tasks=6))
    write_report(recipe)
    assert write_report(recipe).seconds is None

    with_online(recipe, "base", 0.5)
    assert write_report(recipe).seconds is not None
    with_online(recipe, "base", 0.25)
    assert "25.0%" in words(recipe)


def test_the_funnel_accounts_for_every_pair(make_recipe):
    odd = [Step(command="ls", candidates=["ls", "ls", None])]
    runs = made_up_runs(tasks=12, steps=2)
    twin = runs[0].model_copy(update={"run_id": "twin"})
    recipe = with_corpus(
        make_recipe(), [*runs, twin, Run(run_id="odd", task_id="odd", task="List.", steps=odd)]
    )

    page = words(recipe)

    levels = tables(recipe)["funnel"]
    assert [level["count"] for level in levels[:5]] == [14, 27, 133, 130, 120]
    for level, following in pairwise(levels[3:]):
        dropped = sum(remark["count"] for remark in level["remarks"] if remark["is_drop"])
        assert level["count"] - dropped == following["count"]
    assert "1 held no command that parses" in page
    assert "10 were met again in another run" in page


def test_spend_is_the_ledgers_and_a_pilot_is_unfinished(tmp_path):
    with TeacherServer() as server:
        recipe = paired(recipe_for(tmp_path, server.url), made_up_runs(tasks=2))
        counts = judge(recipe, limit=4).counts

    assert statuses(recipe)["judge"] == "unfinished"
    assert tables(recipe)["spend"][0]["spent_usd"] == pytest.approx(counts["spent_usd"])
    assert [row["calls"] for row in tables(recipe)["teacher_calls"]] == [4]
    assert "6 still wait for the teacher" in words(recipe)
    assert "model-labelled, by gpt-5.6-sol" in words(recipe)


def test_a_borrowed_corpus_is_read_from_its_own_folder(make_recipe, tmp_path):
    source = with_corpus(make_recipe(), made_up_runs(tasks=6))
    recipe = make_recipe(data_dir=tmp_path / "small", corpus_from=source.data_dir)

    assert write_report(recipe).counts["states_shown"] == 6
    assert tables(recipe)["funnel"][0]["count"] == 6
    assert not (source.data_dir / "report.html").exists()


def test_changed_runs_are_flagged_and_never_shown_with_old_labels(make_recipe):
    recipe = judged(make_recipe(), made_up_runs(tasks=3))
    write_jsonl(recipe.data.runs, [made_up_runs()[0], made_up_runs(tasks=2, task_chars=60)[1]])

    assert statuses(recipe)["pairs"] == "out of date"
    assert "2 belong to runs that have changed" in words(recipe)
    assert len(browsable(recipe)["states"]) == 1


def test_an_online_setting_that_cannot_be_compared_is_named(make_recipe):
    recipe = make_recipe()
    for setting in "base", "majority":
        Stage(setting, recipe.data.stage_record(f"online-{setting}"), {}).run(dict)
    with_online(recipe, "majority", 0.4, conditions="other tasks")
    os.utime(recipe.data.online("majority").result, (0, 0))
    with_online(recipe, "base", 0.5)

    assert "Left out: eval online majority." in words(recipe)
    assert [row["setting"] for row in tables(recipe)["online"]] == ["base"]


def test_the_review_is_model_labelled_and_stands_beside_its_pair(make_recipe):
    recipe = with_corpus(make_recipe(), made_up_runs(tasks=6))
    with_answers(recipe, "reasoning", lambda *_: verdict("A"))
    with_agreement(recipe, "reasoning", 0.5, 0.6)
    case = ReviewedPair(
        pair_id=next(load_answers(recipe, "reasoning")).pair.pair_id,
        verifier="distilled",
        teacher_is_clearly_right=True,
        category="action_phase",
        explanation="Too early.",
    )
    counts = {"disagreements": 3, "unanswered": 2, "teacher_not_clearly_right": 0}
    verifiers = {"distilled": counts | {"categories": {"action_phase": 1}}}
    review = Review(variant="reasoning", model="reviewer", verifiers=verifiers, cases=[case])
    write_json(recipe.data.offline("reasoning").review, review)

    assert "categories are model-labelled" in words(recipe)
    assert sum(row["cases"] for row in tables(recipe)["failure_review"]) == 3
    assert "Model-labelled review: action phase. Too early." in html(recipe)


@pytest.mark.parametrize(
    ("difference", "claim"),
    [
        (estimate(0.07), "the agent solves more tasks"),
        (estimate(-0.07), "the agent solves fewer tasks"),
        (estimate(0.04), "Pass@1 does not clearly change"),
        (Estimate(mean=0.5), "Pass@1 does not clearly change"),
    ],
)
def test_the_headline_claims_only_what_the_interval_supports(make_recipe, difference, claim):
    recipe = make_recipe()
    with_online(recipe, "base", 0.5)
    with_online(recipe, "distilled-decision", 0.5 + difference.mean, difference)
    with_agreement(recipe, "reasoning", 0.59, 0.75)

    assert words(recipe).startswith(
        "With the distilled reasoning verifier, the chosen action scores higher with the teacher. "
        f"With the distilled decision-only verifier, {claim}."
    )


def test_an_unknown_cost_is_not_zero(make_recipe):
    recipe = make_recipe()
    with_online(recipe, "base", 0.5, usd=0.044)
    with_online(recipe, "distilled-decision", 0.6, estimate(0.1))

    page = words(recipe)

    assert "$0.044 → not measured" in page
    assert "This cost was not measured for distilled-decision." in page
    assert [row["reference_usd"] for row in tables(recipe)["online"]] == [0.044, None]


def test_a_loss_that_is_no_number_is_counted_and_not_drawn(make_recipe):
    recipe = make_recipe()
    history = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": float("nan")}, {"step": 2}]
    path = recipe.checkpoints.adapter("decision") / "trainer_state.json"
    write_text(path, json.dumps({"log_history": history}))

    assert "1 of the logged values are not numbers" in words(recipe)
    assert [row["loss"] for row in tables(recipe)["training_curves"]] == [2.0, None]
    assert html(recipe).count("<circle") == 1


def test_credentials_are_masked_before_a_text_is_cut(make_recipe):
    token, password = "ghp_" + "a1B2c3" * 6, "sw0rdfish-42"
    across_the_cut = f"{'.' * (TEXT_CHARS // 2 - 20)} {token} {'.' * 9_000}"
    steps = [
        Step(command=f"login {password}", observation=across_the_cut, candidates=["a", "b"]),
        Step(command=f"export DB_PASSWORD={password}", candidates=["a", f"echo {token}"]),
    ]
    run = Run(run_id="run", task_id="task", task=f"Use {token}", steps=steps)
    recipe = judged(make_recipe(), [run], reasoning=lambda _: f"It shows {password}.")
    recipe.data.transcripts.write_text('{"reasoning": "private thoughts"}\n')

    assert "1 texts of over 4,000 characters lose their middle" in words(recipe)
    for hidden in token[:10], password, "private thoughts":
        assert hidden not in html(recipe)
    assert "login [credential 2]" in html(recipe)


def test_a_steps_text_is_stored_once(make_recipe):
    recipe = judged(make_recipe(), made_up_runs(steps=9))

    assert write_report(recipe).counts["states_shown"] == 9
    assert html(recipe).count("Part 0: ") == 1


def test_disagreements_come_first_when_states_must_be_left_out(make_recipe, monkeypatch):
    runs = made_up_runs(tasks=20, steps=3)
    recipe = with_corpus(make_recipe(balance={"analysis_share": 0.5}), runs)
    disputed = {p.pair_id for p in read_jsonl(recipe.data.pairs, Pair) if p.step == 2}

    def answer(_, pair, teacher):
        other = "B" if teacher.winner == "A" else "A"
        return verdict(other if pair.pair_id in disputed else teacher.winner)

    with_answers(recipe, "reasoning", answer)
    monkeypatch.setattr(sampling, "STATE_BYTES", 25_000)

    page, shown = words(recipe), browsable(recipe)

    analysis = [state for state in shown["states"] if state["source"] == "analysis tasks"]
    assert {state["step"] for state in analysis} == {2}
    assert f"{len(shown['states'])} of 60 states: {len(analysis)} of 30 from analysis" in page
    assert len(json.dumps(shown, separators=(",", ":"))) <= 25_000


def test_writing_loads_neither_torch_nor_wandb(make_recipe):
    recipe = with_corpus(make_recipe(), made_up_runs(tasks=6))
    program = (
        "import sys; from midharness.recipe.recipe import Recipe\n"
        "from midharness_eval.report import write_report\n"
        "write_report(Recipe.model_validate_json(sys.argv[1]))\n"
        "print({'torch', 'wandb'} & set(sys.modules))"
    )

    output = subprocess.check_output([sys.executable, "-c", program, recipe.model_dump_json()])

    assert output.strip() == b"set()"


def test_tables_go_to_wandb_when_the_recipe_asks(make_recipe, monkeypatch, tmp_path):
    import wandb

    for name in "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR":
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    recipe = make_recipe(train={"trainer": {"report_to": ["wandb"]}})
    with_online(recipe, "base", 0.5)

    write_report(recipe)
    wandb.teardown()

    [path] = recipe.data_dir.glob("wandb/offline-run-*/files/media/table/online_*.json")
    table = json.loads(path.read_bytes())
    row = dict(zip(table["columns"], table["data"][0], strict=True))
    assert (row["setting"], row["pass_at_1"], row["pass_at_1_low"]) == ("base", 0.5, 0.45)


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([], "0 0.2"), ([3, 47], "0 10 20 30 40 50"), ([-0.3, 0.5], "-0.4 -0.2 0 0.2 0.4 0.6")],
)
def test_an_axis_covers_zero_and_its_values(values, ticks):
    assert " ".join(Axis.covering("", values, number).ticks.values()) == ticks


def test_the_first_screen_says_what_serve_takes(make_recipe):
    recipe = make_recipe(verifier={"kind": "zero-shot"})

    assert "Which to serve: serve takes the zero-shot reasoning verifier" in words(recipe)[:200]


@pytest.mark.parametrize(("epochs", "trained_on"), [(0.24, 240), (2, 1_000)])
def test_training_shows_the_rows_that_it_reached(make_recipe, epochs, trained_on):
    recipe = make_recipe()
    Stage("train", recipe.checkpoints.stage_record("train-decision"), {}).run(
        lambda: {"rows": 1_000}
    )
    path = recipe.checkpoints.adapter("decision") / "trainer_state.json"
    write_text(path, json.dumps({"log_history": [], "epoch": epochs}))

    write_report(recipe)

    assert tables(recipe)["training"][0]["rows_trained_on"] == trained_on
    assert ("760 or so were not trained on" in words(recipe)) == (epochs < 1)


@pytest.mark.parametrize(
    ("settings", "claim"),
    [
        ({"kind": "given"}, "given by the user"),
        ({"kind": "openai", "teacher": {"model": "m"}, "mode": "listwise"}, "in one call a state"),
    ],
)
def test_the_origin_of_the_labels_includes_corrections(make_recipe, settings, claim):
    recipe = make_recipe()
    judging = Stage("judge", recipe.data.stage_record("judge"), settings)
    judging.run(lambda: {"labels_changed_by_hand": 2, "pairs_pending": 1})

    page = words(recipe)

    assert claim in page and "a person corrected labels by hand (2 changed)" in page
    assert "no person checked" not in page


def test_a_run_is_read_through_once_however_many_states_it_has(make_recipe, monkeypatch):
    recipe = judged(make_recipe(), made_up_runs(steps=30))
    passes, states = [], Run.states
    monkeypatch.setattr(Run, "states", lambda run: passes.append(run) or states(run))

    assert write_report(recipe).counts["states_shown"] == 30
    assert len(passes) == 1
