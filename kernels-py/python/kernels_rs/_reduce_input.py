"""Reads the `x` of `reduce` and `scan`, unless it is dense."""

from typing import Any

import kernels_rs

from ._arrays import is_tensor
from ._matrix import Matrix
from ._sparse import Entries, compress, is_sparse, read_entries


def read_input(x: Any) -> Matrix | Entries | None:
    """None for a dense array."""
    if not is_sparse(x):
        return x if isinstance(x, Matrix) else None
    if is_tensor(x):
        kernels_rs._tracking.check_constant("x", x)
    return read_entries("x", x)


def build_matrix(entries: Entries, reducer: str, rounds_sums: bool) -> tuple[Matrix, Any]:
    """The matrix, and the `narrow_dtype` of `_sparse.Compressed`."""
    order, offsets, indices, lines, values, narrow_dtype = compress(entries, reducer, rounds_sums)
    matrix = Matrix(
        entries.shape, values, order=order, offsets=offsets, indices=indices, lines=lines
    )
    return matrix, narrow_dtype
