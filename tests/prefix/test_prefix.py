import copy
import random

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from midharness.llm.weights import load_base
from midharness.prefix import attention
from midharness.prefix.decoding import SeparateDecoder, SharedDecoder
from midharness.prefix.layout import TreeLayout
from midharness.prefix.model import PROVED_MODEL_TYPES, can_share_prefixes, share_prefixes
from midharness.prefix.tree import build_tree, split_by_budget
from midharness.prefix.trunks import Trunks
from tests.support.models import plain_logits, random_model, random_rows, shared_logits, tiny_config


def plain_and_shared(kind):
    base = random_model(tiny_config(kind, initializer_range=0.1))
    lora = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    plain = get_peft_model(base, lora).get_base_model()
    shared = copy.deepcopy(plain)
    share_prefixes(shared)
    return plain, shared


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("seed", range(50))
def test_a_tree_holds_each_distinct_prefix_once(seed):
    rows = random_rows(seed, lengths=(1, 2, 5))
    tree = build_tree(rows)

    assert len(tree.tokens) == len({tuple(row[: n + 1]) for row in rows for n in range(len(row))})
    for row, path in zip(rows, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == row
        assert tree.depths[path].tolist() == list(range(len(row)))
        assert tree.parents[path].tolist() == [-1, *path[:-1]]
        places = np.arange(len(tree.tokens))
        seen = places[(places <= path[-1]) & (path[-1] < tree.subtree_ends)]
        assert seen.tolist() == path.tolist()


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", PROVED_MODEL_TYPES)
@pytest.mark.parametrize("seed", range(4))
def test_shared_loss_and_gradients_equal_separate_passes(kind, checkpointing, seed):
    rows = random_rows(seed)
    targets = torch.randint(300, (sum(map(len, rows)),), generator=torch.manual_seed(seed))
    plain, shared = plain_and_shared(kind)
    if checkpointing:
        shared.train().activation_checkpointing_enable()

    losses = []
    for model, logits in (plain, plain_logits), (shared, shared_logits):
        losses.append(torch.nn.functional.cross_entropy(logits(model, rows), targets))
        losses[-1].backward()

    assert relative_error(*losses) < 1e-5
    for expected, found in zip(plain.parameters(), shared.parameters(), strict=True):
        if expected.requires_grad:
            assert relative_error(found.grad, expected.grad) < 1e-4


def test_no_state_crosses_from_one_branch_to_its_siblings():
    rng = random.Random(0)
    stem = rng.choices(range(300), k=70)
    rows = [stem + rng.choices(range(300), k=length) for length in (1, 3, 65)]
    edited = [rows[0], rows[1], stem + rng.choices(range(300), k=65)]
    plain, shared = plain_and_shared("qwen3_5_text")

    before, after = shared_logits(shared, rows), shared_logits(shared, edited)

    siblings = len(rows[0]) + len(rows[1])
    assert relative_error(before, plain_logits(plain, rows)) < 1e-5
    assert relative_error(after[:siblings], before[:siblings]) < 1e-5
    assert relative_error(after[-65:], before[-65:]) > 0.1


@pytest.mark.parametrize("kind", ["llama", "qwen3_5_text"])
@pytest.mark.parametrize("stem_length", [0, 2, 300])
@torch.inference_mode()
def test_shared_decoding_equals_separate_decoding(kind, stem_length):
    rng = random.Random(stem_length)
    stem = rng.choices(range(300), k=stem_length)
    plain, shared = plain_and_shared(kind)
    trunks = Trunks(limit=0)
    # The second batch continues the first one's trunk, and the third cannot.
    for seed, start in enumerate([stem, [*stem, 5], [7, *stem]]):
        rows = [start + row for row in random_rows(seed, count=4, lengths=(1, 3, 70))]
        trunk = trunks.longest(kind, rows)
        expected, found = SeparateDecoder(plain, rows), SharedDecoder(shared, rows, trunk)
        trunks.keep(kind, found.trunk, lasting=False)
        assert found.trunk.tokens[: len(start)].tolist() == start
        for step in range(36):
            assert relative_error(found.logits(), expected.logits()) < 1e-4
            kept = range(step in (0, 5), len(found.logits()))
            tokens = rng.choices(range(300), k=len(kept))
            expected.advance(kept, tokens)
            found.advance(kept, tokens)


def test_a_batch_over_budget_parts_between_states_first():
    states = [[state] * 100 for state in range(4)]
    rows = [[*state, 10 + pair, 0, 0] for pair in range(3) for state in states]

    groups = split_by_budget(rows, budget=120)

    assert sorted(map(sorted, groups)) == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]
    assert len(split_by_budget(rows, budget=1000)) == 1


def test_unproved_architectures_are_not_shared():
    assert can_share_prefixes(tiny_config("qwen3"))
    assert not can_share_prefixes(tiny_config("gemma2"))
    assert not can_share_prefixes(
        tiny_config("qwen3", use_sliding_window=True, max_window_layers=1)
    )


def test_sharing_outlasts_switching_a_loaded_model_between_training_and_inference(tiny_qwen):
    plain, shared = load_base(tiny_qwen), load_base(tiny_qwen, use_kernels=True)
    share_prefixes(shared)
    rows = [[1, 2, 3, 4], [1, 2, 5, 6]]

    for switch in shared.train, shared.eval:
        switch()
        assert relative_error(shared_logits(shared, rows), plain_logits(plain, rows)) < 1e-5


def test_a_layer_that_bypasses_the_tree_is_an_error():
    plain, shared = plain_and_shared("qwen3_5_text")
    shared.model.layers[1].linear_attn = plain.model.layers[1].linear_attn

    with pytest.raises(RuntimeError, match="without the prefix tree"):
        shared_logits(shared, [[1, 2, 3], [1, 4]])


@pytest.mark.parametrize("seed", range(4))
def test_attention_by_products_equals_the_fused_kernel(seed, monkeypatch):
    tree = build_tree(random_rows(seed))
    inputs = [torch.randn(len(tree.tokens), heads, 8, requires_grad=True) for heads in (6, 2, 2)]

    def results():
        output = TreeLayout(tree, tree.paths[0]).attend(0, *inputs, scale=0.3)
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    expected = results()
    monkeypatch.setattr(attention, "_prefers_products", lambda query: True)

    assert max(map(relative_error, results(), expected)) < 1e-5
