"""Graphs, and how to get one from other libraries'."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import kernels_rs

from . import _native
from ._arrays import AnyArray, as_ids, is_scipy_sparse, is_tensor
from ._dgl_formats import Adjacency, get_relation
from ._expression_calls import ExpressionCalls

if TYPE_CHECKING:
    from ._traced_edges import TracedEdges

AnyGraph: TypeAlias = Any
"""A `Graph`, or a `DGLGraph` with one edge type."""

# `Matrix` imports this module in a build without the graph family too.
if hasattr(_native, "Structure"):
    # Under these names the tracer of PyTorch 2.2 skips them. As static methods they break it.
    _from_edges, _from_compressed = _native.Structure.from_edges, _native.Structure.from_compressed


class Graph(ExpressionCalls):
    """Edges from `num_src` source nodes to `num_dst` destination nodes.

    Edge `e` runs from `src[e]` to `dst[e]`, and every array with a row per edge is in that order.
    The graph keeps its own copy of the indices, and sorts them when a call first needs it: build
    it once and use it many times. It serves tensors on any device, wherever its indices were.
    CUDA indices stay on their GPU, where one that is out of range fails a device-side assertion.

    A count that is left out is one more than that side's largest id. If both are left out, the two
    sides are the same nodes, and the largest id of either counts.

    >>> Graph(src=[0, 1, 2], dst=[1, 1, 0], num_src=3, num_dst=2)
    Graph(3 -> 2 nodes, 3 edges)
    """

    num_src: int
    num_dst: int
    num_edges: int

    # A graph that a trace has built is only tensors, until an eager call needs its structure.
    _traced_edges: TracedEdges | None = None

    def __init__(
        self, src: AnyArray, dst: AnyArray, num_src: int | None = None, num_dst: int | None = None
    ) -> None:
        if _must_trace(src, dst):
            self._adopt_traced(kernels_rs._traced_edges.trace_graph(src, dst, num_src, num_dst))
        else:
            self._adopt(_from_edges(as_ids(src), as_ids(dst), num_src, num_dst))

    def _adopt(self, structure: _native.Structure) -> None:
        self._structure = structure
        self.num_src, self.num_dst, self.num_edges = structure.counts
        self._lazy_edges = _native.Lazy(functools.partial(_convert_structure, structure))

    def _adopt_traced(self, edges: TracedEdges) -> None:
        self._traced_edges = edges
        sizes, src = edges.tensors[1], edges.tensors[2]
        self.num_src, self.num_dst, self.num_edges = sizes.shape[0], sizes.shape[2], src.shape[0]

    @functools.cached_property
    def _structure(self) -> _native.Structure:  # type: ignore[override]
        return kernels_rs._traced_edges.resolve_structure(self._get_traced_edges())

    def _get_traced_edges(self) -> TracedEdges:
        edges: TracedEdges = self._traced_edges or self._lazy_edges.value
        return edges

    def _with_mappings(self, mappings: Sequence[AnyArray], num_out: int | None) -> Graph:
        """The graph with the lhs, rhs and out mappings of `message_passing`."""
        if not (self._traced_edges or _must_trace(*mappings)):
            return self._of(self._structure.mapped(mappings, num_out))
        edges = self._get_traced_edges()
        return self._of_traced(kernels_rs._traced_edges.trace_mappings(edges, mappings, num_out))

    @classmethod
    def _of_traced(cls, edges: TracedEdges) -> Graph:
        graph = cls.__new__(cls)
        graph._adopt_traced(edges)
        return graph

    @classmethod
    def _of(cls, structure: _native.Structure) -> Graph:
        graph = cls.__new__(cls)
        graph._adopt(structure)
        return graph

    @classmethod
    def from_edge_index(
        cls, edge_index: AnyArray, size: int | tuple[int, int] | None = None
    ) -> Graph:
        """From PyG's `[2, edges]` array. `size` is the number of nodes, or `(num_src, num_dst)`.

        The default is the size that an `EdgeIndex` knows, or else as for `Graph`.

        >>> Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 1, 0]]), 4)
        Graph(4 -> 4 nodes, 3 edges)
        """
        if size is None and hasattr(type(edge_index), "sparse_size"):
            size = edge_index.sparse_size()
        num_src, num_dst = size if isinstance(size, (tuple, list)) else (size, size)
        edge_index = as_ids(edge_index)
        is_matrix = is_tensor(edge_index) and edge_index.shape[:1] == (2,)
        rows = edge_index.unbind() if is_matrix else edge_index
        if len(rows) != 2:
            raise ValueError(f"edge_index: expected 2 rows, found {len(rows)}")
        return cls(rows[0], rows[1], num_src, num_dst)

    @classmethod
    def from_sparse(cls, matrix: Any) -> Graph:
        """From a SciPy or PyTorch sparse matrix: each entry is an edge from its column to its row.

        Edges are in the order of a COO, CSR or CSC matrix's stored values, so `u_mul_e_sum` with
        those is `matrix @ x`. For SciPy's other formats they are in the order of `tocoo()`.

        >>> from scipy.sparse import csr_array
        >>> matrix = csr_array([[0.0, 2.0, 3.0], [4.0, 0.0, 0.0]])
        >>> ops.u_mul_e_sum(Graph.from_sparse(matrix), np.ones(3), matrix.data).tolist()
        [5.0, 4.0]
        """
        if is_scipy_sparse(matrix):
            layout = matrix.format
        elif is_tensor(matrix) and str(matrix.layout)[-3:] in ("coo", "csr", "csc"):
            layout = str(matrix.layout)[-3:]
        else:
            actual = getattr(matrix, "layout", type(matrix).__name__)
            raise TypeError(f"matrix: expected a COO, CSR or CSC matrix, found {actual}")
        if matrix.ndim != 2 or (is_tensor(matrix) and matrix.dense_dim()):
            raise ValueError(f"matrix: expected two sparse axes, found shape {matrix.shape}")

        num_dst, num_src = matrix.shape
        if layout not in ("csr", "csc"):
            if is_tensor(matrix):
                dst, src = matrix._indices()
            else:
                entries = matrix.tocoo(copy=False)
                dst, src = entries.row, entries.col
            return cls(src, dst, num_src, num_dst)
        is_by_row = layout == "csr"
        if not is_tensor(matrix):
            arrays = matrix.indptr, matrix.indices[: matrix.indptr[-1]]
        elif is_by_row:
            arrays = matrix.crow_indices(), matrix.col_indices()
        else:
            arrays = matrix.ccol_indices(), matrix.row_indices()
        if _must_trace(*arrays):
            major = sys.modules["torch"].repeat_interleave(
                arrays[0].diff(), output_size=arrays[1].shape[0]
            )
            src, dst = (arrays[1], major) if is_by_row else (major, arrays[1])
            return cls(src, dst, num_src, num_dst)
        minor_count = num_src if is_by_row else num_dst
        return cls._of(_from_compressed(*arrays, minor_count, is_by_row))

    @staticmethod
    def from_dgl(g: Any) -> Graph:
        """From a `DGLGraph` with one edge type. It is converted once, and again if it changes.

        Each call compares the graph's index arrays with a copy, which on a GPU waits for it.

        >>> import dgl
        >>> Graph.from_dgl(dgl.graph(([0, 1], [1, 2])))
        Graph(3 -> 3 nodes, 2 edges)
        """
        index: Any = getattr(g, "_graph", None)
        if not hasattr(index, "metagraph"):
            raise TypeError(f"g: expected a Graph or a DGLGraph, found {type(g).__name__}")
        relation = get_relation(index)
        if relation is None:
            actual = index.number_of_etypes()
            raise ValueError(f"g: expected a graph with one edge type, found {actual}")
        layout = "coo" if "coo" in relation.allowed_formats else relation.allowed_formats[0]
        return relation.get_adjacency(index, layout).get_derived(build_in_edge_order)

    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The source and the destination of each edge.

        >>> Graph([0, 1, 2], [1, 1, 0]).edges()
        (array([0, 1, 2]), array([1, 1, 0]))
        """
        return self._structure.edges()

    def in_degrees(self) -> NDArray[np.int64]:
        """How many edges reach each destination.

        >>> Graph([0, 1, 2], [1, 1, 0]).in_degrees()
        array([1, 2, 0])
        """
        return self._structure.degrees(True)

    def out_degrees(self) -> NDArray[np.int64]:
        """How many edges leave each source.

        >>> Graph([0, 1, 2], [1, 1, 0]).out_degrees()
        array([1, 1, 1])
        """
        return self._structure.degrees(False)

    def edge_subgraph(self, eids: AnyArray) -> Graph:
        """The graph of the listed edges, in that order, on the same nodes.

        >>> Graph([0, 1, 2], [1, 1, 0]).edge_subgraph([2, 0]).edges()
        (array([2, 0]), array([0, 1]))
        """
        eids = as_ids(eids)
        if not (self._traced_edges or _must_trace(eids)):
            return self._of(self._structure.edge_subgraph(eids))
        edges = self._get_traced_edges()
        return self._of_traced(kernels_rs._traced_edges.trace_subgraph(edges, eids))

    def reversed(self) -> Graph:
        """The graph with each edge's source and destination swapped: the transposed matrix.

        Edges keep their ids. The two graphs share their indices, sorted orders and GPU buffers.

        >>> Graph([0, 1, 2], [1, 1, 0], 3, 2).reversed()
        Graph(2 -> 3 nodes, 3 edges)
        """
        if self._traced_edges or ("torch" in sys.modules and kernels_rs._tracking.is_compiling()):
            return self._of_traced(kernels_rs._traced_edges.trace_reverse(self._get_traced_edges()))
        return self._of(self._structure.reversed())

    def presort(self) -> Graph:
        """Sorts the edges by both ends now, as before forking workers, and returns the graph.

        >>> Graph([0, 1, 2], [1, 1, 0]).presort()
        Graph(3 -> 3 nodes, 3 edges)
        """
        if self._traced_edges is None:
            self._structure.presort()
        return self

    def __getstate__(self) -> bytes:
        """`num_src`, `num_dst`, the sources and the destinations, each a little-endian uint32.

        By default `torch.load` refuses a NumPy array.
        """
        parts = [self.num_src, self.num_dst], *self.edges()
        return np.concatenate(parts, dtype="<u4", casting="unsafe").tobytes()

    def __setstate__(self, state: bytes) -> None:
        values = np.frombuffer(state, "<u4")
        src, dst = values[2:].reshape(2, -1)
        self._adopt(_from_edges(src, dst, *values[:2].tolist()))

    def __repr__(self) -> str:
        return f"Graph({self.num_src} -> {self.num_dst} nodes, {self.num_edges} edges)"


def _must_trace(*arrays: AnyArray) -> bool:
    """Whether any of `arrays` is a tensor that the extension must not read directly."""
    for array in arrays:
        if is_tensor(array):
            return kernels_rs._tracking.is_traced() or kernels_rs._tracking.is_abstract(array)
    return False


def _convert_structure(structure: _native.Structure) -> TracedEdges:
    return kernels_rs._traced_edges.convert_structure(structure)


def as_graph(g: AnyGraph) -> Graph:
    if isinstance(g, Graph):
        return g
    if "torch" not in sys.modules:
        return Graph.from_dgl(g)
    return kernels_rs._tensors.from_dgl(g)


def build_in_storage_order(adjacency: Adjacency) -> Graph:
    """The graph whose edge `e` is entry `e` of a DGL format."""
    first, second = adjacency.get_indices()
    if adjacency.layout == "coo":
        return Graph(first, second, adjacency.num_src, adjacency.num_dst)
    is_by_dst = adjacency.layout == "csc"
    minor_count = adjacency.num_src if is_by_dst else adjacency.num_dst
    return Graph._of(_from_compressed(first, second, minor_count, is_by_dst))


def build_in_edge_order(adjacency: Adjacency) -> Graph:
    """The graph of a DGL format, with DGL's edge ids."""
    stored = adjacency.get_derived(build_in_storage_order)
    edge_ids = adjacency.get_edge_ids()
    if edge_ids is None:
        return stored
    positions = np.full(stored.num_edges, -1)
    if len(edge_ids) == len(positions) and 0 <= edge_ids.min() <= edge_ids.max() < len(positions):
        positions[edge_ids] = np.arange(len(positions))
    if (positions < 0).any():
        raise ValueError(f"g: expected edge ids that are a permutation of 0..{len(positions)}")
    return stored.edge_subgraph(positions)
