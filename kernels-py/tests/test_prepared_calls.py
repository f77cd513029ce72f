"""The fast paths for contiguous arrays, against the general path, which a strided copy takes."""

import itertools

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from kernels_rs import elementwise, reduce, scan

CALLS = [
    lambda x: elementwise("QADD", x, x),
    lambda x: reduce(x, "sum"),
    lambda x: scan(x, "sum"),
]


def copy_strided(x):
    return (np if isinstance(x, np.ndarray) else torch).stack([x, x], -1)[..., 0]


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("shape", [(5,), (3, 2, 4), (2, 300), (70, 999)])
def test_modes_match_the_general_path(convert, shape):
    x = convert(np.random.default_rng(0).integers(-99, 99, shape, np.int32))
    y = convert(np.random.default_rng(1).random(shape, np.float32))
    for mode, other, dtype in [
        ("QADD", y, None), ("QADD", x, None), ("QADD", x, "int64"), ("QADD", 1, None),
        ("QADD", 0.5, None), ("LT", 1, None), ("LT", 2**40, None), ("QFLOOR_DIV", 7, None),
        ("QSUB", np.asarray(y), "int8"), ("QSUB", torch.as_tensor(y), None),
    ]:  # fmt: skip
        expected = elementwise(mode, copy_strided(x), other, dtype=dtype)
        assert_identical(elementwise(mode, x, other, dtype=dtype), expected)
    with pytest.raises(ValueError, match="a value of int32"):
        elementwise("QADD", x, 2**40)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_reductions_and_scans_match_the_general_path(convert):
    """The calls outnumber the entries of the cache, and their keys differ in one part each."""
    ops = [(reduce, op) for op in ["sum", "max", "argmax", "minmax", "any", "any_monoid", "plus"]]
    shapes = [(12,), (1, 12), (12, 1), (3, 4), (4, 3), (2, 3, 2), (1, 2, 3, 2), (1, 1, 2, 3, 2)]
    for dtype, shape in itertools.product(["uint8", "int8", "int64", "float32", "float64"], shapes):
        x = convert((np.arange(12) * 5 % 7).astype(dtype).reshape(shape))
        for (function, op), axis in itertools.product([*ops, (scan, "sum")], [None, 0, -1]):
            assert_identical(function(x, op, axis), function(copy_strided(x), op, axis))
    with pytest.raises(ValueError, match="axis"):
        reduce(x, "sum", 5)


@pytest.mark.parametrize("call", CALLS)
def test_tensors_are_checked(call):
    x = torch.arange(4.0)
    assert_identical(call(x[1:]), call(copy_strided(x[1:])))
    assert_identical(call(x._neg_view()), call(-x))
    assert_identical(call(torch._efficientzerotensor(4)), call(0 * x))
    with pytest.raises(ValueError, match="autograd tracks"):
        call(x.clone().requires_grad_())
    with forward_ad.dual_level(), pytest.raises(ValueError, match="autograd tracks"):
        call(forward_ad.make_dual(x, x))
    with pytest.raises(TypeError, match="dense CPU or CUDA tensor"):
        call(x.to("meta"))
    x.untyped_storage().resize_(8)
    with pytest.raises(TypeError, match="not in its storage"):
        call(x)
