"""`group_by` against NumPy's reduction of each group."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from kernels_rs import group_by

DTYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
REDUCERS = ["sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all"]
GROUP_COUNT = 12


def generate_values(dtype, shape, rng):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind == "b":
        return rng.random(shape) < 0.8
    real, imaginary = rng.choice([0, 0.5, 1, -1, 1.25, -2], (2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def reduce_each_group(values, index, reducer):
    results = []
    for group in range(GROUP_COUNT):
        rows = np.flatnonzero(index == group)
        result = getattr(np, reducer)(values[rows], axis=0)
        results.append(rows[result] if reducer.startswith("arg") else result)
    return np.stack(results)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_reducer_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    unsorted = rng.permutation(np.arange(5 * GROUP_COUNT) % GROUP_COUNT)
    for reducer in REDUCERS:
        if dtype[0] == "c" and reducer.endswith(("min", "max")):
            with pytest.raises(TypeError, match=f"values: expected a real dtype for {reducer}"):
                group_by(np.ones(1, dtype), [0], reducer)
            continue
        for index in (unsorted, np.sort(unsorted)):
            for features in [(), (3,), (2, 9), (0,)]:
                values = generate_values(dtype, (len(index), *features), rng)
                actual = group_by(values, index, reducer)
                expected = reduce_each_group(values, index, reducer)
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                if expected.dtype.kind in "fc":
                    tolerance = 4 * np.finfo(expected.dtype).eps
                    scale = np.abs(values.astype(expected.dtype)).max(initial=0)
                    assert_allclose(actual, expected, tolerance, tolerance * scale)
                else:
                    assert_array_equal(actual, expected, reducer)


@pytest.mark.parametrize("dtype", ["bool", "i1", "u4", "i8", "u8", "f2", "f8"])
def test_empty_group_gets_the_identity(dtype):
    kind = np.dtype(dtype).kind
    lowest, highest = {"b": (False, True), "f": (-np.inf, np.inf)}.get(kind) or (
        np.iinfo(dtype).min,
        np.iinfo(dtype).max,
    )
    identities = {"sum": 0, "prod": 1, "mean": 0, "min": highest, "max": lowest, "count": 0}
    for reducer, expected in (identities | {"argmax": -1, "any": False, "all": True}).items():
        for index in ([2, 0], [0, 2]):
            result = group_by(np.ones(2, dtype), index, reducer, 4)
            assert result[1::2].tolist() == [expected] * 2, reducer


@pytest.mark.parametrize("index_dtype", ["i1", "u2", "i4", "u4", "i8", "u8", ">i8"])
def test_large_strided_input_matches_bincount(index_dtype):
    rng = np.random.default_rng(1)
    index = rng.integers(0, 100, 600_000).astype(index_dtype)[::2]
    values, ids = rng.integers(-99, 99, 300_000).astype(">f8")[::-1], index.astype(np.intp)
    assert_array_equal(group_by(values, index), np.bincount(ids, values), strict=True)
    assert_array_equal(group_by(values, index, "count"), np.bincount(ids), strict=True)


def test_nan_wins_an_extremum():
    values, index = [1.0, np.nan, 3.0, np.nan, 2.0], [1, 0, 0, 0, 1]
    assert_array_equal(group_by(values, index, "min"), [np.nan, 1.0])
    assert group_by(values, index, "argmax").tolist() == [1, 4]


def test_dtype_selects_the_arithmetic():
    values, index = np.full(3, 100, np.int8), [0, 0, 0]
    assert group_by(values, index).tolist() == [300]
    assert_array_equal(group_by(values, index, dtype=np.int8), np.int8([44]), strict=True)
    assert group_by(values, index, dtype=bool).tolist() == [True]
    assert group_by(values, index, "mean", dtype="float32").dtype == np.float32
    assert group_by([], []).shape == (0,)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (([1, 2], [0, -1]), ValueError, r"index\[1\]: expected an index in 0..1, found -1"),
        (([1, 2], [0, 3], "sum", 3), ValueError, r"index\[1\]: expected an index in 0..3, found 3"),
        (([1, 2], [0]), ValueError, "values: expected 1 rows"),
        ((1j, [0, 0]), ValueError, "values: expected 2 rows"),
        ((1, [0], "count"), ValueError, "values: expected 1 rows"),
        (([1], [[0]]), ValueError, "index: expected one axis"),
        (([1], [0.0]), TypeError, "index: expected dtype"),
        (([1], [0], "sum", -1), ValueError, "num_groups: expected a count"),
        ((["a"], [0], "any"), TypeError, "values: expected an array of numbers"),
        ((torch.ones(1), [0]), TypeError, "torch_scatter"),
    ],
)
def test_invalid_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        group_by(*arguments)


def test_pytorch_is_not_imported():
    program = (
        "import sys, kernels_rs; kernels_rs.group_by([1j], [0]); "
        "(kernels_rs.Matrix((1, 1), [2]) @ [3]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
