"""DGL's sparse formats, with the change detection that makes it safe to cache a conversion.

DGL hands out its index arrays without copying them, and builds graphs on the caller's tensors, so
any of them can be written in place. No version counter records that: only the values do.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._arrays import AnyArray

Format: TypeAlias = Literal["coo", "csr", "csc"]
Ids: TypeAlias = NDArray[np.signedinteger[Any]]
_Value = TypeVar("_Value")

_CACHE_KEY = "kernels_rs"
CPU, CUDA = 1, 2
"""DLPack's device types."""


class _Snapshot:
    """A copy of an index tensor, to compare with its later contents."""

    def __init__(self, tensor: AnyArray) -> None:
        self._is_cpu = tensor.is_cpu
        self._live = tensor.numpy().data if self._is_cpu else tensor
        # A bytearray compares by memcmp, which takes a third of the time of `torch.equal`.
        self._copy = bytearray(self._live) if self._is_cpu else tensor.clone()
        self._dtype = f"i{tensor.element_size()}"

    def is_current(self) -> bool:
        return bool(self._copy == self._live if self._is_cpu else self._live.equal(self._copy))

    def get_values(self) -> Ids:
        copy: Any = self._copy
        values: Ids = np.frombuffer(copy, self._dtype) if self._is_cpu else copy.cpu().numpy()
        return values


class Adjacency:
    """A snapshot of one format of a graph, and a cache of values derived from that snapshot."""

    def __init__(self, layout: Format, shape: tuple[int, int], tensors: list[AnyArray]) -> None:
        self.layout = layout
        self.num_src, self.num_dst = shape
        self._snapshots = [_Snapshot(tensor) for tensor in tensors]
        self._derived: dict[Hashable, Any] = {}

    def is_current(self, with_edge_ids: bool) -> bool:
        snapshots = self._snapshots if with_edge_ids else self._snapshots[:2]
        return all(map(_Snapshot.is_current, snapshots))

    def get_derived(self, build: Callable[..., _Value], *arguments: Hashable) -> _Value:
        """`build(self, *arguments)`, computed once."""
        key = (build, *arguments)
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        value: _Value = self._derived[key]
        return value

    def get_indices(self) -> tuple[Ids, Ids]:
        """`(src, dst)` for COO, and `(indptr, indices)` for CSR and CSC."""
        return self._snapshots[0].get_values(), self._snapshots[1].get_values()

    def get_edge_ids(self) -> Ids | None:
        """The edge id of each entry, or None if it equals the entry's position."""
        if self.layout == "coo":
            return None
        edge_ids = self._snapshots[2].get_values()
        return None if np.array_equal(edge_ids, np.arange(len(edge_ids))) else edge_ids


class Relation:
    """The one edge type of a DGL graph index. Adding or removing edges replaces the index."""

    def __init__(self, index: Any) -> None:
        self.shape = tuple(map(index.num_nodes, index.metagraph.find_edge(0)))
        self.edge_count: int = index.num_edges(0)
        self.context = index.ctx
        formats = index.formats()
        self.allowed_formats: list[Format] = formats["created"] + formats["not created"]
        self._created_formats: list[Format] = formats["created"]
        self._tensors: dict[Format, list[AnyArray]] = {}
        self._adjacencies: dict[Format, Adjacency] = {}
        self._substitutes: dict[Format, Adjacency] = {}

    def get_tensors(self, index: Any, layout: Format) -> list[AnyArray]:
        """Views of DGL's own arrays. DGL creates the format if it does not exist yet."""
        if layout not in self._tensors:
            if layout == "coo":
                tensors = index.edges(0, "eid")[:2]
            else:
                tensors = index.adjacency_matrix_tensors(0, layout == "csc", "csr")[2:]
            self._tensors[layout] = list(tensors)
        return self._tensors[layout]

    def _get_created_formats(self, index: Any) -> list[Format]:
        """DGL only adds formats, and counting them takes 1 µs where `formats()` takes 27 µs."""
        handle = sys.modules["dgl.heterograph_index"]._CAPI_DGLHeteroGetCreatedFormats(index)
        if len(handle) != len(self._created_formats):
            self._created_formats = index.formats()["created"]
        return self._created_formats

    def get_substitute(self, index: Any, layout: Format) -> Adjacency | None:
        """The COO, in place of a CSR or CSC that DGL has not created and would convert from it.

        On the CPU that conversion is a stable sort, so each row is in edge id order. DGL converts
        once, so the substitute is the COO as of the first call, and is never compared again.
        """
        if layout == "coo" or layout in self._tensors or self.context.device_type != CPU:
            return None
        created = self._get_created_formats(index)
        if layout in created or "coo" not in created:
            self._substitutes.pop(layout, None)
            return None
        if layout not in self._substitutes:
            self._substitutes[layout] = self.get_adjacency(index, "coo")
        return self._substitutes[layout]

    def get_adjacency(self, index: Any, layout: Format, with_edge_ids: bool = True) -> Adjacency:
        """The format's current contents. Without `with_edge_ids`, its edge ids may be stale."""
        if substitute := self.get_substitute(index, layout):
            return substitute
        adjacency = self._adjacencies.get(layout)
        if adjacency is None or not adjacency.is_current(with_edge_ids):
            adjacency = Adjacency(layout, self.shape, self.get_tensors(index, layout))
            self._adjacencies[layout] = adjacency
        return adjacency


def get_relation(index: Any) -> Relation | None:
    """None if the index has several edge types. DGL does not pickle or copy an index's cache."""
    if _CACHE_KEY not in index._cache:
        index._cache[_CACHE_KEY] = Relation(index) if index.number_of_etypes() == 1 else None
    relation: Relation | None = index._cache[_CACHE_KEY]
    return relation


def share_cache(parent: Any, edge_type: int, index: Any) -> None:
    """DGL makes a new `index` over the same arrays each time `parent` is sliced by edge type."""
    index._cache = parent._cache.setdefault(f"{_CACHE_KEY} {edge_type}", index._cache)
