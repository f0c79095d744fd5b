from collections import Counter
from contextlib import suppress

import pytest

from midharness.core.errors import DataError, ModelError
from midharness.core.records import Run
from midharness.recipe.sections import Resample
from midharness.stages.importing import import_runs
from midharness.stages.pairs import pairs
from midharness.stages.resample import needs_resampling, resample
from midharness.store.files import read_jsonl
from tests.support import trajectories as made
from tests.support.sampling_server import sampling_server
from tests.support.trajectories import SECRET, calls, says, trial, vanillux, write

server = pytest.fixture(sampling_server)


@pytest.fixture
def recipe_with(make_recipe, server):
    def make(max_states=None, **generator):
        url = f"http://127.0.0.1:{server.server_port}/v1"
        generator = {"base_url": url, "n": 4, "concurrency": 1, **generator}
        return make_recipe(generator=generator, resample={"max_states": max_states})

    return make


@pytest.fixture
def job(recipe_with, tmp_path):
    """Three tasks, with one run of four steps each."""
    for task in "abc":
        trial(tmp_path / f"job/{task}__1", vanillux(["w", "x", "y", "z"], task=task))
    import_runs(recipe_with(), [tmp_path / "job"])
    return tmp_path / "job"


def candidates(recipe):
    return {
        (run.task_id, index): step.candidates
        for run in read_jsonl(recipe.data.runs, Run)
        for index, step in enumerate(run.steps)
    }


def resampled(recipe):
    return {place for place, samples in candidates(recipe).items() if len(samples) > 1}


def test_recorded_messages_are_replayed_in_order_and_samples_appended(recipe_with, server, job):
    recipe, server.cut_off = recipe_with(), 1
    assert needs_resampling(recipe)

    counts = resample(recipe).counts

    recorded = vanillux(["w", "x", "y", "z"], task="a")
    assert [r["messages"] for r in server.requests[:4]] == [recorded[:n] for n in (2, 4, 6, 8)]
    first = server.requests[0]
    assert (first["n"], first["temperature"]) == (3, 0.8)
    assert first["tools"][0]["function"]["name"] == "bash"
    seed = first["seed"]
    assert candidates(recipe)["a", 0] == ("w", f"echo {seed} 0", None, f"echo {seed} 2")
    assert len({request["seed"] for request in server.requests}) == 12
    assert (counts["candidates_added"], counts["cut_off_candidates"]) == (36, 12)
    assert SECRET not in recipe.data.runs.read_text()


@pytest.mark.parametrize("opening", [["developer"], ["system", "developer"], ["system", "system"]])
def test_instructions_are_sent_as_qwens_template_takes_them(recipe_with, server, tmp_path, opening):
    _, *turns = vanillux(["w", "x"])
    rules = [{"role": role, "content": f"Rule {n}."} for n, role in enumerate(opening)]
    reminder = {"role": "system", "content": "Be brief."}
    write(tmp_path / "log.json", [*rules, *turns[:3], reminder, *turns[3:]])
    import_runs(recipe_with(), [tmp_path / "log.json"])

    resample(recipe_with())

    system, *rest = server.requests[1]["messages"]
    assert system == {"role": "system", "content": "\n\n".join(rule["content"] for rule in rules)}
    assert rest == [*turns[:3], {"role": "user", "content": "Be brief."}]


def test_a_rejected_request_is_not_blamed_on_a_server_that_is_down(recipe_with, server, job):
    server.refuse = lambda body: "Unexpected message role."

    with pytest.raises(ModelError, match=r"Unexpected message role.*its chat template"):
        resample(recipe_with())


def test_a_refused_prompt_fails_its_state_alone(recipe_with, server, job):
    server.refuse = lambda body: len(body["messages"]) == 4 and "content management policy"

    counts = resample(recipe_with()).counts

    assert (counts["states_refused"], counts["states_too_long"]) == (3, 0)
    assert counts["states_resampled"] == 9


def test_it_stays_current_through_pairs_and_another_import(recipe_with, server, job):
    recipe = recipe_with()
    resample(recipe)
    before = recipe.data.runs.read_bytes()
    recipe.data.samples.unlink()

    pairs(recipe)
    import_runs(recipe, [job])

    assert not needs_resampling(recipe)
    assert resample(recipe).seconds is None
    assert recipe.data.runs.read_bytes() == before
    assert not recipe.data.samples.exists(), "opening the generator would have made it"


def test_a_failed_run_resumes_without_asking_twice(recipe_with, server, job):
    server.refuse = lambda body: len(server.requests) == 6 and "out of order"
    with pytest.raises(ModelError, match="out of order"):
        resample(recipe_with())

    assert resample(recipe_with()).counts["states_resampled"] == 12
    assert len(server.requests) == 13


def test_the_cap_is_a_total_spread_over_tasks(recipe_with, server, job):
    resample(recipe_with(max_states=3))
    first = resampled(recipe_with())
    assert sorted(task for task, _ in first) == ["a", "b", "c"]

    counts = resample(recipe_with(max_states=6, concurrency=4)).counts

    assert first < resampled(recipe_with())
    assert Counter(task for task, _ in resampled(recipe_with())) == {"a": 2, "b": 2, "c": 2}
    assert (len(server.requests), counts["states_over_the_limit"]) == (6, 6)
    assert not needs_resampling(recipe_with(max_states=2))


def test_raising_n_draws_new_samples_at_the_same_states(recipe_with, job):
    resample(recipe_with(max_states=2))
    before = resampled(recipe_with())
    resample(recipe_with(max_states=2, n=7))

    assert resampled(recipe_with()) == before
    assert [len(set(candidates(recipe_with())[place])) for place in before] == [7, 7]


@pytest.mark.parametrize("max_states", [None, 3])
def test_states_that_do_not_fit_are_counted_and_free_their_places(
    recipe_with, server, job, max_states
):
    recipe = recipe_with(max_states)
    server.refuse = lambda body: len(body["messages"]) > 2 and "maximum context length is 9"

    counts = resample(recipe).counts

    assert resampled(recipe) == {("a", 0), ("b", 0), ("c", 0)}
    assert counts["states_too_long"] + counts["states_over_the_limit"] == 9
    assert max_states or len(server.requests) == 6
    assert not needs_resampling(recipe)


@pytest.mark.parametrize(
    ("sample", "reply"),
    [
        (made.atif_terminus, lambda command: says(made.terminus_reply(f"{command}\n"))),
        (made.mini_list, lambda command: says(f"```mswea_bash_command\n{command}\n```")),
        (made.converted, calls),
    ],
)
def test_replies_are_parsed_as_the_runs_harness_would(recipe_with, server, tmp_path, sample, reply):
    recipe, server.reply = recipe_with(), reply
    import_runs(recipe, [write(tmp_path / "run.json", sample())])

    counts = resample(recipe).counts

    assert (counts["candidates_added"], counts["invalid_candidates"]) == (6, 0)
    assert ("tools" in server.requests[0]) == (reply is calls)


def test_the_line_format_flattens_the_turns(recipe_with, server, job):
    recipe, server.reply = recipe_with(action_format="line"), lambda command: says(f" {command}")

    resample(recipe)

    request = server.requests[1]
    assert [m["content"] for m in request["messages"][1:]] == ["a", "$ w", "output 0", "$"]
    assert request["stop"] == ["\n"] and "tools" not in request
    assert candidates(recipe)["a", 1][1] == f"echo {request['seed']} 0"


def test_runs_without_a_transcript_are_counted(recipe_with, server, tmp_path):
    recipe = recipe_with()
    assert not needs_resampling(recipe)
    with pytest.raises(DataError, match="midharness import"):
        resample(recipe)
    import_runs(recipe, [write(tmp_path / "run.json", made.plain())])

    assert not needs_resampling(recipe)
    assert resample(recipe).counts["runs_without_a_transcript"] == 1
    assert not server.requests


def without_a_limit(recipe):
    return recipe.model_copy(update={"resample": Resample()})


@pytest.mark.parametrize("ending", ["finished", "interrupted", "in the record alone"])
def test_a_limit_holds_until_the_recipe_sets_its_own(recipe_with, server, job, ending):
    server.refuse = lambda body: ending == "interrupted" and len(server.requests) == 2 and "no"
    with suppress(ModelError):
        resample(recipe_with(max_states=3))
    recipe = without_a_limit(recipe_with())
    if ending == "in the record alone":
        (recipe.data_dir / "resample-limit.json").unlink()

    assert needs_resampling(recipe) == (ending == "interrupted")
    resample(recipe)
    assert len(resampled(recipe)) == 3

    resample(recipe_with(max_states=None))
    assert len(resampled(recipe)) == 12


@pytest.mark.parametrize("is_noted", [True, False])
def test_another_models_candidates_are_kept_only_by_choice(recipe_with, job, is_noted):
    resample(recipe_with())
    recipe = recipe_with().model_copy(update={"model": "org/new"})
    note = recipe.data_dir / "resample-source.json"
    if not is_noted:
        note.unlink()

    for command in needs_resampling, resample:
        with pytest.raises(DataError, match="now names org/new"):
            command(recipe)

    note.unlink(missing_ok=True)
    recipe.data.stage_record("resample").unlink()
    assert resample(recipe).counts["states_already_full"] == 12


def test_a_session_is_replayed_as_sent_and_its_samples_follow_the_proxys_rule(
    recipe_with, server, tmp_path
):
    messages = made.session()
    messages[2]["reasoning"] = "Write first."
    replies = [
        made.uses("write", {"path": "b.txt"}),
        made.uses("unknown", {}),
        says("Done."),
        says("All done."),
    ]
    server.reply, recipe = lambda command: replies[int(command[-1])], recipe_with(n=5)
    import_runs(recipe, [write(tmp_path / "run.json", messages)])

    resample(recipe)

    assert server.requests[-1]["messages"] == messages[:-1]
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["write", "bash"]
    [run] = read_jsonl(recipe.data.runs, Run)
    edit, done = "[call] write\npath: b.txt", "[final answer]\n```\nDone.\n```"
    assert run.steps[1].candidates == ("ls", edit, None, done, done)
    assert set(run.steps[-1].candidates) == {run.steps[-1].command, edit, None}
    assert run.steps[3].follow_ups == ("Now delete it.",)
