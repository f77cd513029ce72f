"""Reads the sparse matrices of SciPy and PyTorch, without modifying them.

Duplicate entries are one entry: their sum. Those libraries add them in the matrix's dtype, where
they overflow or lose precision, so they are added here in 64 bits.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import AnyArray, is_scipy_sparse, is_tensor
from ._names import Order

_WIDE_DTYPES = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}

# The reducers are named as in specs.
_ARITHMETIC_AGGREGATES = ("sum", "prod", "mean", "var", "stddev")
_WRAPPING_MONOIDS = ("plus", "times", "bor", "band", "bxor", "bxnor")


class Entries(NamedTuple):
    """A matrix's own arrays, in stored order and on its device."""

    layout: Literal["coo", "csr", "csc"]
    shape: tuple[int, int]
    major: AnyArray
    """The offsets of CSR or CSC, or the row indices of COO."""
    minor: AnyArray
    values: AnyArray
    is_canonical: Callable[[], bool]
    """Whether the entries are known to be sorted and distinct. It may read every index."""


class Compressed(NamedTuple):
    """The arguments of `Matrix`, for entries that are sorted and distinct."""

    order: Order
    offsets: AnyArray
    indices: AnyArray
    lines: AnyArray
    values: AnyArray
    narrow_dtype: Any = None
    """The matrix's dtype, if `values` is wider but the result's dtype must not follow it."""


def is_sparse(x: object) -> bool:
    """Whether `x` is a SciPy sparse array or a sparse tensor, of any layout."""
    if is_tensor(x):
        return _get_sparse_layout(x.layout) is not None  # type: ignore[attr-defined]
    return is_scipy_sparse(x)


@functools.cache
def _get_sparse_layout(layout: Any) -> str | None:
    """Gives "coo" for `torch.sparse_coo`, and so on."""
    return str(layout).partition("sparse_")[2] or None


def read_entries(argument: str, x: Any) -> Entries:
    """Copies nothing if `x` is COO, CSR or CSC."""
    if is_tensor(x):
        return _read_tensor(argument, x)
    if x.ndim != 2:
        raise ValueError(
            f"{argument}: expected a sparse array with two axes, found shape {x.shape}"
        )
    if x.format in ("coo", "dok"):
        x = x.tocoo(copy=False)
        return Entries("coo", x.shape, x.row, x.col, x.data, lambda: x.has_canonical_format)
    if x.format != "csc":
        x = x.tocsr(copy=False)
    nnz = x.indptr[-1]
    arrays = x.indptr, x.indices[:nnz], x.data[:nnz]
    return Entries(x.format, x.shape, *arrays, lambda: x.has_canonical_format)


def _read_tensor(argument: str, x: Any) -> Entries:
    layout = _get_sparse_layout(x.layout)
    if layout not in ("coo", "csr", "csc"):
        raise TypeError(f"{argument}: expected a COO, CSR or CSC tensor, found {x.layout}")
    if not (x.is_cpu or x.is_cuda):
        raise TypeError(f"{argument}: expected a CPU or CUDA tensor, found one on {x.device}")
    shape = tuple(x.shape)
    if len(shape) != 2 or x.dense_dim():
        found = f"shape {shape} with {x.sparse_dim()} sparse and {x.dense_dim()} dense axes"
        raise ValueError(f"{argument}: expected two sparse axes and no other, found {found}")
    if layout == "coo":
        rows, columns = x._indices().unbind()
        return Entries("coo", shape, rows, columns, x._values(), x.is_coalesced)
    # By default PyTorch does not check that compressed indices are sorted and distinct.
    values = x.values().detach()
    if layout == "csr":
        return Entries("csr", shape, x.crow_indices(), x.col_indices(), values, lambda: False)
    return Entries("csc", shape, x.ccol_indices(), x.row_indices(), values, lambda: False)


def compress(entries: Entries, reducer: str, rounds_sums: bool = False) -> Compressed:
    """Sorts the entries and adds the duplicates, in the dtype that `reducer` needs.

    With `rounds_sums`, floats keep their dtype. The values of a matrix that is already sorted
    and distinct are not copied.
    """
    layout, shape, major, minor, values, is_canonical = entries
    order: Order = "column" if layout == "csc" else "row"
    if layout != "coo" and is_canonical():
        return Compressed(order, major, minor, None, values)

    if layout == "csc":
        shape = shape[1], shape[0]
    if layout != "coo":
        major = np.repeat(np.arange(shape[0]), np.diff(_to_numpy(major)))
    lines, offsets, indices, sources, *duplicates = _native.sort_coo(shape, major, minor)
    if tuple(values.shape) != tuple(minor.shape):
        raise ValueError(f"values: expected shape {minor.shape}, found {values.shape}")
    if sources is None:
        return Compressed(order, offsets, indices, lines, values)
    first_values = values[sources] if is_tensor(values) else values.take(sources)
    positions, starts, duplicate_sources = duplicates
    if not len(positions):
        return Compressed(order, offsets, indices, lines, first_values)
    add = _sum_tensor_duplicates if is_tensor(values) else _sum_duplicates
    sums, narrow_dtype = add(values[duplicate_sources], starts, reducer)
    if rounds_sums and narrow_dtype is not None:
        sums, narrow_dtype = _cast(sums, narrow_dtype), None
    values = _cast(first_values, sums.dtype)
    values[positions] = sums
    return Compressed(order, offsets, indices, lines, values, narrow_dtype)


def _cast(array: AnyArray, dtype: Any) -> AnyArray:
    with np.errstate(all="ignore"):
        return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def _to_numpy(array: AnyArray) -> NDArray[Any]:
    return np.asarray(array.cpu().resolve_conj() if is_tensor(array) else array)


def _sum_tensor_duplicates(
    values: AnyArray, starts: NDArray[np.intp], reducer: str
) -> tuple[AnyArray, Any]:
    """As `_sum_duplicates`. The sums are on the device of `values`."""
    torch = sys.modules["torch"]
    # NumPy has no bfloat16.
    array = _to_numpy(values.double() if values.is_floating_point() else values)
    sums, narrow_dtype = _sum_duplicates(array, starts, reducer)
    if sums.dtype == np.uint64 and array.dtype != np.uint64:
        # PyTorch's sums of unsigned integers are signed.
        sums = sums.view(np.int64)
    return torch.from_numpy(sums).to(values.device), None if narrow_dtype is None else values.dtype


def _sum_duplicates(
    values: NDArray[Any], starts: NDArray[np.intp], reducer: str
) -> tuple[NDArray[Any], np.dtype[Any] | None]:
    """The sum of `values` from each start to the next, and the `narrow_dtype` for those sums."""
    dtype = values.dtype.newbyteorder("=")

    def sum_runs(wide_dtype: Any) -> NDArray[Any]:
        # `reduceat` adds pairwise, unless it also has to cast.
        with np.errstate(all="ignore"):
            return np.add.reduceat(values.astype(wide_dtype, copy=False), starts)

    sums = sum_runs(np.promote_types(dtype, _WIDE_DTYPES.get(dtype.kind, dtype)))
    if dtype.kind == "b":
        return (sums if reducer in _ARITHMETIC_AGGREGATES else sums != 0), None
    if dtype.kind not in "iu" or reducer in _WRAPPING_MONOIDS:
        return sums, dtype
    if dtype.itemsize == 8 and reducer not in ("sum", "prod"):
        # No integer is wider. A sum that wrapped is off by a multiple of 2**64.
        estimates = sum_runs(np.float64)
        if (np.abs(estimates - sums) > 2.0**63).any():
            return estimates, None
    # An extremum keeps the array's dtype, unless a sum is outside its range.
    narrowed = sums.astype(dtype)
    return (narrowed if np.array_equal(narrowed, sums) else sums), None
