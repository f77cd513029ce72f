"""Compares with the real `torch_scatter`, which conda-forge has as `pytorch_scatter`.

The inputs avoid the differences that docs/torch-scatter.md lists.
"""

import importlib
import inspect
import math

import pytest
import torch
from scatter_support import LAYOUTS
from torch.testing import assert_close

from kernels_rs import torch_scatter as ts

real = pytest.importorskip("torch_scatter")

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64]
SEGMENTS = [
    ((6,), [0, 2, 2, 6]),
    ((6, 2), [0, 5, 5, 6]),
    ((2, 6), [[0, 2, 2, 6], [0, 1, 6, 6]]),
    ((2, 6, 3), [[0, 2, 2, 6], [0, 1, 4, 6]]),
]


def compare_calls(name, src, ids, out=None, compares_gradients=True, **options):
    """Compares the results, the contents of `out`, and the gradient of `src`."""
    results = []
    for package in (ts, real):
        x = src.clone().requires_grad_(
            compares_gradients and src.dtype.itemsize > 2 and is_float(src)
        )
        buffer = None if out is None else out.clone()
        outputs = getattr(package, name)(
            x, ids, **options, **({} if out is None else {"out": buffer})
        )
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        if x.requires_grad and x.numel():
            weights = torch.linspace(1, 2, outputs[0].numel()).view(outputs[0].shape)
            outputs += torch.autograd.grad(outputs[0], x, weights.to(x.dtype))
        results.append([*outputs, buffer])
    assert_close(*results, equal_nan=True)


def is_float(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def make_values(shape, dtype):
    """Nonzero, with ties, and with sums and products that every dtype holds exactly."""
    return torch.tensor([-2, -1, 1, 2])[torch.randint(4, shape)].to(dtype)


@pytest.mark.parametrize(
    "module",
    ["", ".scatter", ".segment_coo", ".segment_csr", ".utils", ".testing", ".composite"]
    + [".composite.std", ".composite.softmax", ".composite.logsumexp"],
)
def test_signatures(module):
    def list_parameters(function):
        return [(name, p.default) for name, p in inspect.signature(function).parameters.items()]

    ours, theirs = (importlib.import_module(package.__name__ + module) for package in (ts, real))
    functions = {
        name: function
        for name, function in inspect.getmembers(theirs, inspect.isfunction)
        if function.__module__.startswith(theirs.__name__)
    }
    assert functions and ts.__version__ == real.__version__
    for name, function in functions.items():
        assert list_parameters(getattr(ours, name)) == list_parameters(function)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_scatter(shape, index_shape, dim, reduce, dtype):
    src, index, name = make_values(shape, dtype), torch.randint(3, index_shape), f"scatter_{reduce}"
    compare_calls(name, src, index, dim=dim)
    if reduce != "mul" or src.numel():
        compare_calls(name, src, index, dim=dim, dim_size=4)
    out = make_values(ts.scatter(src, index, dim, dim_size=4).shape, dtype)
    compare_calls(name, src, index, out, dim=dim)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.bool, torch.uint8])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_sums_of_other_dtypes(shape, index_shape, dim, dtype):
    src = torch.randn(shape, dtype=dtype) if dtype.is_complex else make_values(shape, dtype)
    index = torch.randint(3, index_shape)
    compare_calls("scatter_sum", src, index, dim=dim)
    compare_calls("scatter_sum", src, index, ts.scatter(src, index, dim), dim=dim)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape, indptr", SEGMENTS)
def test_segments_and_gathers(shape, indptr, dtype):
    src, indptr = make_values(shape, dtype), torch.tensor(indptr)
    index = (torch.arange(6)[:, None] >= indptr[..., None, 1:]).sum(-1)
    reduced = make_values(ts.segment_csr(src, indptr).shape, dtype)
    for form, ids in [("coo", index), ("csr", indptr)]:
        for reduce in ("sum", "mean", "min", "max"):
            compare_calls(f"segment_{reduce}_{form}", src, ids)
            compare_calls(f"segment_{form}", src, ids, reduced, False, reduce=reduce)
        compare_calls(f"gather_{form}", reduced, ids)
        compare_calls(f"gather_{form}", reduced, ids, src)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS[:-2])
def test_composites(shape, index_shape, dim, dtype):
    src = torch.randn(shape, dtype=dtype)
    # Each group has two or more elements, where the gradient of the real std is not NaN.
    index = torch.rand(index_shape).argsort(dim if len(index_shape) > 1 else 0) % 3
    for name in ("softmax", "log_softmax", "logsumexp", "std"):
        compare_calls(f"scatter_{name}", src, index, dim=dim)
        compare_calls(f"scatter_{name}", src, index, dim=dim, dim_size=5)
    compare_calls("scatter_log_softmax", src, index, dim=dim, eps=0.5)
    compare_calls("scatter_logsumexp", src, index, dim=dim, eps=0.5)
    compare_calls("scatter_std", src, index, dim=dim, unbiased=False)
    compare_calls("scatter_std", (9 * src).long(), index, dim=dim)
    out = torch.rand_like(ts.scatter(src, index, dim))
    compare_calls("scatter_std", src, index, out, dim=dim)
    compare_calls("scatter_logsumexp", src, index, out, False, dim=dim)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "softmax", "log_softmax", "std"])
def test_infinite_groups(name, sign):
    src, index = sign * torch.tensor([math.inf] * 3 + [2, 1, 3]), torch.tensor([0, 0, 1, 1, 3, 3])
    compare_calls(f"scatter_{name}", src, index)
    if name in ("sum", "mean", "min", "max"):
        compare_calls(f"scatter_{name}", src, index, torch.full([4], sign * math.inf))
        compare_calls("segment_coo", src, index, None, False, reduce=name)


@pytest.mark.parametrize("name", ["sum", "mul", "mean", "softmax", "log_softmax", "std"])
def test_nan(name):
    src, index = torch.tensor([math.nan, 1, 2, 3]), torch.tensor([0, 0, 2, 2])
    compare_calls(f"scatter_{name}", src, index, compares_gradients=name != "mul")
