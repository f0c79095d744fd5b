"""Whose labels stand: another server's, the first release's, and a person's."""

import json
from functools import partial

import pytest

from midharness.core.errors import DataError, ModelError
from midharness.core.records import Pair, Run, Step
from midharness.judging.prompts import Renderer
from midharness.stages import judge_questions
from midharness.stages.balance import balance
from midharness.stages.judge import estimate_judging, judge, judge_stage
from midharness.stages.judge_audit import audit_swaps
from midharness.store import label_file
from midharness.store.files import read_jsonl, write_jsonl
from tests.support.corpora import judgment
from tests.support.teacher_server import Error, TeacherServer, verdict
from tests.support.teacher_setup import (
    as_first_release,
    changed,
    judgments,
    made_up_runs,
    paired,
    recipe_for,
)


@pytest.fixture
def recipe(tmp_path, server):
    """Thirty pairs."""
    return paired(recipe_for(tmp_path, server.url), made_up_runs(tasks=6))


@pytest.fixture
def other():
    with TeacherServer(lambda _: verdict("TIE", 5, 5)) as server:
        yield server


def test_free_answers_of_another_server_are_redone(recipe, other, monkeypatch):
    recipe = changed(recipe, model="qwen", price=0)
    judge(recipe)
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)

    assert judge(changed(recipe, base_url=None)).counts["ties"] == other.calls == 30


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(("choice", "calls"), [("keep", 0), ("replace", 30)])
def test_paid_answers_of_another_server_wait_for_a_choice_that_sticks(
    recipe, server, other, choice, calls, is_old
):
    judge(recipe)
    if is_old:
        as_first_release(recipe)
        assert judge_stage(recipe).why_stale() is judge(recipe).seconds is None
    before, moved = judgments(recipe), changed(recipe, base_url=other.url)
    for ask in judge, estimate_judging:
        with pytest.raises(DataError, match=f"30 from {server.url}"):
            ask(moved)
    assert judgments(recipe) == before and judge_stage(moved).why_stale() == "address changed"
    assert estimate_judging(changed(moved, other_answers=choice)).calls == calls

    judge(changed(moved, other_answers=choice))

    assert judge(moved).seconds is None and (judgments(recipe) == before) == (choice == "keep")
    recipe.data.judgments.unlink()
    judge(moved)
    judge(recipe)
    assert (server.calls, other.calls, judgments(recipe)) == (30, calls, before)


def test_an_address_is_stored_without_its_secrets(recipe, server):
    url = server.url.replace("//", "//me:pass-word-1@") + "/?key=query-secret"
    server.answer = lambda *_: (401, Error(401, message=f"No entry to {url}").body(), {})
    server.batch_api.handle = server.answer

    with pytest.raises(ModelError) as halt:
        judge(changed(recipe, base_url=url))

    stored = "".join(path.read_text() for path in recipe.data_dir.rglob("*.json*")) + str(
        halt.value
    )
    assert server.url in stored and "pass-word" not in stored and "query-secret" not in stored


def test_answers_under_the_first_masking_are_not_bought_again(tmp_path, server, monkeypatch):
    secret = "ghp_" + "a1B2c3" * 6
    steps = [
        Step(command="export MAX_TOKEN=4096", observation=f"{secret[:9]}\x1b[31m{secret[9:]}"),
        Step(command="ls", candidates=["ls", "pwd", "date"]),
    ]
    recipe = paired(
        recipe_for(tmp_path, server.url), [Run(run_id="r", task_id="t", task="Go.", steps=steps)]
    )
    server.script = lambda received: "garbage" if received.number == 1 else None
    with monkeypatch.context() as patch:
        patch.setattr(judge_questions, "Renderer", partial(Renderer, masking=1))
        judge(recipe)
        audit_swaps(recipe, 2)
    as_first_release(recipe)
    before = judgments(recipe)
    recipe.data.judgments.unlink()
    (recipe.data_dir / "audit.jsonl").unlink()

    assert judge(recipe).counts["pairs_failed"] == 1 and judgments(recipe) == before
    assert audit_swaps(recipe, 2).counts["pairs_audited"] == 2 and server.calls == 5

    assert judge(recipe, retry_failed=True).counts["pairs_judged"] == 3
    assert [secret[9:] in received.text for received in server.requests] == [True] * 5 + [False]


def correct(recipe):
    """Changes one label, removes one and adds one. Returns those to stay, and the removed id."""
    first, removed, *rest = labels = judgments(recipe)
    done = {label.pair_id for label in labels}
    pending = next(p for p in read_jsonl(recipe.data.pairs, Pair) if p.pair_id not in done)
    mine = [judgment(first.pair_id, "A", "Mine."), judgment(pending.pair_id, "B", "Mine.")]
    write_jsonl(recipe.data.judgments, [*rest, *mine])
    return set(mine), removed.pair_id


@pytest.mark.parametrize("is_old", [False, True])
def test_corrections_stay_in_force_and_are_counted(recipe, server, is_old):
    judge(recipe, limit=10)
    if is_old:
        as_first_release(recipe)
    mine, removed = correct(recipe)
    assert estimate_judging(recipe).calls == 19

    for later in recipe, changed(recipe, effort="high"), recipe:
        counts = judge(later).counts
        assert mine < set(judgments(recipe)) and removed not in recipe.data.judgments.read_text()
        assert [counts[f"labels_{kind}_by_hand"] for kind in ("changed", "removed", "added")] == [
            1
        ] * 3

    assert (counts["pairs_judged"], server.calls, judge(recipe).seconds) == (29, 29 + 27, None)
    balance(recipe)
    card = (recipe.data.corpus_dir / "README.md").read_text()
    assert "1 changed, 1 added, 1 removed" in card and "no person" not in card
    recipe.data.judgments.unlink()
    assert judge(recipe).counts["pairs_judged"] == 30 and not mine & set(judgments(recipe))


def test_a_kill_while_labels_are_written_makes_no_label_a_correction(recipe, monkeypatch):
    judge(recipe, limit=10)
    mine, _ = correct(recipe)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(label_file, "write_jsonl", lambda *_: 1 / 0)
        judge(recipe)

    assert judge(recipe).counts["pairs_judged"] == 29 and mine < set(judgments(recipe))


def test_a_pair_that_is_labelled_twice_is_refused_with_its_lines(recipe, server):
    judge(recipe, limit=3)
    with recipe.data.judgments.open("a") as file:
        file.write("\n" + json.dumps(judgments(recipe)[1].model_dump()))

    for stage in judge, balance:
        with pytest.raises(DataError, match="twice, on lines 2 and 5"):
            stage(recipe)
    assert server.calls == 3
