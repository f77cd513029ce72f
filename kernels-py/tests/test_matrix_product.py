"""`Matrix.from_sparse` and products, against dense NumPy."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from kernels_rs import Matrix, reduce

DTYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
DENSE = np.array([[0, 2, 0, 3], [0, 0, 0, 0], [4, 5, 0, 1]])
X = np.arange(8.0).reshape(4, 2)


def generate_array(dtype, shape, rng):
    """Small integers, whose products are exact unless they wrap."""
    real, imaginary = rng.integers(-12 if dtype[0] in "ifc" else 0, 13, (2, *shape))
    return (real + 1j * imaginary if dtype[0] == "c" else real * (imaginary % 2)).astype(dtype)


@pytest.mark.parametrize("matrix_dtype", DTYPES)
def test_products_promote_as_numpy_does(matrix_dtype):
    rng = np.random.default_rng(0)
    pattern = Matrix.from_sparse(sparse.csr_array(DENSE))
    dense = np.zeros(DENSE.shape, matrix_dtype)
    dense[DENSE != 0] = generate_array(matrix_dtype, (5,), rng)
    matrix = pattern.with_values(dense[DENSE != 0])
    for dtype, features in itertools.product(DTYPES, [(), (1,), (3,), (0,)]):
        x = generate_array(dtype, (4, *features), rng)
        assert_array_equal(matrix @ x, dense @ x, strict=True)
        y = generate_array(dtype, (*features, 3), rng)
        assert_array_equal(y @ matrix, y @ dense, strict=True)
        assert_array_equal(pattern.with_values(True) @ x, (DENSE != 0) @ x, strict=True)
        if not {dtype, matrix_dtype} & {"u2", "u4", "u8"}:
            assert_array_equal((matrix @ torch.from_numpy(x)).numpy(), dense @ x, strict=True)


def test_uint64_wraps_and_bfloat16_is_kept():
    matrix = Matrix((1, 2), np.uint64([2**63 + 1, 3]))
    assert (matrix @ np.uint64([3, 1])).tolist() == [2**63 + 6]
    halves = Matrix((1, 2), torch.tensor([1.0, 2.0], dtype=torch.bfloat16))
    for dtype, expected in [(torch.int8, torch.bfloat16), (torch.float16, torch.float32)]:
        product = halves @ torch.tensor([3, 4], dtype=dtype)
        assert (product.dtype, product.tolist()) == (expected, [11])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_from_scipy(layout):
    for create in (sparse.coo_array, sparse.coo_matrix):
        for dense in (DENSE, np.zeros((3, 4), np.float32), np.zeros((0, 4))):
            matrix = Matrix.from_sparse(create(dense).asformat(layout))
            assert_array_equal(matrix @ X, dense @ X, strict=True)
            assert_array_equal(reduce(matrix, "sum", axis=0), dense.sum(0), strict=True)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_from_pytorch(layout):
    tensor = torch.tensor(DENSE).to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    assert_array_equal((Matrix.from_sparse(tensor) @ X).numpy(), DENSE @ X, strict=True)


def test_duplicates_are_added_without_modifying_the_input():
    rows, columns = [1, 0, 1, 1], [1, 1, 0, 1]
    for values, dtype, expected in [
        (np.float32([1, 2, 3, 4]), np.float32, [[0, 2], [3, 5]]),
        (np.uint8([1, 2, 3, 4]), np.uint8, [[0, 2], [3, 5]]),
        (np.uint8([200, 2, 3, 100]), np.uint64, [[0, 2], [3, 300]]),
        (np.ones(4, bool), bool, [[0, 1], [1, 1]]),
    ]:
        coo = sparse.coo_array((values, (rows, columns)))
        csc = sparse.csc_array((values[[2, 0, 1, 3]], [1, 1, 0, 1], [0, 1, 4]))
        for a in (coo, csc):
            product = Matrix.from_sparse(a) @ np.eye(2, dtype=bool)
            assert_array_equal(product, np.array(expected, dtype), strict=True)
            assert a.nnz == 4


@pytest.mark.parametrize("order", ["row", "column"])
def test_every_format_multiplies(order):
    stored = DENSE if order == "row" else DENSE.T
    csr, is_nonempty = sparse.csr_array(stored), stored.any(1)
    lines, mask = np.flatnonzero(is_nonempty), np.uint8(stored != 0).ravel()
    hyper_offsets = np.r_[csr.indptr[:-1][is_nonempty], csr.nnz]
    for values, parts in [
        (stored.ravel(), {}),
        (np.where(mask, stored.ravel(), np.nan), {"bitmap": mask}),
        (csr.data, {"offsets": csr.indptr, "indices": csr.indices}),
        (csr.data, {"offsets": csr.indptr.astype(np.uint64), "indices": csr.indices}),
        (csr.data, {"offsets": hyper_offsets, "indices": csr.indices, "lines": lines}),
    ]:
        matrix = Matrix(DENSE.shape, values, order=order, **parts)
        for clone in (matrix, pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)):
            assert_array_equal(clone @ X, DENSE @ X)
        is_present = DENSE != 0 if parts else np.ones_like(DENSE)
        assert_array_equal(matrix.with_values(7) @ X, 7 * is_present @ X)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_of_values_and_x(dtype):
    matrix = Matrix.from_sparse(sparse.csr_array(DENSE))
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(5,), (4, 2)]]
    assert torch.autograd.gradcheck(lambda values, x: matrix.with_values(values) @ x, inputs)


def test_invalid_arguments_are_named():
    matrix = Matrix.from_sparse(sparse.csr_array(DENSE))
    for x in (np.ones(3), np.ones((4, 1, 1)), 2.0):
        with pytest.raises(ValueError, match="x: expected a vector or matrix of length 4"):
            matrix @ x
    with pytest.raises(ValueError, match=r"values: expected a scalar or shape \(5,\)"):
        matrix.with_values(np.ones(4)) @ X
    with pytest.raises(TypeError, match="x: expected arrays of numbers"):
        matrix @ np.array(list("abcd"))
    with pytest.raises(TypeError, match="a: expected a sparse array or tensor, found ndarray"):
        Matrix.from_sparse(DENSE)
    with pytest.raises(ValueError, match="a: expected a detached tensor"):
        Matrix.from_sparse(torch.eye(2).to_sparse().requires_grad_())
