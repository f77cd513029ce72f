"""Differential checks of patched against stock PyG."""

import copy
import os
import warnings
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import kernels_rs

try:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import torch_geometric as pyg  # noqa: F401
except (ImportError, AttributeError):
    # PyG 2.8 raises `AttributeError` under a PyTorch without TorchScript.
    if "KERNELS_REQUIRE_PYG" in os.environ:
        raise
    pytest.skip("needs PyG", allow_module_level=True)

NODE_COUNT, EDGE_COUNT, WIDTH = 12, 60, 8


@contextmanager
def patch_all_sizes():
    """The patch without its size thresholds."""
    thresholds = dict.fromkeys(
        ["MIN_EDGE_COUNT", "MIN_WORK", "MIN_SCATTER_WIDTH", "MIN_EDGES_TO_CACHE"], 0
    )
    with kernels_rs.patch_pyg(), mock.patch.multiple("kernels_rs._pyg.eligibility", **thresholds):
        yield


def make_edges(num_src=NODE_COUNT, num_dst=NODE_COUNT, edge_count=EDGE_COUNT):
    """With self-loops, parallel edges, and a last node that has no edges."""
    return torch.stack([torch.randint(count - 1, (edge_count,)) for count in (num_src, num_dst)])


def make_rows(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def run_step(model, arguments, call=None):
    """On copies of both: the outputs, and the gradients of the inputs and parameters."""
    model = copy.deepcopy(model)
    arguments = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), arguments
    )
    torch.manual_seed(1)
    outputs = tree_leaves(call(model, *arguments) if call else model(*arguments))
    outputs = [x if x.layout is torch.strided else x.to_dense() for x in outputs]
    weights = [torch.arange(x.numel()).cos().view(x.shape) for x in outputs]
    loss = sum((x * weight).sum() for x, weight in zip(outputs, weights, strict=True))
    leaves = [x for x in tree_leaves(arguments) if getattr(x, "requires_grad", False)]
    leaves += model.parameters()
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else ()
    # An unused parameter must get no gradient, or an optimizer would decay it.
    return [x.detach() for x in outputs], gradients, kernels_rs.report_pyg(model)


def compare_with_stock(model, *arguments, call=None, dtype=torch.float64, **tolerances):
    """Returns the report of the patched step."""
    model = model.to(dtype)
    *expected, _ = run_step(model, arguments, call)
    with patch_all_sizes():
        # The second step finds the first one's graphs in the cache.
        for _ in range(2):
            *actual, report = run_step(model, arguments, call)
            assert_close(actual, expected, equal_nan=True, **tolerances)
    return report


def assert_same_error(call):
    with pytest.raises(Exception) as expected:  # noqa: B017
        call()
    with patch_all_sizes(), pytest.raises(expected.type) as actual:
        call()
    assert str(actual.value) == str(expected.value)
