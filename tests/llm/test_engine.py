import asyncio
import random
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from midharness.core.errors import ModelError
from midharness.judging.calls import LabelPair
from midharness.llm.chat import Chat
from midharness.llm.engine import Engine
from midharness.llm.generator import open_generator
from midharness.llm.local import LocalModel
from midharness.llm.model import PromptTooLong, Request, Sample, verifier_request
from midharness.llm.sampling import draw
from midharness.llm.weights import load_base
from midharness.trajectories.actions import parse_action
from tests.support.models import SMOL, save_adapter, save_model, tiny_config


def asking(text, **settings):
    return Request(messages=[{"role": "user", "content": text}], **settings)


def texts(samples):
    return [sample.message["content"] for sample in samples]


@pytest.mark.parametrize("name", ["tiny_qwen", SMOL])
def test_one_seed_gives_the_same_candidates_with_or_without_an_adapter(request, tmp_path, name):
    model = request.getfixturevalue(name) if name == "tiny_qwen" else name
    generating = asking("List the files.", n=4, temperature=0.8, top_p=0.95, max_tokens=8, seed=3)
    verifying = generating.model_copy(update={"adapter": "verifier"})
    loaded = LocalModel(model, {"verifier": save_adapter(tmp_path, load_base(model))})

    async def in_turn():
        before = await loaded.sample(generating)
        verified, during = await asyncio.gather(loaded.sample(verifying), loaded.sample(generating))
        return before, verified, during, await LocalModel(model).sample(generating)

    before, verified, during, alone = map(texts, asyncio.run(in_turn()))

    assert before == during == alone != verified
    assert len(set(alone)) > 1


@pytest.mark.parametrize("kind", ["qwen3_5_text", "llama", "gemma2"])
def test_a_batch_gets_the_answers_of_transformers_own_generate(tmp_path, kind):
    folder = save_model(tmp_path, tiny_config(kind, initializer_range=0.3))
    state = "A long shared state. " * 20
    requests = [asking(state + "x" * n, max_tokens=5 + n) for n in (0, 1, 7)]
    requests.append(asking("Another state.", max_tokens=40))
    engine, model = Engine(folder), AutoModelForCausalLM.from_pretrained(folder)

    replies, labels = engine.sample(requests), engine.label_logits(requests)

    for request, prompt, reply, found in zip(
        requests, engine.chat.prompts(requests), replies, labels, strict=True
    ):
        ids = torch.tensor([prompt])
        output = model.generate(ids, max_new_tokens=request.max_tokens, do_sample=False)
        expected = engine.chat.text(output[0, len(prompt) :]).removesuffix("<|im_end|>")
        assert texts(reply) == [expected]
        logits = model(ids).logits[0, -1, engine.chat.label_ids(LabelPair())].tolist()
        assert found[:2] == pytest.approx(logits, abs=1e-4)


def test_samples_do_not_depend_on_their_neighbours_or_on_n(tiny_qwen):
    engine = Engine(tiny_qwen)
    request = asking("Go.", n=3, temperature=1, max_tokens=6, seed=5)

    (alone,) = engine.sample([request.model_copy(update={"n": 1})])
    _, among = engine.sample([asking("Other.", n=2, temperature=1, max_tokens=9), request])

    assert texts(alone) == texts(among)[:1]


@pytest.mark.parametrize("kind", ["qwen3_5_text", "llama", "gemma2"])
def test_samples_that_share_a_row_until_they_part_equal_those_drawn_alone(tmp_path, kind):
    engine = Engine(save_model(tmp_path, tiny_config(kind, initializer_range=0.3)))
    heat = 3 if kind == "gemma2" else 0.3  # So that samples start alike, and then part.
    request = asking("Go.", n=8, temperature=heat, max_tokens=14, seed=5)

    together, _ = engine.sample([request, asking("Go.", n=2, temperature=1, max_tokens=3)])
    alone = [engine.sample([request.model_copy(update={"n": 1, "seed": 5 + k})]) for k in range(8)]

    assert texts(together) == [texts(reply)[0] for (reply,) in alone]
    assert len({text[:1] for text in texts(together)}) < len(set(texts(together)))


def test_an_overlong_prompt_fails_alone(tmp_path):
    config = tiny_config("llama")
    config.max_position_embeddings = 200
    engine = Engine(save_model(tmp_path, config))
    requests = [asking("x" * 300, max_tokens=5), asking("x", max_tokens=5)]

    for long, short in engine.sample(requests), engine.label_logits(requests):
        assert isinstance(long, PromptTooLong) and not isinstance(short, PromptTooLong)


def test_draws_follow_the_nucleus():
    logits, rng = torch.tensor([0.05, 0.5, 0.15, 0.3]).log(), random.Random(0)

    drawn = Counter(draw(logits, 1.0, 0.7, [rng] * 4_000))

    assert drawn.keys() == {1, 3}
    assert drawn[1] / 4_000 == pytest.approx(0.5 / 0.8, abs=0.03)


def test_a_tool_call_written_in_process_reads_as_a_server_would_return_it(tiny_qwen):
    chat = Chat(tiny_qwen)
    schema = {"type": "object", "properties": {"command": {"type": "string"}}}
    request = asking(
        "Go.", tools=[{"type": "function", "function": {"name": "bash", "parameters": schema}}]
    )
    call = "<function=bash>\n<parameter=command>\nls -l\n</parameter>\n</function>"
    (ids,) = chat.answers([f"Hm.\n</think>\n\n<tool_call>\n{call}\n</tool_call>"])

    message = chat.tool_reply(request, chat.prompts([request])[0], ids[:-1])

    assert parse_action(message, "tool_call") == "ls -l"
    replay = verifier_request([*request.messages, message, {"role": "tool", "content": "x"}])
    assert call in chat.text(chat.prompts([replay])[0])


def test_a_missing_model_or_chat_template_is_explained(tmp_path, tiny_qwen):
    tokenizer = AutoTokenizer.from_pretrained(tiny_qwen)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path)

    with pytest.raises(ModelError, match="no chat template"):
        Chat(str(tmp_path))
    with pytest.raises(ModelError, match="Cannot load the model"):
        Engine(str(tmp_path / "absent"))


def test_a_state_is_run_once_however_many_batches_its_comparisons_take(tiny_qwen, monkeypatch):
    state = "A long shared state. " * 20
    stages = [
        [asking(state + a * 150 + b * 150) for a, b in pairs]
        for pairs in (["ab", "ac", "bc", "ca"], ["ba"])
    ]
    plain, shared = Engine(tiny_qwen, share=False), Engine(tiny_qwen)
    computed = []
    shared._base.model.embed_tokens.register_forward_hook(
        lambda _, ids, __: computed.append(ids[0].numel())
    )
    monkeypatch.setattr("midharness.llm.engine.BATCH_TOKENS", 1)

    for stage in stages:
        for found, expected in zip(
            shared.label_logits(stage), plain.label_logits(stage), strict=True
        ):
            assert found == pytest.approx(expected, abs=1e-4)

    assert len(computed) > 3 and all(tokens < 500 for tokens in computed[1:])


def test_requests_for_different_numbers_of_samples_share_the_saved_ones(make_recipe):
    asked = []

    class Drifting:
        """As with rounding, the same seed gives another sample each time."""

        async def sample(self, request):
            asked.append((request.seed, request.n))
            names = [f"{len(asked)}:{request.seed + k}" for k in range(request.n)]
            return [Sample(message={"content": name}, finished=True) for name in names]

    async def ask(seed, n):
        async with open_generator(make_recipe().generator_spec(), Drifting()) as generator:
            return texts(await generator.sample(asking("Go.", seed=seed, n=n)))

    replies = [asyncio.run(ask(*request)) for request in [(10, 1), (10, 3), (11, 2)]]

    assert replies == [["1:10"], ["1:10", "2:11", "2:12"], ["2:11", "2:12"]]
    assert asked == [(10, 1), (11, 2)]
