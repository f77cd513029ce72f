"""The edges of one `propagate` or `edge_updater` call, and their graph, found by content."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._functorch import pyfunctorch
from torch.autograd.graph import saved_tensors_hooks

from .._arrays import as_ids
from .._graph import Graph
from .._native import compute_fingerprint
from .._tracking import is_transformed
from .cache import Cache
from .report import get_log

SRC, DST = 0, 1
Side: TypeAlias = int

device_types: set[str] = set()
"""Those whose tensors the patch takes."""
cache = Cache()
# Another thread may hold its lock at a fork.
os.register_at_fork(after_in_child=cache.__init__)  # type: ignore[misc]

_GRAPH_BYTES_PER_EDGE, _GRAPH_BYTES_PER_NODE = 24, 8
_PROJECTING_LAYERS = ("GATConv", "GATv2Conv", "TransformerConv")
"""They gather only tensors that they have computed, which no other code can reach."""
_COMBINING_LAYERS = ("SAGEConv", "GraphConv", "GINConv", "GINEConv")
"""They compute their result from the aggregate, as does any layer of PyG's with a bias."""
_thread_state = threading.local()


def reset_state() -> None:
    device_types.clear()
    cache.clear()
    set_scope(None)


def get_version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


@dataclass
class _CachedEdges:
    min_counts: tuple[int, int]
    """For each side, its largest id plus one."""
    graph: Graph | None = None
    """The one with the latest node counts."""


class Edges:
    """The sources and destinations of edges, as of its construction. It raises `ValueError` for a
    negative id."""

    def __init__(self, src: Tensor, dst: Tensor) -> None:
        self.ids, self._version = (src, dst), get_version(src)
        if src.is_cuda:
            # The GPU sorts them again, which spares the host a copy to hash.
            self._cached = self._create_entry()[0]
        else:
            fingerprint = compute_fingerprint([dst] if src is dst else self.ids)
            self._cached = cache.get_or_create(fingerprint, self._create_entry)
        self.min_counts, self._graph = self._cached.min_counts, self._cached.graph

    def _create_entry(self) -> tuple[_CachedEdges, int]:
        extrema = torch.stack([*self.ids[SRC].aminmax(), *self.ids[DST].aminmax()])
        bounds = extrema.view(2, 2).tolist()
        if min(bounds[SRC][0], bounds[DST][0]) < 0:
            raise ValueError("edge_index: expected no negative id")
        counts = bounds[SRC][1] + 1, bounds[DST][1] + 1
        byte_count = _GRAPH_BYTES_PER_EDGE * len(self.ids[SRC])
        return _CachedEdges(counts), byte_count + _GRAPH_BYTES_PER_NODE * sum(counts)

    def get_graph(self, num_src: int, num_dst: int) -> Graph:
        graph = self._graph
        if graph is not None and (graph.num_src, graph.num_dst) == (num_src, num_dst):
            return graph
        if graph is None and get_version(self.ids[SRC]) != self._version:
            raise RuntimeError("edge_index was modified in place before its messages were read")
        # A graph's copy of the ids cannot have changed.
        ids = self.ids if graph is None else [torch.from_numpy(ids) for ids in graph.edges()]
        self._graph = self._cached.graph = Graph(ids[SRC], ids[DST], num_src, num_dst)
        return self._graph

    def find_side(self, index: Tensor) -> Side | None:
        """The side whose ids `index` holds."""
        index = as_ids(index)
        if index.shape != self.ids[DST].shape or index.dtype != self.ids[DST].dtype:
            return None
        for side in (DST, SRC):
            ids = self.ids[side]
            if index.data_ptr() == ids.data_ptr() and index.stride() == ids.stride():
                return side if get_version(self.ids[SRC]) == self._version else None
        return next((side for side in (DST, SRC) if index.equal(self.ids[side])), None)


class Scope:
    """One call of a layer. It keeps neither the layer nor, once that call ends, its edges alive."""

    def __init__(self, layer: Any, edge_index: Any, sizes: list[int | None]) -> None:
        """`sizes` is PyG's list of node counts, which it fills in as it gathers."""
        self._get_layer, self._get_edge_index = weakref.ref(layer), weakref.ref(edge_index)
        self.record = get_log(layer).record
        self._is_reversed, self._sizes = layer.flow != "source_to_target", sizes
        self._get_edges: Any = lambda: None
        self.counts: list[int | None] = [None, None]
        """The rows of the tensors that were gathered from each side."""

    def belongs_to(self, layer: object) -> bool:
        return self._get_layer() is layer

    def inspect_layer(self, layer: Any, modules: list[Any]) -> None:
        """Sets the attributes that only lazy tensors read, so that a small call can skip them."""
        self.has_user_code = not all(map(_is_library_module, modules))
        """Whether the call may modify an operand in place, or keep or differentiate a message."""
        name = "" if self.has_user_code else type(layer).__name__
        self.must_copy_saved = bool(name) and name not in _PROJECTING_LAYERS
        """PyG saves gathered copies, so a program may modify its features before `backward`."""
        has_bias = bool(name) and layer._parameters.get("bias") is not None
        self.may_return_aggregate = not (has_bias or name in _COMBINING_LAYERS)
        self._autograd_context = _get_autograd_context()
        self._is_inference = torch.is_inference_mode_enabled()

    def is_in_custom_function(self) -> bool:
        return not (self._autograd_context[0] or self._is_inference)

    def is_current(self) -> bool:
        """False inside a transform, custom function or checkpoint that began after this call did.

        A function attaches a gradient to its result, and a checkpoint must repeat what it saves.
        """
        return _get_autograd_context() == self._autograd_context and not is_transformed()

    @contextmanager
    def restore_modes(self, requires_grad: bool) -> Iterator[None]:
        """For computing a tensor that PyG would have computed earlier, outside any such region."""
        with ExitStack() as stack:
            if not self.is_current():
                stack.enter_context(torch.inference_mode(self._is_inference))
            if is_transformed():
                stack.enter_context(pyfunctorch.temporarily_clear_interpreter_stack())
            elif _get_autograd_context()[1] not in (None, self._autograd_context[1]):
                stack.enter_context(saved_tensors_hooks(Tensor.detach, lambda tensor: tensor))
            stack.enter_context(torch.set_grad_enabled(requires_grad))
            yield

    def get_edges(self) -> Edges | None:
        """None if the patch does not take the call's `edge_index`.

        They are hashed again unless a lazy tensor still holds them, so they are never stale.
        """
        edges: Edges | None = self._get_edges()
        if edges is None and (ids := split_edges(self._get_edge_index())):
            edges = Edges(*(ids[::-1] if self._is_reversed else ids))
            self._get_edges = weakref.ref(edges)
        return edges

    def has_edge_count(self, count: int) -> bool:
        edge_index = self._get_edge_index()
        if not isinstance(edge_index, Tensor):
            return False
        is_dense = edge_index.layout is torch.strided
        return bool(count == (edge_index.shape[1] if is_dense else edge_index._nnz()))

    def get_graph(self, edges: Edges, num_dst: int | None = None) -> Graph:
        """A count that no operand fixes is PyG's, so that one graph serves the whole call."""
        sizes = self._sizes[::-1] if self._is_reversed else self._sizes
        num_src, default_num_dst = (
            self.counts[side] or max(sizes[side] or sizes[1 - side] or 0, edges.min_counts[side])
            for side in (SRC, DST)
        )
        return edges.get_graph(num_src, default_num_dst if num_dst is None else num_dst)


def _get_autograd_context() -> tuple[bool, Any]:
    """Whether forward mode is enabled, as it is not in a custom function, and the saved-tensor
    hooks, for which an old PyTorch has no getter."""
    get_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    return torch._C._is_fwd_grad_enabled(), get_hooks and get_hooks(False)


def get_scope() -> Scope | None:
    """That of this thread's latest call."""
    return getattr(_thread_state, "scope", None)


def set_scope(scope: Scope | None) -> None:
    _thread_state.scope = scope


def split_edges(edge_index: Any) -> tuple[Tensor, Tensor] | None:
    """The rows of an `edge_index`, or the columns and rows of a transposed sparse adjacency."""
    if not isinstance(edge_index, Tensor) or edge_index.device.type not in device_types:
        return None
    if edge_index.layout is torch.strided:
        src, dst = as_ids(edge_index).unbind()
    elif edge_index.layout is torch.sparse_coo and edge_index.sparse_dim() == 2:
        dst, src = edge_index._indices().unbind()
    elif edge_index.layout is torch.sparse_csr and edge_index.crow_indices().dim() == 1:
        src = edge_index.col_indices()
        is_narrow = src.dtype == torch.int32
        offsets = edge_index.crow_indices()
        dst = torch._convert_indices_from_csr_to_coo(offsets, src, out_int32=is_narrow)[0]
    else:
        return None
    return (src, dst) if src.dtype in (torch.int32, torch.int64) and len(src) else None


def _is_library_module(module: object) -> bool:
    return type(module).__module__.startswith(("torch_geometric.nn.", "torch.nn."))
