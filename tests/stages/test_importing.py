import shutil
import sys
from types import SimpleNamespace

import pytest

from midharness.core.errors import DataError
from midharness.core.records import Run, Step
from midharness.environments.interface import Attempt, AttemptedTask, Attempts
from midharness.judging.prompts import Renderer
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format
from midharness.stages import collect as collecting
from midharness.stages.importing import import_runs
from midharness.store.files import exclusive, read_jsonl, write_jsonl
from midharness.store.run_table import RunTable
from midharness.trajectories.records import Transcript
from midharness.trajectories.run_store import edit_runs
from tests.support import trajectories as made
from tests.support.trajectories import FORMATS, trial, vanillux, write


@pytest.fixture
def recipe(make_recipe):
    return make_recipe()


def stored(recipe):
    return list(read_jsonl(recipe.data.runs, Run))


def contents(recipe):
    return recipe.data.runs.read_bytes(), recipe.data.transcripts.read_bytes()


def test_importing_again_or_from_a_copy_changes_nothing(recipe, tmp_path):
    for sample in FORMATS:
        write(tmp_path / "job" / sample.__name__ / "trajectory.json", sample())
    trial(tmp_path / "job/a__1", vanillux())
    assert import_runs(recipe, [tmp_path / "job"]).counts["runs_added"] == len(FORMATS) + 1
    before = contents(recipe)

    copy = shutil.copytree(tmp_path / "job", tmp_path / "moved here")
    again = import_runs(recipe, [tmp_path / "job", copy, recipe.data_dir])

    assert (again.seconds, again.counts["runs_added"]) == (None, 0)
    assert contents(recipe) == before


def test_the_order_of_importing_leaves_no_trace(make_recipe, tmp_path):
    trials = [trial(tmp_path / name, vanillux()) for name in ("b__1", "a__1", "c__1")]
    one, other = make_recipe(), make_recipe(data_dir=tmp_path / "other")
    import_runs(one, trials)
    for folder in reversed(trials):
        import_runs(other, [folder])
    assert contents(one) == contents(other)


def test_a_run_that_grew_keeps_its_candidates_and_never_shrinks(recipe, tmp_path):
    unstarted = trial(tmp_path / "0/a__1", None, reward=None)
    early = trial(tmp_path / "1/a__1", vanillux()[:3], reward=None)
    import_runs(recipe, [unstarted, early])
    step = {"command": "ls", "candidates": ["ls", None, "pwd"]}
    with edit_runs(recipe.data) as store:
        store.runs["a__1"] = Run(**{**dict(store.runs["a__1"]), "steps": [step]})

    counts = import_runs(recipe, [trial(tmp_path / "2/a__1", vanillux()), early, unstarted]).counts

    [run], [transcript] = stored(recipe), read_jsonl(recipe.data.transcripts, Transcript)
    assert (counts["runs_updated"], counts["runs_unchanged"]) == (1, 2)
    assert (run.reward, run.source, len(run.steps)) == (1, "vanillux2", 2)
    assert (run.steps[0].observation, run.steps[0].candidates) == ("output 0", ("ls", None, "pwd"))
    assert transcript.turn_starts == {0: 2, 1: 4}


def test_a_growing_file_without_a_run_id_stays_one_run(recipe, tmp_path):
    whole = made.mini_native()
    for value in whole | {"messages": whole["messages"][:3]}, whole:
        import_runs(recipe, [write(tmp_path / "run.json", value)])
    assert [len(run.steps) for run in stored(recipe)] == [2]


@pytest.mark.parametrize(("trajectory", "reward"), [(vanillux(["pwd"]), 1), (vanillux(), 0)])
def test_a_different_run_under_a_known_id_is_kept_too(recipe, tmp_path, caplog, trajectory, reward):
    import_runs(recipe, [trial(tmp_path / "1/a__1", vanillux())])
    [first] = stored(recipe)
    rival = trial(tmp_path / "2/a__1", trajectory, reward)

    assert import_runs(recipe, [rival]).counts["runs_renamed"] == 1
    assert import_runs(recipe, [rival]).seconds is None

    kept, renamed = stored(recipe)
    assert kept == first
    assert renamed.run_id.startswith("a__1~") and renamed.run_id in caplog.text
    transcripts = read_jsonl(recipe.data.transcripts, Transcript)
    assert [transcript.run_id for transcript in transcripts] == ["a__1", renamed.run_id]


@pytest.mark.parametrize("name", ["runs.jsonl", "."])
def test_a_data_folder_brings_its_transcripts_but_not_its_evaluations(make_recipe, tmp_path, name):
    source, target = make_recipe(), make_recipe(data_dir=tmp_path / "target")
    import_runs(source, [trial(tmp_path / "a__1", vanillux())])
    write_jsonl(source.data.online("base").runs, [Run(**made.plain())])

    import_runs(target, [source.data_dir / name])

    assert contents(target) == contents(source)


def test_damaged_transcripts_do_not_hold_back_their_runs(recipe, tmp_path, caplog):
    write_jsonl(tmp_path / "other/runs.jsonl", [Run(**made.plain())])
    (tmp_path / "other/transcripts.jsonl").write_text('{"run_id": "count__p"}\n')

    counts = import_runs(recipe, [tmp_path / "other/runs.jsonl"]).counts

    assert (counts["runs_added"], counts["unreadable"]) == (1, 1)
    assert "transcripts.jsonl" in caplog.text


def test_what_cannot_be_read_is_named_and_the_rest_goes_on(recipe, tmp_path, caplog):
    for name in "a__1", "b__1", "c__1":
        trial(tmp_path / "job" / name, vanillux())
    (tmp_path / "job/a__1/agent/trajectory.json").write_text('[{"role": "sys')
    (tmp_path / "job/b__1/result.json").write_text("[]")
    (tmp_path / "empty").mkdir()

    counts = import_runs(recipe, [tmp_path / name for name in ("job", "empty", "gone")]).counts

    assert (counts["runs_added"], counts["unreadable"]) == (1, 4)
    for words in "a__1/agent/trajectory.json", "b__1/result.json", "empty: holds no", "gone: No":
        assert words in caplog.text


def test_finding_nothing_is_an_error_that_writes_nothing(recipe, tmp_path):
    with pytest.raises(DataError, match="gone: No such file"):
        import_runs(recipe, [tmp_path / "gone"])
    assert not recipe.data.runs.exists()


def test_lone_surrogates_are_replaced_and_counted_up_to_the_prompt(recipe, tmp_path):
    messages = vanillux(["cat \udc80", "ls"])
    messages[3]["content"] = "bad \udc80, good \U0001f600"

    counts = import_runs(recipe, [trial(tmp_path / "a__1", messages)]).counts

    renderer = Renderer(load_prompt_format(Prompting()))
    context = renderer.context(list(stored(recipe)[0].states())[1])
    prompt = renderer.prompt(context, "ls", "pwd", "decision").messages()[1]["content"]
    assert counts["surrogates_replaced"] == 2
    assert "cat \ufffd" in prompt and "bad \ufffd, good \U0001f600" in prompt


def test_collecting_replaces_its_own_runs_and_spares_imported_ones(recipe, tmp_path, monkeypatch):
    import_runs(recipe, [trial(tmp_path / "a__1", vanillux())])

    def collect(run_id):
        attempt = Attempt(run=Run(**made.plain(run_id=run_id)), tournaments=(), seconds=None)
        place = SimpleNamespace(
            collection=lambda *_: {"name": run_id},
            attempt=lambda *_: Attempts([AttemptedTask("t", "", {}, [attempt])]),
        )
        monkeypatch.setattr(collecting, "environment_for", lambda _: place)
        return collecting.collect(recipe)

    collect("old")
    before = contents(recipe)
    with exclusive(recipe.data.runs), pytest.raises(DataError, match="Another midharness"):
        collect("new")
    assert contents(recipe) == before

    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        save = RunTable.save
        killed.setattr(
            RunTable, "save", lambda table: save(table) or ("killed" in table and sys.exit())
        )
        collect("killed")
    collect("new")
    assert [run.run_id for run in stored(recipe)] == ["a__1", "new"]
    assert [t.run_id for t in read_jsonl(recipe.data.transcripts, Transcript)] == ["a__1"]
    assert collect("new").seconds is None
    recipe.data.runs.unlink()
    assert collect("new").seconds is not None


def test_a_record_lost_to_a_kill_is_written_by_the_next_import(recipe, tmp_path):
    import_runs(recipe, [trial(tmp_path / "a__1", vanillux())])
    recipe.data.stage_record("import").unlink()

    import_runs(recipe, [tmp_path / "a__1"])

    assert recipe.data.stage_record("import").exists()


def test_a_command_stored_cut_at_a_quoted_tag_is_still_the_same_run(recipe, tmp_path):
    for command in "cat <<E", "cat <<E\n</think>\nE":
        import_runs(recipe, [trial(tmp_path / "a__1", vanillux([command]))])

    (run,) = stored(recipe)
    assert (run.steps[0].command, run.steps[0].candidates) == ("cat <<E", ("cat <<E",))


def test_a_session_keeps_every_action_and_instruction(recipe, tmp_path):
    import_runs(recipe, [write(tmp_path / "run.json", made.session())])

    [run] = stored(recipe)
    assert run.task == made.TASK
    assert [(step.follow_ups, step.command, step.observation) for step in run.steps] == [
        ((), "[call] write\npath: a.txt\ncontent:\n```\none\ntwo\n```", "written"),
        ((), "ls", "a.txt"),
        ((), "[final answer]\n```\nIt has two lines.\n```", ""),
        (("Now delete it.",), "rm a.txt", ""),
        ((), "[final answer]\n```\nDeleted.\n```", None),
    ]
    assert all(step.candidates == (step.command,) for step in run.steps)
    assert recipe.data.runs.read_text().count("follow_ups") == 1


def as_first_read(recipe, path, task, *more_samples):
    """Stores the file's shell commands alone, as version 0.1 did."""
    import_runs(recipe, [path])
    [run] = stored(recipe)
    steps = [
        Step(command=s.command, observation=s.observation, candidates=(s.command, *more_samples))
        for s in run.steps
        if not s.command.startswith("[")
    ]
    write_jsonl(recipe.data.runs, [run.model_copy(update={"task": task, "steps": tuple(steps)})])
    return run


@pytest.mark.parametrize(
    "messages",
    [
        made.session(),
        made.session()[1:],
        [made.user("Look."), made.calls("ls"), made.result("a"), made.says("Done.")],
    ],
)
def test_a_run_with_samples_stays_as_it_was_first_read(recipe, tmp_path, messages):
    path = write(tmp_path / "run.json", messages)
    as_first_read(recipe, path, messages[0]["content"], "pwd")
    before = contents(recipe)

    counts = import_runs(recipe, [path]).counts

    assert contents(recipe) == before
    assert counts["runs_kept_as_first_read"] == counts["runs_unchanged"] == 1


def test_a_run_without_samples_takes_the_new_reading(recipe, tmp_path):
    path = write(tmp_path / "run.json", made.session())
    whole = as_first_read(recipe, path, made.session()[0]["content"])

    assert import_runs(recipe, [path]).counts["runs_updated"] == 1
    assert stored(recipe) == [whole]


def test_a_run_that_was_told_something_else_is_another_run(recipe, tmp_path):
    other = made.session()
    other[7] = made.user("Keep it.")
    paths = [write(tmp_path / "a.json", made.session()), write(tmp_path / "b.json", other)]

    assert import_runs(recipe, paths).counts["runs_added"] == 2
