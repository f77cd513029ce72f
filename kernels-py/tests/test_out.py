"""`out=` on `reduce` and `scan`, and flattened scans, against NumPy."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal
from scipy import sparse

from kernels_rs import Matrix, reduce, scan

LIBRARIES = pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
CALLS = {
    "sum": (lambda x, **out: reduce(x, "sum", 1, **out), lambda x: x.sum(1)),
    "total": (lambda x, **out: reduce(x, "sum", **out), lambda x: x.sum()),
    "argmax": (lambda x, **out: reduce(x, "argmax", 0, **out), lambda x: x.argmax(0)),
    "any": (lambda x, **out: reduce(x, "any", 0, True, **out), lambda x: x.any(0, keepdims=True)),
    "cumsum": (lambda x, **out: scan(x, "sum", 0, **out), lambda x: x.cumsum(0)),
    "flattened": (lambda x, **out: scan(x, "sum", None, **out), lambda x: x.cumsum()),
}


def generate_integers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float64)


@LIBRARIES
@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("name", CALLS)
def test_writes_only_the_elements_of_out(name, step, wrap):
    (call, reference), x = CALLS[name], generate_integers(70, 50)
    expected = np.asarray(reference(x))
    for operand in (wrap(x), sparse.csr_array(x), sparse.coo_array(x)):
        # Bytes of 7 are not valid bools.
        memory = np.full(expected.nbytes * step, 7, np.uint8).view(expected.dtype)
        before = memory.copy()
        view = memory[::step].reshape(expected.shape[::-1]).T
        out = wrap(view)
        assert call(operand, out=out) is out
        assert_array_equal(view, expected)
        memory[::step] = before[::step]
        assert memory.tobytes() == before.tobytes()


def test_negative_strides_and_memory_map(tmp_path):
    x, out = generate_integers(4, 5), np.memmap(tmp_path / "out", np.float64, "w+", shape=(4, 5))
    scan(x, "sum", out=out[::-1, ::-1])
    assert_array_equal(out[::-1, ::-1], x.cumsum(1))


@LIBRARIES
@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(
    "name, select",
    [
        ("cumsum", lambda x: x),
        ("cumsum", lambda x: x.T),
        ("flattened", lambda x: x.reshape(-1)),
        ("sum", lambda x: x[-1]),
        ("sum", lambda x: x[:, 0]),
        ("total", lambda x: x[1, 1, ...]),
    ],
)
def test_out_overlaps_the_input(name, select, size, wrap):
    (call, reference), x = CALLS[name], generate_integers(size, size)
    expected, out = reference(x), select(wrap(x))
    assert call(wrap(x), out=out) is out
    assert_array_equal(select(x), expected)


def test_out_overlaps_sparse_arrays():
    for axis in (0, 1):
        x = sparse.csr_array(generate_integers(60, 60))
        expected = x.toarray().sum(axis)
        assert_array_equal(reduce(x, "sum", axis, out=x.data[-60:]), expected)
        x = sparse.csr_array(generate_integers(60, 60).astype(np.int32))
        assert_array_equal(reduce(x, "plus", axis, out=x.indices[-60:]), expected)


def test_overflowing_partial_sum_in_place():
    """The call runs twice, and the second run must see the original input."""
    x = np.array([1e308, 1e308, -1e308, -1e308, 1])
    assert_array_equal(scan(x, "sum", out=x), [1e308, np.inf, 1e308, 0, 1])


@pytest.mark.parametrize("overlaps", [False, True])
def test_version_counter(overlaps):
    out, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = (out * weight).sum()
    scan(out if overlaps else torch.ones(3), "sum", out=out[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_no_grad_and_inference_mode():
    parameter = torch.nn.Parameter(torch.zeros(2))
    with torch.no_grad():
        assert scan(torch.ones(2), "sum", out=parameter).tolist() == [1, 2]
    with torch.inference_mode():
        out = scan(torch.ones(2), "sum", out=torch.empty(2))
    with pytest.raises(ValueError, match="inference"):
        scan(torch.zeros(2), "sum", out=out)
    assert out.tolist() == [1, 2]


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize(
    "select, error, message",
    [
        (lambda out: out[:3], ValueError, r"out: expected shape \[4\], found shape \[3\]"),
        (lambda out: out[None], ValueError, "out: expected shape"),
        (lambda out: out.view(np.int64), TypeError, "out: expected dtype float64, found int64"),
        (lambda out: out.view(">f8"), ValueError, "native byte order"),
        (lambda out: np.broadcast_to(out, 4), ValueError, "read-only"),
        (lambda out: as_strided(out, strides=[0]), ValueError, "do not overlap"),
        (lambda out: np.ma.array(out), TypeError, "MaskedArray"),
        (lambda out: out.data, TypeError, "out: expected a NumPy array or a tensor"),
        (lambda out: torch.from_numpy(out)[:1].expand(4), ValueError, "do not overlap"),
        (lambda out: torch.from_numpy(out).requires_grad_(), ValueError, "out: .*autograd"),
        (lambda out: torch.from_numpy(out)._neg_view(), ValueError, "negated"),
        (lambda out: torch.from_numpy(out).to_sparse(), TypeError, "out: expected a dense"),
        (lambda out: torch.from_numpy(out).to("meta"), TypeError, "out: expected a dense"),
    ],
)
def test_invalid_out_is_not_written(select, error, message, overlaps):
    x, out = np.ones((4, 4)), np.ones(4)
    with pytest.raises(error, match=message):
        reduce(x, "sum", 0, out=select(x[0] if overlaps else out))
    assert (x == 1).all() and (out == 1).all()


def test_invalid_call_writes_nothing():
    out = torch.ones(2, dtype=torch.int32)
    with pytest.raises(TypeError, match="^dtype: "):
        reduce(torch.zeros(2, 2), "mean", 0, dtype=torch.int32, out=out)
    assert (out.tolist(), out._version) == ([1, 1], 0)


@LIBRARIES
@pytest.mark.parametrize("op, ufunc", [("sum", np.add), ("max", np.maximum)])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 4, 5), (700, 300)])
def test_flattened_scan(shape, op, ufunc, wrap):
    x = generate_integers(*shape)
    for view in (x, x.T, x[..., ::2] if shape else x):
        actual = scan(wrap(view), op, axis=None)
        assert_array_equal(actual, ufunc.accumulate(view.ravel()), strict=True)


def test_flattened_scan_of_matrices():
    x = generate_integers(6, 7)
    for matrix in (sparse.csc_array(x), Matrix(x.shape, x.ravel("F"), order="column")):
        assert_array_equal(scan(matrix, "sum", None), x.cumsum())
    with pytest.raises(MemoryError):
        scan(Matrix((2**40, 2**40), 1.0), "sum", None)
