"""Matrices with absent entries, for `reduce`, `scan` and products."""

from __future__ import annotations

from typing import Any

import kernels_rs

from . import _native
from ._arrays import AnyArray, as_array, as_ids, is_tensor
from ._matrix_product import MatrixEdges, build_edges, multiply
from ._names import Order
from ._sparse import compress, is_sparse, read_entries


class Matrix:
    """A matrix in one of the four formats of GraphBLAS.

    With `offsets` and `indices` it is sparse, and with `lines` too, hypersparse. With a `bitmap` it
    has an entry wherever that is not 0, and with none of these at every position.

    It keeps its own copy of those four, from any device, and reads `values` in place. Its first
    reductions on a GPU prepare the structure: build it once, and use `with_values` for other
    values. Invalid CUDA `offsets` and `indices` fail a device-side assertion.

    `matrix @ x` and `x @ matrix` take a vector or a matrix, and promote dtypes as NumPy does. An
    absent entry contributes nothing. On tensors they have derivatives, for `x` and for `values`.

    Args:
        values: one for each entry, or each position of a bitmap, along one axis, or one scalar.
        order: whether it is stored by rows or by columns.
        offsets: the start offset of each row or column, then the entry count.
        indices: each entry's index within its row or column.
        lines: the ascending indices of the rows or columns that `offsets` lists.
        bitmap: a uint8 for each position, along one axis.

    >>> matrix = Matrix((2, 3), [5, 6, 7], offsets=[0, 2, 3], indices=[0, 2, 1])
    >>> reduce(matrix, "sum", axis=1).tolist()
    [11, 7]
    >>> matrix @ np.array([1.0, 0.0, 0.5])
    array([8., 0.])
    """

    # NumPy then leaves `x @ matrix` to `__rmatmul__`.
    __array_ufunc__ = None

    def __init__(
        self,
        shape: tuple[int, int],
        values: AnyArray,
        *,
        order: Order = "row",
        offsets: AnyArray = None,
        indices: AnyArray = None,
        lines: AnyArray = None,
        bitmap: AnyArray = None,
    ) -> None:
        self.values = values
        parts = as_ids(offsets), as_ids(indices), as_ids(lines), bitmap
        self._pattern = _native.Pattern(shape, order, parts)
        self._edges: dict[bool, MatrixEdges] = {}
        """By whether they are transposed. The first product builds them."""

    @classmethod
    def from_sparse(cls, a: Any) -> Matrix:
        """From a SciPy sparse array of any format, or a COO, CSR or CSC tensor.

        The result is stored by rows, and reads the values of a sorted CSR matrix in place.
        Duplicates are added, in a wider dtype if the sum of integers needs one.

        >>> from scipy.sparse import coo_array
        >>> matrix = Matrix.from_sparse(coo_array([[0, 2, 3], [4, 0, 0]]))
        >>> matrix @ np.array([1.0, 0.5, 2.0])
        array([7., 4.])
        """
        if not is_sparse(a):
            raise TypeError(f"a: expected a sparse array or tensor, found {type(a).__name__}")
        if is_tensor(a):
            kernels_rs._tracking.check_constant("a", a)
        entries = read_entries("a", a)
        if entries.layout == "csc":
            # A product reads the values of each row together.
            entries = read_entries("a", a.to_sparse_csr() if is_tensor(a) else a.tocsr())
        # An extremum keeps the sums of duplicates in their dtype wherever they fit it.
        order, offsets, indices, lines, values, narrow_dtype = compress(entries, "max")
        if narrow_dtype is not None:
            values = values.to(narrow_dtype) if is_tensor(a) else values.astype(narrow_dtype)
        return cls(
            entries.shape, values, order=order, offsets=offsets, indices=indices, lines=lines
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._pattern.shape

    def with_values(self, values: AnyArray) -> Matrix:
        """The same entries with other values. The two share their structure.

        >>> matrix = Matrix((2, 3), [5, 6, 7], offsets=[0, 2, 3], indices=[0, 2, 1])
        >>> reduce(matrix.with_values([1, 2, 3]), "sum", axis=0).tolist()
        [1, 3, 2]
        """
        other = object.__new__(type(self))
        vars(other).update(vars(self), values=values)
        return other

    def __matmul__(self, x: AnyArray) -> Any:
        return multiply(self._edges.get(False) or self._build_edges(False), self.values, x)

    def __rmatmul__(self, x: AnyArray) -> Any:
        edges = self._edges.get(True) or self._build_edges(True)
        x = x if is_tensor(x) else as_array("x", x)
        return (
            multiply(edges, self.values, x.T).T if x.ndim == 2 else multiply(edges, self.values, x)
        )

    def _build_edges(self, is_transposed: bool) -> MatrixEdges:
        edges = self._edges.get(False) or self._edges.setdefault(False, build_edges(self._pattern))
        if is_transposed:
            edges = self._edges[True] = edges._replace(graph=edges.graph.reversed())
        return edges

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_edges"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _edges={})

    def __repr__(self) -> str:
        return f"Matrix({self.shape}, {self.values!r})"
