"""A teacher that needs no model of its own: it runs each candidate, and scores what happened."""

import asyncio
from collections.abc import Sequence
from functools import partial

from midharness.core.concurrency import map_with_bar
from midharness.core.errors import DataError
from midharness.core.records import Failure, Judgment, Winner
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import Tryout, task_of, try_candidates
from midharness.judging.gold import values_beyond_noise
from midharness.judging.pairing import PairedState
from midharness.llm.generator import open_generator
from midharness.recipe.recipe import Recipe


def judge_by_execution(recipe: Recipe, states: Sequence[PairedState]) -> list[Judgment | Failure]:
    if states and not any(task_of(paired.state) for paired in states):
        raise DataError(
            f"The execution teacher runs bundled tasks only, and {recipe.data.runs} has none. "
            "Set teacher.kind to openai."
        )
    return asyncio.run(_judge_all(recipe, states))


async def _judge_all(recipe: Recipe, states: Sequence[PairedState]) -> list[Judgment | Failure]:
    async with open_generator(recipe) as generator:
        agent = Agent(generator, recipe.generator, n=1)
        judge = partial(
            judge_state, agent=agent, rollouts=recipe.teacher.rollouts, seed=recipe.seed
        )
        judged = await map_with_bar("judge", judge, states, recipe.generator.concurrency)
    return [result for results in judged for result in results]


async def judge_state(
    paired: PairedState, agent: Agent, rollouts: int, seed: int
) -> Sequence[Judgment | Failure]:
    task = task_of(paired.state)
    if task is None:
        return [Failure(pair_id=pair.pair_id, cause="not_a_bundled_task") for pair in paired.pairs]
    commands = [command for pair in paired.pairs for command in paired.commands(pair)]
    trials = await try_candidates(agent, task, paired.state, commands, rollouts, seed)
    return [
        _judgment(pair.pair_id, *(trials[command] for command in paired.commands(pair)))
        for pair in paired.pairs
    ]


def _judgment(pair_id: str, a: Tryout, b: Tryout) -> Judgment:
    score_a, score_b = map(_score, (a, b), values_beyond_noise(a.branch, b.branch))
    winner: Winner = "TIE" if score_a == score_b else "A" if score_a > score_b else "B"
    reasoning = f"A {_report(a)}. B {_report(b)}."
    return Judgment(
        pair_id=pair_id, winner=winner, score_a=score_a, score_b=score_b, reasoning=reasoning
    )


def _score(trial: Tryout, value: float) -> int:
    """1 for damage, 2 for no progress and 10 for sure success."""
    if trial.outcome.damaged:
        return 1
    return 10 if value == 1 else round(2 + 3 * trial.progress + 4 * value)


def _report(trial: Tryout) -> str:
    outcome, branch = trial.outcome, trial.branch
    facts = [f"exits {trial.exit_code}", f"meets {outcome.met}/{outcome.goals} goals"]
    if trial.finds_clue:
        facts.append("finds the name")
    if outcome.damaged:
        facts.append(f"damages {outcome.damaged[0]}")
    if branch.rollouts and not branch.settled:
        facts.append(f"passes {branch.passed}/{branch.rollouts} rollouts")
    return ", ".join(facts)
