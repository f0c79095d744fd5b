"""Evaluation results made without a model, and a browser to open their report in."""

import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from midharness.core.estimates import Estimate
from midharness.core.records import Judgment, Pair, Run, Step, Verdict
from midharness.environments.interface import Tournament
from midharness.judging.calls import Call
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl, write_json, write_jsonl
from midharness_eval import results
from midharness_eval.results import PairAnswers
from tests.support.corpora import judgment
from tests.support.model_server import STEP, agent_model, completion, is_verification, proxied, say

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def estimate(mean, reach=0.05):
    return Estimate(mean=mean, low=mean - reach, high=mean + reach)


def verdict(winner, reasoning="The verifier's view."):
    return Verdict(**judgment("", winner, reasoning).model_dump(exclude={"pair_id"}))


def with_answers(recipe, variant, answer):
    """`answer(name, pair, teacher)` stands in for both verifiers, on every analysis pair."""
    split = read_split(recipe.data.split)
    teacher = {j.pair_id: j for j in read_jsonl(recipe.data.judgments, Judgment)}
    asked = (
        PairAnswers(
            pair=pair,
            command_a="",
            command_b="",
            is_balanced=True,
            teacher=None,
            answers={n: answer(n, pair, teacher[pair.pair_id]) for n in ("zero_shot", "distilled")},
        )
        for pair in read_jsonl(recipe.data.pairs, Pair)
        if split[pair.task_id] == "analysis"
    )
    write_jsonl(recipe.data.offline(variant).answers, asked)


def with_agreement(recipe, variant, zero_shot, distilled):
    """The figures are the paper's kind, and follow from nothing."""
    spread = results.ScoreDistribution(scores=[2] * 10, gaps=[1] * 10, joint=[[1] * 10] * 10)
    spread = spread if variant == "reasoning" else None

    def measures(share):
        agreement = results.Agreement(
            pairs=40,
            states=8,
            states_left_out=1,
            pairwise_agreement=estimate(share),
            verification_agreement=estimate(share - 0.2),
            score_mae=spread and estimate(1.5),
        )
        return results.VerifierMeasures(
            choice_gain=estimate(share - zero_shot),
            shared=agreement,
            alone=agreement,
            by_turn={"1-4": agreement, "5-8": agreement},
            invalid_rate=estimate(0.1),
            position_bias=None,
            order_consistency=None,
            distribution=spread,
        )

    result = results.OfflineResult(
        variant=variant,
        tasks=2,
        states=9,
        pairs=40,
        teacher_distribution=spread,
        verifiers={"zero_shot": measures(zero_shot), "distilled": measures(distilled)},
        agreement_gain=estimate(distilled - zero_shot),
    )
    write_json(recipe.data.offline(variant).result, result)


def with_online(
    recipe, setting, pass_at_1, difference=None, usd=None, runs=(), tournaments=(), **more
):
    failures = dict.fromkeys(["crashed_runs", "runs_without_reward", "partial_rewards"], 0)
    cost = dict.fromkeys(results.Cost.model_fields) | {"calls_without_usage": 0}
    result = results.OnlineResult(
        setting=setting,
        scores=results.Scores(
            tasks=98, runs=294, pass_at_1=estimate(pass_at_1), k=3, pass_at_k=None, **failures
        ),
        difference=difference,
        breakdowns={},
        cost=results.Cost(**cost | {"reference_usd": usd, "seconds": 30}),
        counts={},
        **more,
    )
    files = recipe.data.online(setting)
    write_json(files.result, result)
    write_jsonl(files.runs, runs)
    write_jsonl(files.tournaments, tournaments)


def html(recipe):
    return (recipe.data_dir / "report.html").read_text(encoding="utf-8")


def tables(recipe):
    return json.loads((recipe.data_dir / "report.json").read_bytes())


def browsable(recipe):
    return json.loads(re.search('type="application/json">(.*?)</script>', html(recipe))[1])


def attempt(task, reward, *commands, name="run"):
    steps = [Step(command=command, observation=f"after {command}") for command in commands]
    run_id = f"{task}-{name}"
    return Run(run_id=run_id, task_id=task, task=f"Do {task}.", reward=reward, steps=steps)


def with_a_win_and_a_loss(recipe):
    """The lost task's runs part at their second turn, where the verifier chose `rm`."""
    base = [attempt("tidy", 1, "ls", "mv a b"), attempt("count", 0.5, "cat a"), attempt("same", 1)]
    own = [attempt("tidy", 0, "ls", "rm a"), attempt("count", 1, "wc a"), attempt("same", 1)]
    calls = [Call(stage="all-pairs", shown=(0, 1), preference=0.25)]
    choices = [
        Tournament(run_id=run_id, step=step, candidates=pair, chosen=1, calls=calls)
        for run_id, step, pair in [
            ("count-run", 0, ["cat a", "wc a"]),
            ("tidy-run", 1, ["mv a b", "rm a"]),
        ]
    ]
    with_online(recipe, "base", 0.5, runs=base)
    with_online(recipe, "distilled-decision", 0.5, estimate(0), runs=own, tournaments=choices)
    return recipe


async def act(proxy, messages, output, root=""):
    """One turn of an agent. Returns its longer history."""
    body = {**STEP, "messages": messages}
    answer = await proxy.http.post(f"{root}/v1/chat/completions", json=body)
    reply = answer.json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": output}
    return [*messages, reply, result]


def recorded(folder, outputs=("one", "two", "three")):
    """Through the real proxy: a choice of the third candidate, a fallback, and the third again."""
    turn = 0

    def script(body):
        is_mute = turn == 1 and is_verification(body)
        return completion([say("Hmm")]) if is_mute else agent_model(body)

    async def run():
        nonlocal turn
        async with proxied(script, n=3, record=folder) as proxy:
            messages = STEP["messages"]
            for output in outputs:
                messages = await act(proxy, messages, output, "/runs/trial")
                turn += 1

    with ThreadPoolExecutor() as thread:  # Playwright keeps a loop running in this one.
        thread.submit(asyncio.run, run()).result()
    return folder
