"""Results whose intermediates overflow, cancel or lose precision in the input's dtype."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import make_random_graph
from torch.testing import assert_close

import kernels_rs
from kernels_rs import ops, reduce, scan
from kernels_rs import torch_scatter as ts

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def make_star(source_count):
    return kernels_rs.Graph(np.arange(source_count), np.zeros(source_count, int), source_count, 1)


def make_index(src):
    """One group that holds every row."""
    return torch.zeros(len(src), dtype=torch.int64)


@pytest.mark.parametrize("dtype, mean", [(torch.float32, 1.7e9), (torch.float64, 9e17)])
def test_aggregate_std_with_a_large_mean(dtype, mean):
    x = (mean + 60 * torch.arange(100, dtype=torch.float64)).to(dtype).requires_grad_()
    centered = (x.detach().double() - mean).requires_grad_()
    expected = centered.std(unbiased=False)
    std = kernels_rs.aggregate(make_star(100), x, ["std"])[0, 0]
    assert_close(std, expected.to(dtype))
    gradients = torch.autograd.grad(std + expected, [x, centered])
    assert_close(gradients[0], gradients[1].to(dtype))


def test_std_whose_variance_overflows():
    assert_allclose(reduce(np.float32([1e20, -1e20]), "std"), 1e20, rtol=1e-6)


def test_products_with_a_zero():
    values = np.arange(100, dtype=np.float32)
    assert reduce(values, "prod") == 0
    assert_array_equal(scan(values, "prod"), np.zeros(100))
    src = torch.arange(60.0)
    assert ts.scatter_mul(src, make_index(src)).tolist() == [0]
    assert ts.scatter_mul(src, make_index(src), out=torch.ones(1)).tolist() == [0]


def test_graph_product_whose_partial_products_overflow():
    assert ops.copy_u_prod(make_star(512), np.float32([2, 0.5] * 256)).tolist() == [1]


@pytest.mark.parametrize("dtype, value", [(torch.int32, 10**6), (torch.int64, 2**62)])
def test_segment_mean_of_large_integers(dtype, value):
    src = torch.full([3000], value, dtype=dtype)
    assert ops.segment_reduce([3000], src, "mean").tolist() == [value]
    assert ts.segment_mean_csr(src, torch.tensor([0, 3000])).tolist() == [value]


def test_integer_messages_saturate_under_min():
    distances, lengths = np.int32([3, np.iinfo(np.int32).max]), np.int32([7, 7])
    assert ops.u_add_e_min(make_star(2), distances, lengths).tolist() == [10]


def test_cumulative_sum_keeps_negative_zero():
    assert np.signbit(scan([-0.0, -0.0, 2.0], "sum")).tolist() == [True, True, False]


def test_flush_denormal_gives_the_same_bits_on_any_thread_count():
    graph = make_random_graph(20_000, 200_000)
    x, weights = torch.full([20_000, 16], 1e-20), torch.full([200_000, 1], 1e-20)
    # The worker threads start before the mode changes.
    kernels_rs.set_num_threads(2)
    ops.u_mul_e_sum(graph, x, weights)
    torch.set_flush_denormal(True)
    try:
        results = []
        for thread_count in (1, 2, 2, 2):
            kernels_rs.set_num_threads(thread_count)
            results.append(ops.u_mul_e_sum(graph, x, weights).view(torch.int32))
    finally:
        torch.set_flush_denormal(False)
        kernels_rs.set_num_threads(None)
    assert all(result.equal(results[0]) for result in results)


@pytest.mark.parametrize("function", [ts.scatter_mean, ts.segment_mean_coo])
def test_f16_mean_into_out(function):
    src = torch.tensor([40000, 40000], dtype=torch.float16)
    assert function(src, make_index(src), out=src.new_zeros(1)).tolist() == [40000]
    # The group's size is beyond the range of f16.
    src = src.new_ones(70_000)
    assert function(src, make_index(src), out=src.new_zeros(1)).tolist() == [1]


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("dtype", FLOATS)
def test_out_near_the_float_limit(dtype, width):
    large = 2.0 ** (math.frexp(torch.finfo(dtype).max)[1] - 1)
    tiny = torch.finfo(dtype).tiny

    def scatter(reducer, values, initial):
        # The second group checks that small values survive beside the large ones.
        src = torch.tensor([*values, tiny], dtype=dtype)[:, None].repeat(1, width)
        out = torch.tensor([initial, reducer == "mul"], dtype=dtype)[:, None].repeat(1, width)
        index = torch.tensor([0] * len(values) + [1])
        assert ts.scatter(src, index, 0, out, reduce=reducer) is out
        assert (out[1] == tiny).all() and (out[0] == out[0, 0]).all()
        return out[0, 0].item()

    assert scatter("sum", [large, large], -large) == large
    assert scatter("sum", [large, large], 0) == math.inf
    assert scatter("mean", [large, large], 0) == large
    assert scatter("mean", [large / 2, large / 2], large) == large
    assert scatter("mean", [math.inf, 1], 0) == math.inf
    assert scatter("mul", [large / 2, large / 2], 2 / large) == large / 2
    assert scatter("mul", [2 / large, 2 / large], large / 2) == 2 / large
    assert scatter("mul", [large, large], 0) == 0


def test_out_is_rounded_once():
    src = torch.tensor([256, 1], dtype=torch.bfloat16)
    assert ts.scatter_sum(src, make_index(src), out=src.new_tensor([-256])).tolist() == [1]


def test_gradient_of_a_mean_whose_sum_overflows():
    src, initial = torch.full([2], 3e38, requires_grad=True), torch.zeros(1, requires_grad=True)
    ts.scatter_mean(src, make_index(src), out=initial * 1).backward()
    assert (src.grad.tolist(), initial.grad.tolist()) == ([0.5, 0.5], [0.5])


def test_segment_csr_into_out():
    src = torch.tensor([40000, 40000, 7], dtype=torch.float16)
    for indptr in ([0, 2, 3], [0, 2, 2]):
        assert ts.segment_mean_csr(src, torch.tensor(indptr), src.new_ones(2))[0] == 40000


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize(
    "function, round_mean", [(ts.scatter_mean, math.floor), (ts.segment_mean_coo, math.trunc)]
)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_means_near_the_limits(dtype, function, round_mean, has_out):
    limits = torch.iinfo(dtype)
    groups = [
        [limits.max - 9] * 3000,
        [limits.min + 9, limits.min + 8, limits.min + 8],
        [limits.min, limits.max, limits.min, limits.max, 0],
        [],
    ]
    src = torch.tensor(sum(groups, []), dtype=dtype)
    index = torch.arange(4).repeat_interleave(torch.tensor([len(group) for group in groups]))
    initial = 5 if has_out else 0
    out = src.new_full([4], initial) if has_out else None
    expected = [round_mean(Fraction(initial + sum(group), len(group) or 1)) for group in groups]
    assert function(src, index, out=out, dim_size=4).tolist() == expected


@pytest.mark.parametrize("dtype", INTEGERS[1:])
def test_integer_sum_into_out_near_the_limit(dtype):
    highest = torch.iinfo(dtype).max
    src = torch.tensor([highest, highest], dtype=dtype)
    assert ts.scatter_sum(src, make_index(src), out=src.new_tensor([-highest])).item() == highest


@pytest.mark.parametrize("reducer", ["sum", "mean", "mul"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
def test_out_compiles_without_a_graph_break(dtype, reducer):
    def scatter(src, index, out):
        return ts.scatter(src, index, 0, out.clone(), reduce=reducer)

    torch._dynamo.reset()
    src = torch.tensor([40000, 40000, 3], dtype=dtype)
    inputs = src, torch.tensor([0, 0, 1]), src.new_tensor([0, 2])
    compiled = torch.compile(scatter, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*inputs), scatter(*inputs), rtol=0, atol=0)
