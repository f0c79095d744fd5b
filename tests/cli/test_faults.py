"""Kills, a full disk and changed settings, through the command line. See benchmarks/faults.py."""

import errno
import io
import json
import random
import re
import shutil
import sys
from tempfile import TemporaryFile
from types import SimpleNamespace

import pytest

from midharness.core.records import Step
from midharness.stages.judge import judge
from midharness.store.files import atomic
from midharness.store.journal import Journal
from midharness.train.checkpoints import last_complete, mark_complete
from tests.support import faults
from tests.support.faults import STAGES, Fault, command, restore, results
from tests.support.teacher_setup import judgments, made_up_runs, paired, recipe_for


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """An unbroken run, with a copy of its folder from before and after each stage."""
    root = tmp_path_factory.mktemp("faults")
    work, stages = root / "my work", {}
    with faults.servers() as (teacher, models):
        faults.set_up(work, faults.small_model(root / "model"), teacher, models)
        after = shutil.copytree(work, root / "start")
        for stage, arguments in STAGES.items():
            ending = command(work, arguments)
            assert ending.code == 0, ending.output
            before, after = after, shutil.copytree(work, root / stage)
            stages[stage] = before, ending, after
        yield SimpleNamespace(work=work, stages=stages, finished=after)


@pytest.mark.parametrize("stage", STAGES)
def test_after_a_full_disk_and_kills_the_next_run_gives_the_same_result(pipeline, stage):
    work, (before, clean, after), rng = pipeline.work, pipeline.stages[stage], random.Random(stage)
    restore(before, work)

    full = command(work, STAGES[stage], Fault(file_bytes=rng.randint(100, 400)))
    assert full.code == 1 and faults.is_clear(full), full.output
    assert results(before).items() <= results(work).items()
    killed = command(
        work, STAGES[stage], Fault(kill_at_change=rng.randint(2, clean.changes // 2 + 2))
    )
    assert killed.code < 0, killed.output
    seconds = rng.uniform(0.001, clean.cpu_seconds)
    assert command(work, STAGES[stage], Fault(kill_after_cpu_seconds=seconds)).code <= 0
    again = command(work, STAGES[stage])

    assert again.code == 0, again.output
    assert results(work) == results(after)


def status(work, *options):
    ending = command(work, ["status", "recipe.yaml", "--json", "--no-check", *options])
    assert ending.code == ending.changes == 0, ending.output
    return {stage["name"]: stage for stage in json.loads(ending.output)["stages"]}


def run_as_foretold(work, *options):
    """Holds `run` to the order and the states that `status` gave before it."""
    states = {name: stage["state"] for name, stage in status(work, *options).items()}
    ending = command(work, ["run", "recipe.yaml", *options])
    summary = dict(re.findall(r"(?m)^(\w[^(:\n]*) \((current|[\d.]+ s)\)", ending.output))

    # `run` names resample only when it has something to do.
    if "resample" not in summary:
        assert states.pop("resample", "done") in ("done", "waiting")
    assert list(summary) == list(states), ending.output
    for name, state in states.items():
        assert state == "waiting" or (state == "done") == (summary[name] == "current"), name
    return ending


def test_status_foretells_a_run_of_two_rounds_with_gold_labels_and_unseen_families(pipeline):
    work = pipeline.work
    restore(pipeline.finished, work)
    (work / "data/stages/collect.json").unlink()  # Lets collect replace runs that were judged.
    options = (
        *("--set=gold={rollouts: 1, tasks: analysis}", "--set=rounds=[{gold: null}]"),
        *("--set=eval.unseen_families=[count-words]", "--set=verifier.variant=decision"),
    )

    assert run_as_foretold(work, *options).code == 0
    assert "Out of date" not in (work / "data" / "round-2" / "report.html").read_text()
    (work / "data" / "round-2" / "offline" / "decision.json").unlink()
    found = status(work, *options)

    assert {"branch", "eval gold", "eval online base, unseen families, round 2"} < found.keys()
    assert found["eval offline decision, round 2"]["detail"].startswith("decision.json is missing")
    assert found["report, round 2"]["detail"] == "for eval offline decision, round 2"
    assert run_as_foretold(work, *options).code == 0
    finished = command(work, ["status", "recipe.yaml", "--no-check", *options]).output
    assert re.search(r"Next: midharness serve .* --set=round=2\n", finished), finished


def test_status_names_pending_pairs_and_a_checkpoint(pipeline):
    work = pipeline.work
    restore(pipeline.stages["judge"][0], work)
    command(work, [*STAGES["judge"], "--limit=1"])
    judging = status(work)["judge"]
    assert judging["state"] == "partly done" and judging["detail"].endswith("pairs are pending")

    before, clean, _ = pipeline.stages["train"]
    restore(before, work)
    command(work, STAGES["train"], Fault(kill_at_change=clean.changes // 2))
    training = status(work)["train decision"]
    assert training["state"] == "partly done"
    assert f"Resuming from {training['detail'].split()[0]}." in run_as_foretold(work).output


def test_run_writes_the_record_of_a_resample_that_was_killed_after_saving(pipeline):
    work, (before, clean, after) = pipeline.work, pipeline.stages["resample"]
    record, runs = "data/stages/resample.json", "data/runs.jsonl"
    for change in range(clean.changes, 0, -1):
        restore(before, work)
        command(work, STAGES["resample"], Fault(kill_at_change=change))
        if not (work / record).exists():
            break
    assert results(work)[runs] == results(after)[runs]

    run_as_foretold(work)

    assert results(work).keys() == results(pipeline.finished).keys()


ONLINE = "online-distilled-decision"
FROM_EXPORT = f"export-decision offline-decision {ONLINE} report"
FROM_BALANCE = f"balance train-decision {FROM_EXPORT}"


@pytest.mark.parametrize(
    ("changes", "redone"),
    [
        (
            "generator.concurrency=2 teacher.concurrency=2 teacher.budget_usd=2000 "
            "train.trainer.logging_steps=3 train.pass_tokens=9999 verifier.concurrency=2 "
            "verifier.timeout_seconds=50 train.reasoning.max_steps=1 eval.review.cases=1 "
            "teacher.api=chat",
            "",
        ),
        ("seed=1", f"collect pairs judge {FROM_BALANCE} online-base"),
        ("generator.n=4", f"collect resample pairs judge {FROM_BALANCE} online-base"),
        ("pairs.both_orders=true", f"pairs judge {FROM_BALANCE}"),
        ("prompt.history_chars=400", f"judge {FROM_BALANCE}"),
        # This teacher's verdicts stay the same, and a task never changes sides.
        ("teacher.effort=high", "judge report"),
        ("balance.analysis_share=0.2", "balance report"),
        ("train.lora.r=2", f"train-decision {FROM_EXPORT}"),
        ("verifier.pivots=2 verifier.step_seconds=100", f"{ONLINE} report"),
        ("eval.states=1", "offline-decision report"),
        ("eval.runs=2", f"online-base {ONLINE} report"),
    ],
    ids=lambda text: text.partition("=")[0][:25],
)
def test_a_setting_redoes_exactly_the_stages_that_depend_on_it(pipeline, changes, redone):
    def written():
        return {p.stem: p.stat().st_mtime_ns for p in pipeline.work.glob("*/stages/*.json")}

    restore(pipeline.finished, pipeline.work)
    before = written()

    if "collect" in redone:  # Lets it replace runs that were judged.
        (pipeline.work / "data/stages/collect.json").unlink()
    ending = run_as_foretold(pipeline.work, *(f"--set={c}" for c in changes.split()))

    assert ending.code == 0, ending.output
    assert {stage for stage, _ in written().items() - before.items()} == set(redone.split()), (
        ending.output
    )


class FillingFile(io.FileIO):
    """Takes `room` more bytes, as a disk does that is nearly full."""

    room = 0

    def write(self, content):
        if not self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = super().write(content[: self.room])
        self.room -= written
        return written


def test_an_entry_that_did_not_fit_leaves_no_trace_once_there_is_room(tmp_path):
    path = tmp_path / "steps.jsonl"
    with FillingFile(path, "a+") as file, Journal(path, Step) as journal:
        journal._file, file.room = file, 80
        journal.append(Step(command="first"))
        with pytest.raises(OSError, match=r"steps\.jsonl"):
            journal.append(Step(command="too much"))
        file.room = 1000
        journal.append(Step(command="third"))

    assert [step.command for step in journal] == ["first", "third"]


def test_a_disk_that_fills_up_costs_no_reply_in_flight(tmp_path, server, monkeypatch):
    recipe = paired(recipe_for(tmp_path, server.url, concurrency=4), made_up_runs(tasks=4))
    server.latency, spares, append = 0.02, [], Journal.append

    def spare(**options):
        spares.append(TemporaryFile(**options))  # noqa: SIM115
        return spares[0]

    def append_if_room(journal, entry):
        if server.calls > 6 and entry.root.event == "settled" and not spares[0].closed:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(journal, entry)

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr("midharness.teacher.ledger.TemporaryFile", spare)
        full.setattr(Journal, "append", append_if_room)
        judge(recipe)
    assert server.calls < 20

    assert judge(recipe).counts["assumed_usd"] == 0
    assert len(judgments(recipe)) == server.calls == 20


def test_a_folder_is_replaced_before_the_old_one_is_deleted(tmp_path, monkeypatch):
    (tmp_path / "adapter").mkdir()
    monkeypatch.setattr(shutil, "rmtree", lambda _: sys.exit("Killed while deleting."))

    with pytest.raises(SystemExit), atomic(tmp_path / "adapter") as draft:
        draft.mkdir()
        (draft / "weights").write_text("new")

    assert (tmp_path / "adapter" / "weights").read_text() == "new"


def test_resuming_passes_over_stray_folders_and_a_torn_mark(tmp_path):
    for step in 2, 10:
        (tmp_path / f"checkpoint-{step}").mkdir()
        mark_complete(tmp_path, step, {})
    shutil.copytree(tmp_path / "checkpoint-10", tmp_path / "checkpoint-10 copy")
    (tmp_path / "checkpoint-10" / ".DS_Store").touch()
    assert last_complete(tmp_path).name == "checkpoint-10"

    (tmp_path / "checkpoint-10" / "complete.json").write_text('{"sizes"')
    assert last_complete(tmp_path).name == "checkpoint-2"
