"""flash-linear-attention's real kernels, on a CPU under Triton's interpreter. See docs/gpus.md."""

import copy
import os
from importlib import import_module

import pytest
import torch

from midharness.prefix import fused
from midharness.prefix.deltanet import DeltaInputs
from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.model import share_prefixes
from midharness.prefix.tree import build_tree
from midharness.train.memory import WeightlessLayout
from tests.support.models import random_model, tiny_config

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") != "1", reason="TRITON_INTERPRET is not 1"
)

STEM = list(range(80))
# Six levels, which is more than the library caches indices for, a second root, and a twin.
DEEP = [*(STEM[:cut] + [200 + cut] * 2 for cut in (1, 3, 70, 71, 75)), STEM, STEM, [250, 251]]


class LoopIndex(int):
    """Compiled, a loop's variable is a tensor. Interpreted, it is a bare number."""

    def to(self, dtype):
        return import_module("triton.language").full((), int(self), dtype)


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    fused.delta_kernel()
    # Tuning times kernels on a GPU. Any one setting gives the same results.
    tuner = import_module("triton.runtime.autotuner").Autotuner
    monkeypatch.setattr(tuner, "_bench", lambda *_, **__: [1.0] * 3)
    monkeypatch.setattr(
        import_module("fla.ops.common.chunk_delta_h"),
        "range",
        lambda *limits: map(LoopIndex, range(*limits)),
        raising=False,
    )
    # The library lists chunks through this, which on a GPU waits for all queued work.
    monkeypatch.setattr(
        import_module("fla.ops.utils.index"), "_segmented_arange", lambda _: pytest.fail("A sync.")
    )


def one_layer():
    """Two value heads share a key head, as in the real models."""
    config = tiny_config(
        "qwen3_5_text",
        num_hidden_layers=1,
        linear_num_key_heads=2,
        linear_key_head_dim=16,
        linear_value_head_dim=32,
    )
    return random_model(config).model


def results(model, hidden):
    target = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
    (hidden.float() * target).sum().backward()
    return {"output": hidden, **{name: weight.grad for name, weight in model.named_parameters()}}


# The interpreter has no bfloat16.
@pytest.mark.parametrize(
    "rows, dtype, tolerance",
    [(DEEP, torch.float32, 1e-4), (DEEP, torch.float16, 1e-2), ([[7]], torch.float32, 1e-4)],
    ids=["float32", "float16", "idle"],
)
def test_a_tree_on_the_real_kernels_has_the_gradients_of_separate_passes(rows, dtype, tolerance):
    plain, tree = one_layer(), build_tree(rows)
    shared = copy.deepcopy(plain).to(dtype)
    share_prefixes(shared)
    picks = [token for path in tree.paths for token in path]

    inputs = TreeLayout(tree, picks, kernels=Kernels(fla=True)).inputs()
    found = results(shared, shared(**inputs).last_hidden_state)

    each = (plain(torch.tensor([row]), use_cache=False).last_hidden_state for row in rows)
    for name, right in results(plain, torch.cat(list(each), 1)).items():
        error = (found[name] - right).norm() / (right.norm() + 1e-4)
        assert error < tolerance, name


def test_the_memory_plan_keeps_as_much_as_the_real_kernels():
    tree, shapes = build_tree([STEM]), [(1, 64), (1, 64), (2, 64), (2,), (2,)]
    tensors = (torch.rand(len(STEM), *shape).requires_grad_() for shape in shapes)
    inputs = DeltaInputs(*tensors)

    def kept(layout):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            layout(tree, tree.paths[0], kernels=Kernels(fla=True)).recur(0, inputs)
        # A state is kept for each segment, not for each token.
        return sum(x.nbytes for x in saved if x.is_floating_point() and len(STEM) in x.shape)

    assert kept(WeightlessLayout) == pytest.approx(kept(TreeLayout), rel=0.02)
