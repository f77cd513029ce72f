"""The standard deviation, logsumexp, log-softmax and gathers of `torch_scatter`."""

import math

import pytest
import torch
from scatter_support import LAYOUTS, expand_index
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from kernels_rs import torch_scatter as ts

GROUP_COUNT = 4
INF = math.inf


def make_inputs(shape, index_shape, dim):
    """`src`, an index that leaves the last group empty, and a mask for each group."""
    src, index = torch.randn(shape, dtype=torch.float64), torch.randint(3, index_shape)
    return src, index, [expand_index(index, shape, dim) == group for group in range(GROUP_COUNT)]


def compute_reference_logsumexp(src, masks, dim):
    return torch.cat([src.masked_fill(~mask, -INF).logsumexp(dim, True) for mask in masks], dim)


@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_logsumexp(shape, index_shape, dim):
    src, index, masks = make_inputs(shape, index_shape, dim)
    src = 1000 * src
    expected = compute_reference_logsumexp(src, masks, dim)
    actual = ts.scatter_logsumexp(src, index, dim, dim_size=GROUP_COUNT)
    assert_close(actual, expected.nan_to_num(neginf=0))
    out = 1000 * torch.randn_like(expected)
    expected = expected.logaddexp(out)
    assert ts.scatter_logsumexp(src, index, dim, out) is out
    assert_close(out, expected)


@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_log_softmax(shape, index_shape, dim):
    src, index, masks = make_inputs(shape, index_shape, dim)
    src = 1000 * src
    totals = compute_reference_logsumexp(src, masks, dim)
    expected = src - totals.gather(dim, expand_index(index, shape, dim))
    assert_close(ts.scatter_log_softmax(src, index, dim), expected)


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_std(shape, index_shape, dim, unbiased):
    src, index, masks = make_inputs(shape, index_shape, dim)
    deviations = [src - src.masked_fill(~mask, math.nan).nanmean(dim, True) for mask in masks]
    squares = [x.square().where(mask, 0) for x, mask in zip(deviations, masks, strict=True)]
    sums = torch.cat([square.sum(dim, True) for square in squares], dim)
    sizes = torch.cat([mask.sum(dim, True) for mask in masks], dim).double()
    divisors = (sizes - int(unbiased)).clamp(min=1) + 1e-6
    assert_close(ts.scatter_std(src, index, dim, None, 4, unbiased), (sums / divisors).sqrt())
    out = torch.ones_like(sums)
    actual = ts.scatter_std(src, index, dim, out, unbiased=unbiased)
    assert_close((actual, out), (((sums + 1) / divisors).sqrt(), sums + 1))


def test_std_of_integers():
    actual = ts.scatter_std(torch.tensor([1, 5, 3]), torch.tensor([0, 0, 2]))
    assert_close(actual, torch.tensor([8**0.5, 0, 0]))


def test_std_gradient_is_zero_without_variance():
    src = torch.tensor([2.0, 2, 7, 1, 3], requires_grad=True)
    ts.scatter_std(src, torch.tensor([0, 0, 1, 3, 3]), unbiased=False).sum().backward()
    assert_close(src.grad, torch.tensor([0, 0, 0, -0.5, 0.5]))


def test_infinite_logits():
    src = torch.tensor([-INF, -INF, 1, 1, -INF, 2], requires_grad=True)
    index, log2 = torch.tensor([0, 0, 1, 1, 3, 3]), math.log(2)
    totals = ts.scatter_logsumexp(src, index)
    assert_close(totals, torch.tensor([-INF, 1 + log2, 0, 2]))
    assert torch.autograd.grad(totals.sum(), src)[0].tolist() == [0, 0, 0.5, 0.5, 0, 1]
    logarithms = ts.scatter_log_softmax(src, index)
    assert_close(logarithms, torch.tensor([-INF, -INF, -log2, -log2, -INF, 0]))
    assert torch.autograd.grad(logarithms[2], src)[0].tolist() == [0, 0, 0.5, -0.5, 0, 0]
    actual = ts.scatter_logsumexp(torch.tensor([INF, 1, math.nan, 1]), index[:4])
    assert_close(actual, torch.tensor([INF, math.nan]), equal_nan=True)


def test_eps_is_relative_to_the_largest_element():
    src, index = torch.tensor([1e8, 1e8, 5]), torch.tensor([0, 0, 1])
    assert_close(ts.scatter_log_softmax(src, index, eps=1), -torch.tensor([3.0, 3, 2]).log())
    assert_close(
        ts.scatter_logsumexp(src, index, eps=1)[1].item(), 5 + math.log(2), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", [ts.scatter_std, ts.scatter_logsumexp, ts.scatter_log_softmax])
def test_half_precision_is_rounded_once(function, dtype):
    # The group's size and its sums are beyond the range of f16.
    src, index = torch.tensor([0, 0, 600] * 70_000, dtype=dtype), torch.zeros(210_000).long()
    assert_close(function(src, index), function(src.double(), index).to(dtype), rtol=0, atol=0)


INDEX, INDPTR = torch.tensor([[0, 0, 0, 2, 2], [1, 1, 3, 3, 3]]), torch.tensor([1, 2, 2, 4, 4, 6])
CALLS = {
    "std": lambda x: ts.scatter_std(x, INDEX[0], 0, dim_size=4),
    "std, full index": lambda x: ts.scatter_std(x, INDEX.T, 0, dim_size=4, unbiased=False),
    "std, out": lambda x: ts.scatter_std(x, INDEX[0], 0, x[:4].exp() * 1),
    "logsumexp": lambda x: ts.scatter_logsumexp(x, INDEX[0], 0, dim_size=4),
    "logsumexp, out": lambda x: ts.scatter_logsumexp(x, INDEX.T, 0, x[:4] * 2, eps=0.5),
    "log_softmax": lambda x: ts.scatter_log_softmax(x, INDEX[0], 0, dim_size=4),
    "log_softmax, eps": lambda x: ts.scatter_log_softmax(x, INDEX.T, 0, 0.5, 4),
    "gather_coo": lambda x: ts.gather_coo(x.T, INDEX),
    "gather_csr": lambda x: ts.gather_csr(x, INDPTR, x[:1].repeat(7, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_derivatives(name):
    def call_and_modify(x):
        return CALLS[name](x).mul_(2)

    x = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    assert gradcheck(call_and_modify, [x])
    assert gradgradcheck(call_and_modify, [x])


GATHER_DTYPES = [torch.float16, torch.float32, torch.complex64, torch.int64, torch.int8, torch.bool]


@pytest.mark.parametrize("dtype", GATHER_DTYPES)
@pytest.mark.parametrize(
    "shape, indptr",
    [
        ((3,), [0, 2, 2, 6]),
        ((3, 2), [0, 2, 2, 6]),
        ((3, 2), [0, 0, 0, 0]),
        ((2, 3), [[0, 2, 2, 6]]),
        ((2, 3, 4), [[0, 2, 2, 6], [0, 0, 5, 6]]),
    ],
)
def test_gathers(shape, indptr, dtype):
    src, indptr = torch.randint(3, shape).to(dtype), torch.tensor(indptr)
    dim, length = indptr.dim() - 1, int(indptr.max())
    index = (torch.arange(length)[:, None] >= indptr[..., None, 1:]).sum(-1)
    expected = src.gather(dim, expand_index(index, [*shape[:dim], length, *shape[dim + 1 :]], dim))
    for gather, ids in [(ts.gather_coo, index), (ts.gather_csr, indptr)]:
        assert_close(gather(src, ids), expected)
        out = torch.ones_like(expected)
        assert gather(src, ids.int(), out) is out
        assert_close(out, expected)


def test_gather_csr_outside_the_segments():
    src, indptr = torch.tensor([1, 2]), torch.tensor([1, 2, 4])
    assert ts.gather_csr(src, indptr).tolist() == [0, 1, 2, 2]
    assert ts.gather_csr(src, indptr, torch.full([5], 9)).tolist() == [9, 1, 2, 2, 9]


@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_broadcast(shape, index_shape, dim):
    index = torch.randint(3, index_shape)
    assert ts.utils.broadcast(index, torch.empty(shape), dim).equal(expand_index(index, shape, dim))
