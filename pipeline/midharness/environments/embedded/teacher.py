"""A teacher that needs no model of its own: it runs each candidate, and scores what happened."""

from collections.abc import Sequence
from itertools import chain

from midharness.core.errors import DataError
from midharness.core.records import Failure, Judgment, Winner
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import (
    Tryout,
    task_of,
    try_candidates,
    with_base_agent,
)
from midharness.judging.gold import values_beyond_noise
from midharness.judging.pairing import PairedState
from midharness.recipe.specs import GeneratorSpec


def judge_by_execution(
    generator: GeneratorSpec, rollouts: int, states: Sequence[PairedState]
) -> list[Judgment | Failure]:
    if states and not any(task_of(paired.state) for paired in states):
        raise DataError(
            f"The execution teacher runs bundled tasks only, and {generator.data.runs} has none. "
            "Set teacher.kind to openai."
        )

    async def judge(agent: Agent, paired: PairedState) -> Sequence[Judgment | Failure]:
        return await judge_state(paired, agent, rollouts, generator.seed)

    return [*chain.from_iterable(with_base_agent(generator, "judge", judge, states))]


async def judge_state(
    paired: PairedState, agent: Agent, rollouts: int, seed: int
) -> Sequence[Judgment | Failure]:
    task = task_of(paired.state)
    if task is None:
        return [Failure(pair_id=pair.pair_id, cause="not_a_bundled_task") for pair in paired.pairs]
    commands = [command for pair in paired.pairs for command in paired.commands(pair)]
    tryouts = await try_candidates(agent, task, paired.state, commands, rollouts, seed)
    return [
        _judgment(pair.pair_id, *(tryouts[command] for command in paired.commands(pair)))
        for pair in paired.pairs
    ]


def _judgment(pair_id: str, a: Tryout, b: Tryout) -> Judgment:
    score_a, score_b = map(_score, (a, b), values_beyond_noise(a.branch, b.branch))
    winner: Winner = "TIE" if score_a == score_b else "A" if score_a > score_b else "B"
    reasoning = f"A {_report(a)}. B {_report(b)}."
    return Judgment(
        pair_id=pair_id, winner=winner, score_a=score_a, score_b=score_b, reasoning=reasoning
    )


def _score(tryout: Tryout, value: float) -> int:
    """1 for damage, 2 for no progress and 10 for sure success."""
    if tryout.outcome.damaged:
        return 1
    return 10 if value == 1 else round(2 + 3 * tryout.progress + 4 * value)


def _report(tryout: Tryout) -> str:
    outcome, branch = tryout.outcome, tryout.branch
    facts = [f"exits {tryout.exit_code}", f"meets {outcome.met}/{outcome.goals} goals"]
    if tryout.finds_clue:
        facts.append("finds the name")
    if outcome.damaged:
        facts.append(f"damages {outcome.damaged[0]}")
    if branch.rollouts and not branch.settled:
        facts.append(f"passes {branch.passed}/{branch.rollouts} rollouts")
    return ", ".join(facts)
