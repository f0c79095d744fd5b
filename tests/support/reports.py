"""Evaluation results made without a model, and a browser to open their report in."""

import json
import re
import shutil
from contextlib import contextmanager

from midharness.core.estimates import Estimate
from midharness.core.records import Judgment, Pair, Verdict
from midharness.stages.splitting import read_split
from midharness.store.files import read_jsonl, write_json, write_jsonl
from midharness_eval import results
from midharness_eval.results import PairAnswers
from tests.support.corpora import judgment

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
