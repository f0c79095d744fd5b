"""What can be checked of the GPU path without a GPU: the masks, the levels and the guards."""

import logging
from itertools import pairwise

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, create_mask
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

from midharness.prefix import fused, kernel_check
from midharness.prefix.kernel_check import choose_kernels, has_wrong_gradients
from midharness.prefix.layout import Kernels
from midharness.prefix.tree import build_tree
from tests.support.models import random_rows, tiny_config

CPU = torch.device("cpu")


def masked_attention(query, key, value, block_mask, **options):
    """FlexAttention has no backward pass on a CPU."""
    mask = create_mask(block_mask.mask_mod, 1, 1, *block_mask.seq_lengths, device="cpu")
    return scaled_dot_product_attention(query, key, value, mask, **options)


def delta_rule(q, k, v, g, beta, scale, initial_state, output_final_state, cu_seqlens):
    """flash-linear-attention's interface, over transformers' own implementation."""
    results = [
        torch_chunk_gated_delta_rule(
            *(x[:, start:stop] for x in (q.float() * scale * q.shape[-1] ** 0.5, k, v, g, beta)),
            initial_state=state[None],
            output_final_state=output_final_state,
        )
        for (start, stop), state in zip(pairwise(cu_seqlens), initial_state, strict=True)
    ]
    outputs, states = zip(*results, strict=True)
    return torch.cat(outputs, 1), torch.cat(states)


def forgetful_backward(*arguments, initial_state, **options):
    return delta_rule(*arguments, initial_state=initial_state.detach(), **options)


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


def test_kernels_known_to_be_miscompiled_are_never_even_run(hopper, caplog):
    assert not hopper("3.6.0", lambda *_, **__: pytest.exit("It ran.")).fla
    assert "plain torch in place of flash-linear-attention, because Triton 3.6.0" in caplog.text
    assert not has_wrong_gradients((9, 0), "3.6.0", has_tilelang=True)
    assert not has_wrong_gradients((8, 0), "3.6.0", has_tilelang=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_flex_attention_passes_its_check_on_this_gpu():
    config = tiny_config("qwen3_5_text", head_dim=256)

    assert choose_kernels(config, torch.device("cuda")).flex
