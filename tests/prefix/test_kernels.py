"""What can be checked of the GPU path without a GPU: the masks, the levels and the guards."""

import logging
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, create_mask
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

from midharness.prefix import fused, kernel_check
from midharness.prefix.kernel_check import choose_kernels, has_wrong_gradients
from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import build_tree
from tests.support.models import random_model, random_rows, tiny_config

CPU = torch.device("cpu")


def masked_attention(query, key, value, block_mask, **options):
    """FlexAttention has no backward pass on a CPU."""
    mask = create_mask(block_mask.mask_mod, 1, 1, *block_mask.seq_lengths, device="cpu")
    return scaled_dot_product_attention(query, key, value, mask, **options)


def delta_rule(q, k, v, g, beta, initial_state, cu_seqlens, chunk_indices, **options):
    """flash-linear-attention's interface, over transformers' own implementation."""
    counts = (cu_seqlens.diff() / options["chunk_size"]).ceil().int().tolist()
    assert chunk_indices.tolist() == [[n, at] for n, c in enumerate(counts) for at in range(c)]
    assert q.dtype == k.dtype == v.dtype == torch.bfloat16 and k.shape[2] < v.shape[2]
    with torch.autocast("cpu", enabled=False):
        results = [
            torch_chunk_gated_delta_rule(
                *(x[:, start:stop] for x in (q, k, v, g, beta)),
                initial_state=state[None],
                **options,
            )
            for (start, stop), state in zip(pairwise(cu_seqlens), initial_state, strict=True)
        ]
    outputs, states = zip(*results, strict=True)
    return torch.cat(outputs, 1), torch.cat(states)


def forgetful_backward(*arguments, initial_state, **options):
    return delta_rule(*arguments, initial_state=initial_state.detach(), **options)


def wrong_on_one_token(q, *arguments, cu_seqlens, **options):
    output, states = delta_rule(q, *arguments, cu_seqlens=cu_seqlens, **options)
    return output * (torch.nan if cu_seqlens.tolist() == [0, 1] else 1), states


def broken(*arguments, **options):
    raise RuntimeError("out of shared memory")


@pytest.fixture
def hopper(monkeypatch):
    def set_up(triton, delta, flex=masked_attention):
        monkeypatch.setattr(kernel_check, "find_spec", lambda name: name == "fla" or None)
        monkeypatch.setattr(kernel_check, "version", lambda name: triton)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
        monkeypatch.setattr(fused, "delta_kernel", lambda: delta)
        monkeypatch.setattr(fused, "flex_kernel", lambda: flex)
        return choose_kernels(tiny_config("qwen3_5_text"), CPU)

    return set_up


@pytest.mark.parametrize("seed", range(10))
def test_the_block_mask_lists_the_tiles_that_torch_finds_by_looking_at_every_pair(seed):
    tree = build_tree(random_rows(seed, lengths=(1, 100, 128, 500)))

    found = fused.block_mask(tree, CPU)

    expected = create_block_mask(found.mask_mod, None, None, *found.seq_lengths, device="cpu")
    assert torch.equal(found.to_dense(), expected.to_dense())
    assert torch.equal(found.full_kv_num_blocks, expected.full_kv_num_blocks)


def test_kernels_that_match_plain_torch_are_used(hopper, caplog):
    caplog.set_level(logging.INFO, "midharness")

    assert hopper("3.7.1", delta_rule) == Kernels(flex=True, fla=True)
    assert "Using flash-linear-attention" in caplog.text


def test_a_kernel_that_fails_or_has_wrong_gradients_is_not_used(hopper, caplog):
    assert hopper("3.7.1", forgetful_backward, flex=broken) == Kernels()
    assert "out of shared memory" in caplog.text and "results are off" in caplog.text


def test_a_kernel_that_would_spoil_only_the_idle_pass_is_not_used(hopper):
    assert hopper("3.7.1", wrong_on_one_token) == Kernels(flex=True)


def test_training_runs_only_the_attention_graph_that_was_checked(hopper):
    graphs = []

    def compiler(graph, _inputs):
        graphs.append(graph)
        return graph

    # Dynamo's guards see what they would on a GPU: sizes, strides, types and autocast.
    traced = torch.compile(
        lambda q, k, v, mask: q.sum() + k.sum() + v.sum(), backend=compiler, dynamic=True
    )

    def flex(query, key, value, block_mask, **options):
        traced(query, key, value, block_mask.kv_indices)
        return masked_attention(query, key, value, block_mask, **options)

    kernels = hopper("3.7.1", delta_rule, flex)
    model = random_model(tiny_config("qwen3_5_text")).bfloat16()
    share_prefixes(model)
    for size in 1, 2, 127, 128, 129, 256, 700:
        tree = build_tree([np.arange(size) % 300])
        with torch.autocast("cpu", torch.bfloat16):
            model(**TreeLayout(tree, tree.paths[0], kernels=kernels).inputs())

    assert kernels.flex and len(graphs) == 1


def test_kernels_known_to_be_miscompiled_are_never_even_run(hopper, caplog):
    assert not hopper("3.6.0", lambda *_, **__: pytest.exit("It ran.")).fla
    assert "plain torch in place of flash-linear-attention, because Triton 3.6.0" in caplog.text
    assert not has_wrong_gradients((9, 0), "3.6.0", has_tilelang=True)
    assert not has_wrong_gradients((8, 0), "3.6.0", has_tilelang=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_flex_attention_passes_its_check_on_this_gpu():
    config = tiny_config("qwen3_5_text", head_dim=256)

    assert choose_kernels(config, torch.device("cuda")).flex
