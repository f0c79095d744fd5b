"""A real model server as generator and zero-shot verifier. docs/serving.md says how to run it."""

import os

import pytest
from openai import AsyncOpenAI, BadRequestError

from midharness.recipe.sections import Prompting
from midharness.trajectories.recorded.steps import read_steps
from tests.support.model_server import proxy_of, served_recipe, synchronous

URL = os.environ.get("MIDHARNESS_TEST_LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not URL, reason="MIDHARNESS_TEST_LLAMA_SERVER is not set")

TURNS = [
    ("system", "You do tasks in a Linux shell. Reply with one ```bash block and nothing else."),
    ("user", "Count the words in essay.txt."),
    ("assistant", "```bash\nwc -w essay.txt\n```"),
    ("user", "212 essay.txt\nNow copy essay.txt to draft.txt."),
    ("assistant", "```bash\ncp essay.txt draft.txt\n```"),
    ("user", "(no output)\nNow delete the empty lines of draft.txt."),
]
STEP = {"model": "any", "messages": [{"role": role, "content": text} for role, text in TURNS]}


@pytest.mark.parametrize("variant", ["decision", "reasoning"])
@synchronous
async def test_a_step_is_sampled_verified_and_streamed(variant, tmp_path):
    recipe = served_recipe(URL, kind="zero-shot", variant=variant, max_tokens=24)
    recipe = recipe.model_copy(update={"prompt": Prompting(templates="short")})
    async with (
        proxy_of(recipe, record=tmp_path) as root,
        AsyncOpenAI(base_url=f"{root}/v1", api_key="none", max_retries=0) as client,
    ):
        async with client.chat.completions.stream(**STEP, max_tokens=40, seed=1) as stream:
            reply = (await stream.get_final_completion()).choices[0].message.content
        with pytest.raises(BadRequestError, match="exceeds the available context size"):
            too_long = [*STEP["messages"][:1], {"role": "user", "content": "word " * 9_000}]
            await client.chat.completions.create(model="any", messages=too_long)

    (step,) = read_steps(tmp_path)
    assert len(step.candidates) == 8 and step.candidates[step.chosen] in reply
    assert step.calls and all(call.usage.input for call in step.calls)
    if variant == "decision":
        assert step.fallback is None
    else:  # A model this small cannot keep the format, which must show.
        assert step.fallback and all(call.reply and call.failure for call in step.calls)
