"""The product of a sparse matrix and a dense array, as a graph call."""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import AnyArray, as_array, is_tensor, join_complex, split_complex
from ._graph import Graph
from ._operation import describe_message
from ._run import run

_MULTIPLY_ADD = describe_message("mul", "sum", "u", "e")
_AND_OR = describe_message("land", "lor", "u", "e")
_COPY_OR = describe_message("copy_lhs", "lor", "u", None)
_REAL_DTYPES = frozenset(
    map(np.dtype, ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4"])
)
"""Those of NumPy that the kernel takes as they are."""
_BOOL = np.dtype(bool)
_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


class MatrixEdges(NamedTuple):
    graph: Graph
    """An edge from the column to the row of each entry."""
    value_count: int
    """The length of the matrix's values."""
    positions: NDArray[np.intp] | None
    """For a bitmap, the index of each edge's value."""


def build_edges(pattern: _native.Pattern) -> MatrixEdges:
    if structure := _native.Structure.from_pattern(pattern):
        graph = Graph._of(structure if pattern.order == "row" else structure.reversed())
        return MatrixEdges(graph, graph.num_edges, None)
    shape, order, (offsets, indices, lines, bitmap) = pattern.__getnewargs__()
    major_count, minor_count = shape if order == "row" else shape[::-1]
    positions = None
    if offsets is None:
        value_count = major_count * minor_count
        positions = None if bitmap is None else np.flatnonzero(bitmap)
        major, minor = np.divmod(
            np.arange(value_count) if positions is None else positions, minor_count
        )
        graph = Graph(minor, major, minor_count, major_count)
    elif lines is None:
        # The pattern is on a GPU.
        value_count = len(indices)
        graph = Graph._of(_native.Structure.from_compressed(offsets, indices, minor_count, True))
    else:
        value_count = int(offsets[-1])
        major = np.repeat(lines.astype(np.int64), np.diff(offsets).astype(np.intp))
        graph = Graph(indices[:value_count].astype(np.int64), major, minor_count, major_count)
    return MatrixEdges(graph if order == "row" else graph.reversed(), value_count, positions)


def multiply(edges: MatrixEdges, values: AnyArray, x: AnyArray) -> AnyArray:
    """`x` has a row for each source of `edges.graph`."""
    graph, value_count, positions = edges
    if type(values) is not np.ndarray or type(x) is not np.ndarray:
        values, x = _convert_arrays(values, x)
    if x.ndim not in (1, 2) or x.shape[0] != graph.num_src:
        expected = f"a vector or matrix of length {graph.num_src} along the contracted axis"
        raise ValueError(f"x: expected {expected}, found shape {tuple(x.shape)}")
    if values.shape != (value_count,):
        if values.ndim:
            found = f"shape {tuple(values.shape)}"
            raise ValueError(f"values: expected a scalar or shape ({value_count},), found {found}")
    elif positions is not None:
        values = values[positions]
    elif x.dtype is values.dtype and x.dtype in _REAL_DTYPES:
        return run(graph, _MULTIPLY_ADD, [x, values])[0]
    elif x.dtype is values.dtype is _BOOL:
        return _multiply_bools(graph, values, x)

    dtype = _promote_dtypes(values.dtype, x.dtype)
    # A real matrix scales the two parts of a complex number alike.
    is_split = dtype in _PART_DTYPES and _promote_dtypes(values.dtype) not in _PART_DTYPES
    values = _cast(values, _PART_DTYPES[dtype] if is_split else dtype)
    x = _cast(x, dtype)
    if not values.ndim:
        values = _get_module(values).broadcast_to(values, (graph.num_edges,))
    if is_split:
        return join_complex(run(graph, _MULTIPLY_ADD, [split_complex(x), values])[0])
    if dtype in _PART_DTYPES:
        return _multiply_complex(graph, values, x)
    if dtype == "uint64":
        # Signed and unsigned products wrap alike.
        signed = _get_module(x).int64
        return run(graph, _MULTIPLY_ADD, [x.view(signed), values.view(signed)])[0].view(x.dtype)
    if dtype == "bool":
        return _multiply_bools(graph, values, x)
    return run(graph, _MULTIPLY_ADD, [x, values])[0]


def _multiply_bools(graph: Graph, values: AnyArray, x: AnyArray) -> AnyArray:
    # The usual bool matrix stores only true entries.
    if type(values) is np.ndarray and np.count_nonzero(values) == len(values):
        return run(graph, _COPY_OR, [x])[0]
    return run(graph, _AND_OR, [x, values])[0]


def _multiply_complex(graph: Graph, values: AnyArray, x: AnyArray) -> AnyArray:
    """One call gives the real products. Axis 1 is the part of `values`, and the last of `x`."""
    weights = split_complex(values)[(..., *[None] * x.ndim)]
    products = run(graph, _MULTIPLY_ADD, [split_complex(x)[:, None], weights])[0]
    real = products[:, 0, ..., 0] - products[:, 1, ..., 1]
    imaginary = products[:, 0, ..., 1] + products[:, 1, ..., 0]
    return join_complex(_get_module(x).stack([real, imaginary], -1))


def _convert_arrays(values: AnyArray, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Two NumPy arrays, or two tensors if either is one."""
    if is_tensor(values) == is_tensor(x):
        return (values, x) if is_tensor(x) else (as_array("values", values), as_array("x", x))

    def to_tensor(argument: str, array: AnyArray, device: Any) -> AnyArray:
        writable = np.require(as_array(argument, array), requirements=["C", "W"])
        return sys.modules["torch"].as_tensor(writable, device=device)

    if is_tensor(x):
        return to_tensor("values", values, x.device), x
    return values, to_tensor("x", x, values.device)


@functools.lru_cache(maxsize=1024)
def _promote_dtypes(*dtypes: Any) -> str:
    """The name of NumPy's result type. bfloat16 is treated as another float of 16 bits."""
    names = {
        dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
        for dtype in dtypes
    }
    if names - {"bool", "int8", "uint8"} == {"bfloat16"}:
        return "bfloat16"
    if not all(
        name.startswith(("bool", "bfloat", "int", "uint", "float", "complex")) for name in names
    ):
        raise TypeError(f"x: expected arrays of numbers, found {' and '.join(sorted(names))}")
    return np.result_type(*[name.replace("bfloat16", "float32") for name in names]).name


def _cast(array: AnyArray, dtype: str) -> AnyArray:
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype))
    return array.astype(dtype, copy=False)


def _get_module(array: AnyArray) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np
