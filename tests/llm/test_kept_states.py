"""An agent's next step computes only what is new, and chooses as a cold engine does."""

import asyncio
import random

import pytest

from midharness.core.records import State, Step
from midharness.judging.prompts import Renderer
from midharness.llm.engine import Engine
from midharness.llm.local import LocalModel
from midharness.llm.weights import load_base
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format
from midharness.recipe.verifier_settings import VerifierSettings
from midharness.verifier.choosing import Verifier
from tests.support.models import save_adapter, save_model, tiny_config

CANDIDATES = ["ls", "ls -l", None, "cat a", "ls"]


def run_of(agent, steps=3):
    """With a byte-level tokenizer, the task is 1,200 tokens, a step 150 and the terminal 170."""
    rng = random.Random(agent)
    states = [State.start(str(agent), "".join(rng.choices("abc ", k=1200)))]
    for _ in range(steps):
        output = "".join(rng.choices("xyz\n", k=100))
        states.append(states[-1].after(Step(command="ls", observation=output)))
    return states


class Agents:
    def __init__(self, model, adapter, variant="score", share=True):
        local = LocalModel(model)
        local.engine = self.engine = Engine(model, {"verifier": adapter}, share=share)
        renderer = Renderer(load_prompt_format(Prompting()))
        self.verifier = Verifier(
            local, renderer, variant, VerifierSettings(max_tokens=4), "verifier"
        )
        self.computed = 0
        self.engine._base.model.embed_tokens.register_forward_hook(self._count)

    def _count(self, _module, ids, _output):
        self.computed += ids[0].numel()

    def step(self, *states):
        async def together():
            return await asyncio.gather(*(self.verifier.choose(s, CANDIDATES, 0) for s in states))

        self.computed = 0
        return asyncio.run(together())


@pytest.fixture(scope="module", params=["qwen3_5_text", "llama"])
def weights(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    model = save_model(folder / "model", tiny_config(request.param, initializer_range=0.1))
    return model, save_adapter(folder / "adapter", load_base(model))


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.chosen, ours.fallback) == (theirs.chosen, None)
        preferences = [[call.preference for call in one.calls] for one in (ours, theirs)]
        assert preferences[0] == pytest.approx(preferences[1], abs=1e-5)


@pytest.mark.parametrize("at_once", [True, False])
def test_several_agents_each_compute_only_their_new_step(weights, at_once):
    warm, cold = Agents(*weights), Agents(*weights, share=False)

    for turn, states in enumerate(zip(*map(run_of, range(3)), strict=True)):
        for batch in [states] if at_once else [[state] for state in states]:
            assert_alike(warm.step(*batch), cold.step(*batch))
            assert (warm.computed < 520 * len(batch)) == (turn > 0)


def test_a_scorer_reads_each_distinct_candidate_once_and_takes_the_highest(weights):
    (selection,) = Agents(*weights).step(run_of(0)[0])

    assert [call.shown for call in selection.calls] == [(0,), (1,), (3,)]
    assert (selection.chosen,) == max(selection.calls, key=lambda call: call.preference).shown


def test_a_tournament_keeps_its_state_too(weights):
    warm, cold = Agents(*weights, "decision"), Agents(*weights, "decision", share=False)

    for state in run_of(0, steps=1):
        assert_alike(warm.step(state), cold.step(state))

    assert warm.computed < 600


def test_replies_written_from_a_kept_state_are_the_cold_ones(weights):
    warm, cold = Agents(*weights, "reasoning"), Agents(*weights, "reasoning", share=False)

    for state in run_of(0, steps=1):
        (ours,), (theirs,) = warm.step(state), cold.step(state)
        assert [call.reply for call in ours.calls] == [call.reply for call in theirs.calls]

    assert warm.computed < 600 and all(call.reply for call in ours.calls)


def test_a_rewritten_history_is_not_taken_for_the_kept_one(weights):
    warm, cold = Agents(*weights), Agents(*weights, share=False)
    start, _, later, _ = run_of(0)
    other = start.after(Step(command="pwd", observation="/")).after(later.history[1])

    for state in later, other, start, later:
        assert_alike(warm.step(state), cold.step(state))


def test_memory_is_bounded_and_the_longest_idle_agent_gives_way(weights):
    agents, runs = Agents(*weights), [run_of(agent) for agent in range(3)]
    agents.step(runs[0][0])
    trunks = agents.engine.trunks
    trunks.limit = int(2.6 * trunks.size)

    for agent, turn, is_kept in (
        (1, 0, False),
        (0, 1, True),
        (2, 0, False),
        (0, 2, True),
        (1, 1, False),
    ):
        agents.step(runs[agent][turn])
        assert (agents.computed < 520) == is_kept
        assert 0 < trunks.size <= trunks.limit
