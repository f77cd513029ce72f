"""What a repeated call asks of the driver and of PyTorch, as the mock driver counts it."""

from functools import partial

import pytest
import torch
from support import make_random_graph

import kernels_rs
from kernels_rs import ops, torch_scatter


def run_step(out, x):
    return torch.autograd.grad(out, x, out)


# With `g`, `x` and `w`: the call, then its launches and allocations.
CALLS = {
    "sum": (lambda g, x, w: ops.u_mul_e_sum(g, x, w), 1, 1),
    "max": (lambda g, x, w: ops.copy_u_max(g, x), 1, 2),
    "mean step": (lambda g, x, w: run_step(ops.copy_u_mean(g, x), x), 2, 2),
    "dot": (lambda g, x, w: ops.u_dot_v(g, x, x), 1, 1),
    "softmax": (lambda g, x, w: ops.edge_softmax(g, w), 2, 2),
    "attention": (lambda g, x, w: kernels_rs.dot_attention(g, x, x, x), 1, 2),
    "reduce": (lambda g, x, w: kernels_rs.reduce(w, "sum"), 1, 1),
    "elementwise": (lambda g, x, w: kernels_rs.elementwise("QADD", w, w), 1, 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_operation_counts_on_mock_driver(mock_driver, name):
    (call, launch_count, allocation_count), g = CALLS[name], make_random_graph(20, 100)
    inputs = torch.randn(20, 2, 8, requires_grad=True), torch.randn(100, 1, 1)
    with mock_driver.upload(*inputs) as (x, w):
        call(g, x, w)
        counts = mock_driver.count_operations(lambda: call(g, x, w))
    assert counts == {"launches": launch_count, "allocations": allocation_count}


def test_operation_counts_of_a_shift_on_mock_driver(mock_driver):
    """The check of the shifts, and the mode."""
    with mock_driver.upload(torch.ones(100, dtype=torch.int8)) as (x,):
        call = partial(kernels_rs.elementwise, "ROUND_SHR_SATURATE_IXxI8xI8", x, x)
        call()
        assert mock_driver.count_operations(call) == {"launches": 2, "allocations": 1}


@pytest.mark.parametrize(("scales", "block_size"), [([1, 2, 3, 4], None), ([[1, 2], [3, 4]], 2)])
def test_operation_counts_of_several_scales_on_mock_driver(mock_driver, scales, block_size):
    with mock_driver.upload(torch.randn(2, 4)) as (x,):

        def quantize():
            return kernels_rs.quantize(x, kernels_rs.QType("qint8", scales, 0, 1, block_size))

        quantize()
        assert mock_driver.count_operations(quantize) == {"launches": 1, "allocations": 1}


def test_operation_counts_of_a_new_index_on_mock_driver(mock_driver):
    """The check, one pass of the sort, the schedule, and the reduction."""
    with mock_driver.upload(torch.randn(100, 4), torch.randint(200, (100,))) as (x, index):
        call = partial(torch_scatter.scatter, x, index, 0, dim_size=200)
        call()
        counts = mock_driver.count_operations(call)
    assert counts == {"launches": 5, "fills": 1, "allocations": 4}
