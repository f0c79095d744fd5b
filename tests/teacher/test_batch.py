"""The Batch API: shards, partial results and uncertain submissions."""

import time

import pytest

from midharness.core.errors import ModelError
from midharness.stages.judge import estimate_judging, judge
from tests.support.teacher_server import Error
from tests.support.teacher_setup import (
    changed,
    failures,
    judgments,
    made_up_runs,
    paired,
    recipe_for,
    start_judge,
)


@pytest.fixture
def recipe(tmp_path, server):
    """Ten pairs."""
    return paired(recipe_for(tmp_path, server.url, api="batch"), made_up_runs(tasks=2))


def uploads(server):
    api = server.batch_api
    return [api.files[batch["input_file_id"]] for batch in api.batches.values()]


def sizes(server):
    return [upload.count(b"\n") for upload in uploads(server)]


def kill_once_submitted(recipe, server):
    """The judge dies without ever learning the id of the batch that it made."""
    api, before = server.batch_api, len(server.batch_api.batches)
    api.create_faults = ["drop"]
    process = start_judge(changed(recipe, batch={"poll_seconds": 60}), server, until_calls=0)
    while len(api.batches) == before and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() < 0


def test_shards_stay_within_their_count(recipe, server):
    judge(changed(recipe, batch={"max_requests": 4, "max_open": 2, "poll_seconds": 0.01}))

    assert sizes(server) == [4, 4, 2] and len(judgments(recipe)) == 10


def test_shards_stay_within_their_size(recipe, server):
    judge(changed(recipe, batch={"max_megabytes": 0.01, "poll_seconds": 0.01}))

    assert all(len(upload) <= 10_000 for upload in uploads(server))
    assert sizes(server) == [3, 3, 3, 1]


def test_results_join_by_id_and_a_missing_one_stays_pending(recipe, server, tmp_path):
    live = paired(recipe_for(tmp_path / "live", server.url), made_up_runs(tasks=2))
    judge(live)
    server.batch_api.lost_results = 1

    with pytest.raises(ModelError, match="1 pairs got no reply"):
        judge(recipe)

    assert len(set(judgments(recipe)) & set(judgments(live))) == 9 and failures(recipe) == []
    assert judge(recipe).counts["assumed_usd"] > 0
    assert judgments(recipe) == judgments(live) and sizes(server) == [10, 1]


def test_an_expired_batch_keeps_its_finished_part_and_resubmits_the_rest(recipe, server):
    server.batch_api.endings = [("expired", 7)]

    counts = judge(recipe).counts

    assert sizes(server) == [10, 3] and counts["pairs_judged"] == server.calls == 10
    assert counts["spent_usd"] == pytest.approx(server.bill)


@pytest.mark.parametrize(
    ("ending", "kept", "named"), [("cancelled", 7, "cancelled"), ("failed", 0, "token_limit")]
)
def test_a_cancelled_or_failed_batch_is_not_resubmitted_unasked(
    recipe, server, ending, kept, named
):
    server.batch_api.endings = [(ending, kept)]

    with pytest.raises(ModelError, match=named):
        judge(recipe)

    assert sizes(server) == [10] and len(judgments(recipe)) == kept
    assert judge(recipe).counts["spent_usd"] == pytest.approx(server.bill)


@pytest.mark.parametrize("fault", ["drop", Error(500)])
def test_an_uncertain_submission_makes_exactly_one_batch(recipe, server, fault):
    server.batch_api.create_faults = [fault]

    assert judge(recipe).counts["spent_usd"] == pytest.approx(server.bill)
    assert sizes(server) == [10]


def test_a_refused_submission_halts_and_costs_nothing(recipe, server):
    server.batch_api.create_faults = [Error(400, "billing_hard_limit_reached")]

    with pytest.raises(ModelError, match="billing_hard_limit_reached"):
        judge(recipe)

    assert estimate_judging(recipe).spent_usd == 0 and sizes(server) == []


def test_a_restart_adopts_its_batch_whatever_the_transport_is_now(recipe, server, tmp_path):
    kill_once_submitted(recipe, server)
    # Someone else's batches push ours off the first page of the list.
    other = changed(recipe, batch={"max_requests": 2, "poll_seconds": 0.01})
    judge(paired(other.model_copy(update={"data_dir": tmp_path / "other"}), made_up_runs()))
    assert estimate_judging(recipe).calls == 0

    assert judge(changed(recipe, api="responses")).counts["pairs_judged"] == 10
    assert sizes(server) == [10, 2, 2, 1] and server.calls == 15


def test_a_batch_of_another_account_is_bought_again_only_on_request(recipe, server, monkeypatch):
    judge(recipe, limit=4)
    kill_once_submitted(recipe, server)
    monkeypatch.setenv("TEACHER_KEY", "another-account")

    with pytest.raises(ModelError, match=r"6 calls.*--abandon-batches"):
        judge(recipe)

    assert sizes(server) == [4, 6] and len(judgments(recipe)) == 4
    counts = judge(recipe, abandon_batches=True).counts
    assert sizes(server) == [4, 6, 6] and counts["pairs_judged"] == 10 and counts["assumed_usd"] > 0


def test_a_saved_batch_that_is_gone_keeps_the_downloaded_labels(recipe, server):
    def lose_the_second_batch(_):
        server.batch_api.owners.pop("batch-1", None)

    server.script = lose_the_second_batch

    with pytest.raises(ModelError, match="does not know batch-1"):
        judge(changed(recipe, batch={"max_requests": 7, "poll_seconds": 0.01}))

    assert sizes(server) == [7, 3] and len(judgments(recipe)) == 7
