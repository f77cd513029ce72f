"""SciPy arrays with duplicate entries."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kernels_rs import reduce, scan

FORMATS = ["coo", "coo_matrix", "csr", "csc", "bsr"]


def build_array(layout, values, rows, columns, shape):
    """Keeps every duplicate, which SciPy's conversions would add."""
    if layout.startswith("coo"):
        build = sparse.coo_array if layout == "coo" else sparse.coo_matrix
        return build((values, (rows, columns)), shape)
    major, minor = (columns, rows) if layout == "csc" else (rows, columns)
    order = np.argsort(major, kind="stable")
    offsets = np.searchsorted(major[order], np.arange(shape[layout == "csc"] + 1))
    data = values[order].reshape(-1, 1, 1) if layout == "bsr" else values[order]
    return getattr(sparse, f"{layout}_array")((data, minor[order], offsets), shape)


def build_duplicates(values, layout="coo"):
    ids = np.zeros(len(values), np.int32)
    return build_array(layout, values, ids, ids, (2, 2))


@pytest.mark.parametrize("layout", FORMATS)
def test_sum_of_duplicates(layout):
    total = reduce(build_duplicates(np.full(5_000_000, 0.1, np.float32), layout), "sum")
    assert (total, total.dtype) == (500_000, np.float32)
    total = reduce(build_duplicates(np.ones(300, np.uint8), layout), "sum")
    assert (total, total.dtype) == (300, np.uint64)


def test_f64_duplicates_are_added_pairwise():
    assert_allclose(reduce(build_duplicates(np.full(1_000_000, 0.1)), "sum"), 1e5, rtol=2e-15)


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize(
    "dtype, compute_dtype", [(np.uint8, np.uint64), (np.int8, np.int64), (np.float32, np.float64)]
)
def test_every_aggregate_and_scan(layout, dtype, compute_dtype):
    rng = np.random.default_rng(0)
    rows, columns = rng.choice([0, 1, 3], 900), rng.integers(3, size=900)
    values = rng.uniform(1, 9, 900).astype(dtype)
    x, dense = build_array(layout, values, rows, columns, (5, 4)), np.zeros((5, 4), compute_dtype)
    np.add.at(dense, (rows, columns), values)
    # Reading `has_canonical_format` caches it on the array.
    assert not x.has_canonical_format
    before = pickle.dumps(x)
    for axis in (None, 0, 1):
        for op in ("sum", "prod", "min", "max", "argmin", "argmax", "mean", "var", "std", "all"):
            actual, expected = reduce(x, op, axis), getattr(dense, op)(axis)
            assert_allclose(actual, expected, rtol=1e-7)
            is_f32 = dtype == np.float32 and expected.dtype.kind == "f"
            assert actual.dtype == (np.float32 if is_f32 else expected.dtype)
    for op, ufunc in [("sum", np.add), ("prod", np.multiply), ("max", np.maximum)]:
        for axis in (0, 1):
            assert_allclose(scan(x, op, axis), ufunc.accumulate(dense, axis), rtol=1e-7)
    assert pickle.dumps(x) == before


def test_result_dtypes():
    def describe(values, op, **keywords):
        result = reduce(build_duplicates(values), op, **keywords)
        return result.item(), result.dtype.name

    ones = np.ones(300, np.uint8)
    assert describe(ones[:200], "max") == (200, "uint8")
    assert describe(ones, "max") == describe(ones, "any_monoid") == (300, "uint64")
    assert describe(ones[:256], "any") == describe(ones[:256], "lor") == (True, "bool")
    assert describe(ones, "plus") == describe(ones, "sum", dtype="uint8") == (44, "uint8")
    assert describe(ones, "plus", compute="int32") == (300, "int32")
    assert describe(ones.astype(bool), "sum") == (300, "int64")
    assert describe(ones.astype(bool), "max") == (True, "bool")
    assert describe(np.float32([2**24, 1]), "sum", dtype=float) == (2**24 + 1, "float64")
    assert describe(np.float32([2**24, 1, 1]), "max") == (2**24 + 2, "float32")
    assert describe(np.float32([2**24, 1]), "max", dtype=float) == (2**24 + 1, "float64")
    assert describe(np.float32([2**127] * 2), "mean") == (2**126, "float32")
    assert describe(np.complex64([2**24, 1, 1j, -(2**24)]), "sum") == (1 + 1j, "complex64")
    assert describe(np.int64([2**62] * 4), "mean") == (2**62, "float64")
    assert describe(np.int64([2**62, 1]), "max") == (2**62 + 1, "int64")


def test_cancellation_between_elements():
    x = sparse.coo_array((np.float32([2**24, 1, -(2**24)]), ([0, 0, 0], [0, 0, 1])))
    assert reduce(x, "sum") == 1
    assert_array_equal(scan(x, "sum"), np.float32([[2**24, 1]]))


@pytest.mark.parametrize("layout", ["coo", "lil", "dok", "dia", "bsr"])
def test_formats_without_duplicates(layout):
    dense = np.int8([[0, 3, -1], [0, 0, 0], [7, 0, 2]])
    actual = reduce(sparse.coo_array(dense).asformat(layout), "max", 1)
    assert (actual.tolist(), actual.dtype) == ([3, 0, 7], np.int8)
    assert reduce(sparse.coo_array((3, 3)).asformat(layout), "sum") == 0


@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmax"])
def test_memory_does_not_grow_with_the_shape(op):
    """Offsets for these rows would not fit any memory."""
    row_count = 2**50
    x = sparse.coo_array(([1.0, 2.0, 4.0], ([row_count - 1, 0, 0], [0, 2, 2])), (row_count, 3))
    total, columns = {
        "sum": (7, [1, 0, 6]),
        "mean": (7 / 3 / row_count, [1 / row_count, 0, 6 / row_count]),
        "max": (6, [1, 0, 6]),
        "argmax": (2, [row_count - 1, 0, 0]),
    }[op]
    assert (reduce(x, op), reduce(x, op, 0).tolist()) == (total, columns)


@pytest.mark.parametrize("layout", FORMATS)
def test_rules_that_are_not_linear(layout):
    ids = np.int32([0, 0, 1])
    x = build_array(layout, np.array([0.5, 0.5, 3.0]), ids, ids, (2, 2))
    assert reduce(x, "mean", absent="skip") == 2
    assert reduce(x, "sum", dtype=int) == reduce(x, "sum", compute=int) == 4
    x = build_array(layout, np.array([np.nan, 1.0, 3.0]), ids, ids, (2, 2))
    assert reduce(x, "sum", 0, nan="skip").tolist() == [0, 3]


@pytest.mark.parametrize("op", ["sum", "max"])
def test_invalid_indices_raise(op):
    x = build_duplicates(np.ones(3))
    x.col[1] = 2
    with pytest.raises(ValueError, match=r"\[1\]: expected an index in 0..2, found 2"):
        reduce(x, op, 0)
    x = sparse.csr_array(np.ones((2, 2)))
    assert x.has_canonical_format
    x.indptr[1] = 9
    with pytest.raises(ValueError, match="offsets: expected ascending"):
        reduce(x, op, 1)


def test_strided_coordinates():
    table = np.int32([[0, 1, 5], [1, 0, 6], [0, 1, 7]])
    x = sparse.coo_array((table[:, 2], (table[:, 0], table[:, 1])))
    assert reduce(x, "sum", 0).tolist() == reduce(x, "max", 0).tolist() == [6, 12]
