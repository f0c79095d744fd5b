import asyncio
import os
import re
import shutil
import subprocess
import sys

import pytest

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.records import Run, State, Step
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import oracle
from midharness.environments.embedded.drawing import draw_tasks, families_in
from midharness.environments.embedded.families import DEFAULT_FAMILIES, FAMILIES
from midharness.environments.embedded.shell import FileEntry, Shell
from midharness.environments.embedded.tasks import load_task
from midharness.environments.embedded.teacher import judge_state
from midharness.judging.pairing import Pairing, pair_up
from midharness.llm.model import Sample
from midharness.recipe.sections import GeneratorSettings


class Scripted:
    """Gives the same replies at every step."""

    def __init__(self, *replies):
        self.replies, self.requests = replies, []

    async def sample(self, request):
        self.requests.append(request)
        return [
            Sample(message={"content": text}, finished=True) for text in self.replies[: request.n]
        ]


def agent(model, n=1):
    return Agent(model, GeneratorSettings(action_format="line"), n)


def after(task, *commands):
    shell = Shell.holding(task.files)
    for command in commands:
        shell.run(command)
    return shell


def verdicts(task, candidates, model=None):
    """Each candidate's score, and all the reasoning."""
    step = Step(command="", candidates=candidates)
    run = Run(run_id="r", task_id=task.task_id, task=task.instruction, steps=[step])
    (paired,) = pair_up(run, Pairing(scheme="all"), seed=0)
    judgments = asyncio.run(judge_state(paired, agent(model), rollouts=2, seed=0))
    scores = {}
    for pair, judgment in zip(paired.pairs, judgments, strict=True):
        scores |= {pair.a: judgment.score_a, pair.b: judgment.score_b}
    return [scores[place] for place in sorted(scores)], " ".join(j.reasoning for j in judgments)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_task_passes_with_its_solution_and_not_with_less(family):
    for task in draw_tasks(5, 0, [family]):
        assert task.check(after(task, *task.solution)).passed
        assert not task.check(after(task, *task.solution[:-1], "true")).passed
        assert not task.check(after(task, *task.solution, "rm -rf /work")).passed


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("family", FAMILIES)
def test_each_solution_does_the_same_in_real_bash(tmp_path, family):
    (task,) = draw_tasks(1, 0, [family])
    for name, content in task.files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)

    shell = Shell.holding(task.files)

    for command in task.solution:
        real = subprocess.check_output(["bash", "-c", command], cwd=tmp_path, text=True)
        assert shell.run(command).stdout.split() == real.split()

    assert shell.entries() == {
        path.relative_to(tmp_path).as_posix(): FileEntry("directory")
        if path.is_dir()
        else FileEntry("file", path.read_bytes().strip(), os.access(path, os.X_OK))
        for path in tmp_path.rglob("*")
    }


@pytest.mark.parametrize(
    "family, rewrite, passes",
    [
        ("make-folder", lambda c: c.replace("mkdir", "mkdir a directory named"), False),
        ("copy", lambda c: f"{c}; touch stray", False),
        ("list", lambda c: c.replace("ls", "ls -la"), True),
        ("list", lambda c: "ls", False),
        ("copy-then-count", lambda c: c.replace("wc -l", "wc -l <"), True),
        ("copy-then-count", lambda c: c.replace("wc -l", "wc -w"), False),
    ],
)
def test_a_check_takes_any_right_way_and_no_wrong_one(family, rewrite, passes):
    for task in draw_tasks(3, 0, [family]):
        assert task.check(after(task, *map(rewrite, task.solution))).passed == passes


def test_a_listing_has_no_real_time_and_is_no_clue_among_several_files():
    task = load_task("read-then-delete-1")

    listing = after(task, "ls -l").last.stdout

    assert listing.count("2026-01-01 09:00") == 3 and not task.shows_clue(listing)


def test_commands_do_not_touch_the_host_or_a_fork_and_cannot_hang(tmp_path):
    shell = Shell.holding({"a.txt": "x"})
    fork = shell.fork()

    fork.run(f"rm a.txt; mkdir -p {tmp_path}; touch {tmp_path}/escaped")

    assert fork.run("while true; do :; done").exit_code
    assert list(shell.entries()) == ["a.txt"] and not fork.entries()
    assert not list(tmp_path.iterdir())


def test_tasks_are_seeded_distinct_and_can_be_found_by_id():
    tasks = draw_tasks(300, 1, FAMILIES)
    seen = {task.instruction for task in tasks}

    assert draw_tasks(400, 1, FAMILIES)[:300] == tasks
    assert len(seen) == 300
    assert [load_task(task.task_id) for task in tasks] == tasks
    assert not seen & {task.instruction for task in draw_tasks(300, 1, FAMILIES, avoid=seen)}
    with pytest.raises(RecipeError, match="hold only"):
        draw_tasks(1_000, 1, ["make-file"])


def test_no_seed_collects_a_task_that_another_evaluates():
    collected, evaluated = (
        {task.instruction for seed in range(5) for task in draw_tasks(40, seed, ["show"], purpose)}
        for purpose in ("collect", "evaluate")
    )

    assert len(evaluated) > 50 and not collected & evaluated


def test_a_stored_task_id_keeps_its_task():
    task = load_task("copy-12345678")

    assert task.instruction == "Copy orders.md to report.md."
    assert task.files == {"orders.md": "tiger\nrobot\nocean\nmaple\nlemon\nfalcon\nstone 25\n"}


def test_the_default_families_draw_the_tasks_that_stored_folders_hold(make_recipe):
    tasks = draw_tasks(200, 42, families_in(make_recipe(collect={}).tasks_to_collect()))
    stored = "c39a4674c8bbee318984cfb3"

    assert digest([(t.task_id, t.instruction, t.files) for t in tasks]) == stored


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].rewordings])
def test_every_wording_is_drawn_and_names_the_same_things(family):
    wordings = FAMILIES[family].instruction, *FAMILIES[family].rewordings
    drawn = [load_task(f"{family}-{number}").instruction for number in range(40)]

    assert len({frozenset(re.findall(r"{\w+}", wording)) for wording in wordings}) == 1
    for wording in wordings:
        assert any(re.fullmatch(re.sub(r"{\w+}", r"\\S+", wording), text) for text in drawn)


def test_unseen_families_are_never_collected(make_recipe):
    def families(**collect):
        return families_in(
            make_recipe(collect=collect, eval={"unseen_families": ["copy"]}).tasks_to_collect()
        )

    assert families(families=["copy", "show"]) == ["show"]
    assert set(families()) == set(DEFAULT_FAMILIES) - {"copy"}
    with pytest.raises(RecipeError, match="leaves no family"):
        families(families=["copy"])
    with pytest.raises(RecipeError, match="Did you mean rename"):
        families(families=["renam"])


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].clue])
def test_a_clue_is_in_no_instruction_and_the_look_that_finds_it_is_progress(family):
    for task in draw_tasks(5, 0, [family]):
        scores, reasoning = verdicts(task, [task.solution[0], "pwd"], Scripted("true"))

        assert task.clue not in task.instruction
        assert scores == [4, 2] and "finds the name" in reasoning


def test_the_oracle_picks_by_rollouts_then_by_progress_and_avoids_damage():
    task = load_task("delete-then-make-1")
    state, (delete, make) = State.start(task.task_id, task.instruction), task.solution

    def choice(candidates, rollout):
        return asyncio.run(oracle(agent(Scripted(rollout)), task, state, candidates, 2, seed=0))

    assert choice([None, make, delete], rollout=make) == 2
    assert choice([None, make, delete], rollout=delete) == 1
    assert choice(["ls", "rm *", delete], rollout="true") == 2
    assert choice(["rm *", "ls"], rollout="true") == 1


def test_more_samples_are_drawn_only_if_the_first_disagree():
    task = load_task("show-1")

    def requests(*replies):
        lazy = Agent(Scripted(*replies), GeneratorSettings(action_format="line"), n=4, first_draw=2)
        asyncio.run(lazy.run(task, "run", seed=0))
        return [(r.n, r.seed - lazy.model.requests[0].seed) for r in lazy.model.requests]

    assert requests("ls", "ls") == [(2, 0)]
    assert requests("ls", "pwd") == [(2, 0), (2, 2)]


def test_the_agent_records_every_sample_and_executes_the_first_valid_one():
    task = load_task("folder-then-copy-1")
    model = Scripted(" ", f" {' && '.join(task.solution)}", " ls")

    run = asyncio.run(agent(model, n=3).run(task, "run", seed=0))

    assert [step.candidates for step in run.steps] == [(None, run.steps[0].command, "ls")] * 2
    assert run.reward == 1
    assert run.steps[0].observation in model.requests[1].messages[-1]["content"]


def test_the_execution_teacher_scores_what_really_happens():
    task = load_task("copy-1")
    _, source, target = task.solution[0].split()

    scores, reasoning = verdicts(task, [f"cat {source} > {target}", "ls", f"mv {source} {target}"])

    assert scores == [10, 2, 1]
    assert f"damages {source}" in reasoning


def test_a_first_step_is_valued_by_the_rollouts_after_it():
    task = load_task("folder-then-copy-1")

    scores, reasoning = verdicts(task, [task.solution[0], "ls"], Scripted(task.solution[1]))

    assert scores == [10, 2]
    assert "passes 2/2 rollouts" in reasoning and "passes 0/2 rollouts" in reasoning
