"""cuSPARSE's SpMM and SDDMM in f32, with descriptors, workspace and preprocessing done once.

PyTorch calls the same library, but repeats the setup on every call.
"""

import ctypes
import functools
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import torch
from torch import Tensor

from ..case import Call

SPMM_ALGORITHMS = {"cuSPARSE 2": 6, "cuSPARSE 3": 12}
"""CUSPARSE_SPMM_CSR_ALG2 and ALG3, which suit row-major features."""

_F32, _INDEX_I32, _BASE_ZERO, _ROW_MAJOR = 0, 2, 0, 2
_NON_TRANSPOSE, _TRANSPOSE, _DEFAULT_ALGORITHM = 0, 1, 0


@functools.cache
def _load_library() -> ctypes.CDLL:
    """Opens the cuSPARSE library that PyTorch has already loaded."""
    return ctypes.CDLL("libcusparse.so.12")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_load_library(), f"cusparse{name}")(*arguments):
        raise RuntimeError(f"cusparse{name} failed with status {status}")


def _create(name: str, *arguments: object) -> c_void_p:
    descriptor = c_void_p()
    _call(f"Create{name}", byref(descriptor), *arguments)
    return descriptor


@functools.cache
def _get_handle() -> c_void_p:
    handle = _create("")
    _call("SetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
    return handle


def _create_dense(matrix: Tensor) -> c_void_p:
    row_count, column_count = map(c_int64, matrix.shape)
    return _create(
        "DnMat",
        row_count,
        column_count,
        column_count,
        c_void_p(matrix.data_ptr()),
        _F32,
        _ROW_MAJOR,
    )


def _create_square_csr(offsets: Tensor, columns: Tensor, values: Tensor) -> c_void_p:
    counts = map(c_int64, [len(offsets) - 1, len(offsets) - 1, len(values)])
    arrays = (c_void_p(array.data_ptr()) for array in (offsets, columns, values))
    return _create("Csr", *counts, *arrays, _INDEX_I32, _INDEX_I32, _BASE_ZERO, _F32)


def _prepare_product(
    name: str, op_b: int, matrices: list[c_void_p], algorithm: int, tensors: list[Tensor]
) -> Call:
    """Prepares `C = A @ op_b(B)` for `matrices` A, B and C. `tensors[-1]` holds C's values."""
    (a, b, c), one, zero, size = matrices, byref(c_float(1)), byref(c_float(0)), c_size_t()
    arguments = _get_handle(), _NON_TRANSPOSE, op_b, one, a, b, zero, c, _F32, algorithm
    _call(f"{name}_bufferSize", *arguments, byref(size))
    workspace = tensors[-1].new_empty(max(size.value, 1), dtype=torch.uint8)
    _call(f"{name}_preprocess", *arguments, c_void_p(workspace.data_ptr()))

    def run_product() -> Tensor:
        _call(name, *arguments, c_void_p(workspace.data_ptr()))
        return tensors[-1]

    return run_product


def spmm(offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor, algorithm: int) -> Call:
    out = torch.zeros_like(x)
    matrices = [_create_square_csr(offsets, columns, values), _create_dense(x), _create_dense(out)]
    return _prepare_product(
        "SpMM", _NON_TRANSPOSE, matrices, algorithm, [offsets, columns, values, x, out]
    )


def sddmm(offsets: Tensor, columns: Tensor, row_features: Tensor, column_features: Tensor) -> Call:
    out = row_features.new_zeros(len(columns))
    matrices = [
        _create_dense(row_features),
        _create_dense(column_features),
        _create_square_csr(offsets, columns, out),
    ]
    tensors = [offsets, columns, row_features, column_features, out]
    return _prepare_product("SDDMM", _TRANSPOSE, matrices, _DEFAULT_ALGORITHM, tensors)
