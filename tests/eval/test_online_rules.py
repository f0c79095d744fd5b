"""The paper's rules for online evaluation, and results that were stored under earlier ones."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

from midharness.core.errors import RecipeError
from midharness.core.records import Run, Step
from midharness.environments.harbor.attempts import waited_tokens
from midharness.environments.interface import AttemptedTask
from midharness.llm.model import PromptTooLong, Sample
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.loading import load_recipe
from midharness.recipe.templates import load_prompt_format
from midharness.verifier.adapter import trained_manifest
from midharness_eval.online.stage import OnlineEvaluation, evaluate_online
from midharness_eval.online.whole_runs import SUMMARY_FIELDS, RunReader, RunReading
from tests.support.evaluations import export, models_server

server = pytest.fixture(models_server)


@pytest.mark.parametrize(
    ("outputs", "first_draw", "waited"),
    [
        ([1, 3, 2, 6], 4, 6),
        ([1, 3, 2, 6], 2, 3 + 6),
        ([12], 4, 6),
        ([40, 8], 2, 30 + 6),
        ([4, 2, 6], 2, 3 + 6),
    ],
)
def test_a_step_waits_for_the_longest_sample_of_each_draw(outputs, first_draw, waited):
    assert waited_tokens(outputs, [10, 30, 20, 60], first_draw) == waited


@pytest.mark.parametrize(("context", "is_whole"), [(10**6, True), (150_000, False)])
def test_the_summariser_reads_as_much_as_its_context_holds(make_recipe, context, is_whole):
    read = []

    class Model:
        async def sample(self, request):
            if len(text := request.messages[-1]["content"]) > context:
                raise PromptTooLong("too long")
            read.append(text)
            return [Sample(message={"content": " ".join(SUMMARY_FIELDS)}, finished=True)]

    steps = [Step(command=f"step-{n}!", observation="word " * 1_000) for n in range(60)]
    run = Run(run_id="r", task_id="t", task="Do it.", steps=steps)
    limited = load_prompt_format(make_recipe().prompt)
    reader = RunReader(RunReading(limited, 100, 0, {}), Model())

    summary = asyncio.run(reader.summarise(AttemptedTask("t", "Do it.", {}, []), run))

    assert ("step-0!" in read[0]) == (summary.problem is None) == is_whole
    assert "step-59!" in read[0] and len(read[0]) > 2 * limited.history_chars


def store_as_earlier(evaluation, settings):
    for stage in map(evaluation.stage, settings):
        earlier = {key: value for key, value in stage.settings.items() if key != "scoring"}
        replace(stage, settings=earlier).finish({}, {}, 0)


def test_a_result_of_earlier_rules_is_redone_only_if_it_differs(make_recipe, server):
    recipe = make_recipe(
        generator={"base_url": server.url},
        collect={"families": ["make-folder"]},
        eval={"settings": ["base", "refine"], "tasks": 2, "runs": 1},
    )
    evaluate_online(recipe)
    [evaluation], file = OnlineEvaluation.all_of(recipe), recipe.data.online("refine").result
    right = json.loads(file.read_text())

    store_as_earlier(evaluation, evaluation.settings)
    assert [result.seconds for result in evaluate_online(recipe)] == [None, None]

    wrong = {**right["scores"], "pass_at_1": {"mean": 0.25}}
    file.write_text(json.dumps({**right, "scores": wrong}))
    store_as_earlier(evaluation, evaluation.settings)
    server.bodies.clear()
    recipe.data.samples.unlink()
    base, refined = evaluate_online(recipe)

    assert base.seconds is None and refined.seconds is not None and server.bodies == []
    assert json.loads(file.read_text())["scores"] == right["scores"]


@pytest.mark.parametrize("name", ["tmax-4b", "tmax-9b", "tmax-27b"])
def test_the_papers_recipes_find_vanillux2_for_a_benchmark(name):
    [tasks] = load_recipe(name, ["eval.benchmark=terminalbench-lite"]).tasks_to_evaluate()

    assert (tasks.count, tasks.harbor.python_path) == (98, (Path("../tmax"),))


def test_a_subset_is_named_and_can_be_made_smaller(make_recipe):
    def names(**keys):
        evaluation = {"benchmark": "swe-bench-verified-mini", **keys}
        [tasks] = make_recipe(eval=evaluation).tasks_to_evaluate()
        assert tasks.count == len(set(tasks.harbor.task_names))
        return tasks.harbor.task_names

    assert len(whole := names()) == 50
    assert names(harbor={"exclude": whole[:1]}) == whole[1:] and names(tasks=2) == whole[:2]


def test_terminal_bench_limits_the_history_of_an_adapter_trained_with_more(make_recipe):
    def player(**keys):
        recipe = export(make_recipe(eval={"benchmark": "terminal-bench-2.1", **keys}))
        [evaluation] = OnlineEvaluation.all_of(recipe)
        return evaluation, evaluation.player(setting)

    setting = OnlineSetting.named("distilled-reasoning")
    evaluation, limited = player()
    assert trained_manifest(limited.verifier).prompt_format.history_chars == 8_000

    # Trials from before the limit keep their name under the old one, and are not replaced unasked.
    before, kept = player(history_chars=24_000)
    assert kept.identity() == player(benchmark="terminalbench-lite")[1].identity()
    store_as_earlier(before, [setting])
    with pytest.raises(RecipeError, match=r"To keep them, set eval\.history_chars to 24000"):
        evaluate_online(evaluation.recipe)
