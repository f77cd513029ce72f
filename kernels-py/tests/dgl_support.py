"""Runs a program with and without `patch_dgl()`, and compares the two."""

import importlib
import os
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import kernels_rs
from kernels_rs import _native

IS_DGL_REQUIRED = bool(os.environ.get("KERNELS_REQUIRE_DGL"))
dgl = importlib.import_module("dgl") if IS_DGL_REQUIRED else pytest.importorskip("dgl")


def run_seeded(program):
    torch.manual_seed(0)
    dgl.seed(0)
    return program()


def assert_unchanged(program):
    """Returns the operation of each forward call. `program` must build its own graphs."""
    expected = run_seeded(program)
    with (
        kernels_rs.patch_dgl(),
        mock.patch.object(_native, "forward", wraps=_native.forward) as spy,
    ):
        found = run_seeded(program)
    assert_close(found, expected, equal_nan=True)
    return [call.args[1] for call in spy.call_args_list]


def assert_runs_on_kernels(program):
    """As `assert_unchanged`, and DGL's own forward kernels must not run under the patch."""
    calls = assert_unchanged(program)
    assert calls
    forbidden = mock.Mock(side_effect=AssertionError("the call fell back to DGL"))
    names = ["_gspmm", "_gsddmm", "_edge_softmax_forward", "_segment_reduce"]
    backend = importlib.import_module("dgl.backend.pytorch.sparse")
    with kernels_rs.patch_dgl(), mock.patch.multiple(backend, **dict.fromkeys(names, forbidden)):
        run_seeded(program)
    return calls


def differentiate(out, inputs, order=1):
    """`out` and its gradients under a random weighting, then those of the gradients' squares."""
    results = [out]
    # Multiples of 1/4 keep most sums exact, in any order.
    weights = torch.randint(-8, 9, out.shape).to(out.dtype) / 4
    loss = (out.nan_to_num(0, 0, 0).square() + out * weights).sum()
    for remaining in reversed(range(order)):
        if not loss.requires_grad:
            break
        gradients = torch.autograd.grad(
            loss, inputs, create_graph=remaining > 0, materialize_grads=True
        )
        results.append(gradients)
        loss = sum(gradient.square().sum() for gradient in gradients)
    return results


def make_features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)
