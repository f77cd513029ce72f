"""The replacements of PyG's `scatter` and `softmax`."""

import math

import torch
from torch import Tensor

from .. import ops
from .._arrays import as_ids
from .._graph import Graph
from .._messages import message_passing
from . import eligibility
from .eligibility import REDUCERS, add_fallback, find_feature_fallback
from .extremum import reduce_extremum
from .lazy_tensor import get_pending_node, materialize_tensor
from .scope import DST, Edges, get_scope


@add_fallback
def scatter_rows(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor | None:
    if (
        not isinstance(index, Tensor)
        or index.numel() < eligibility.MIN_EDGE_COUNT
        or reduce not in REDUCERS
    ):
        return None
    reducer, node = REDUCERS[reduce], get_pending_node(src)
    if node is not None and dim in (0, -len(node.shape)) and node.edges.find_side(index) == DST:
        num_dst = node.edges.min_counts[DST] if dim_size is None else int(dim_size)
        if node.scope.counts[DST] in (None, num_dst) and node.scope.is_current():
            out = node.reduce(reducer, num_dst)
            # A program may free the storage of a layer's result, which PyTorch must then own.
            return out.clone() if node.scope.may_return_aggregate else out

    src = materialize_tensor(src, "a scatter")
    is_extremum, edge_count = reducer in ("max", "min"), index.numel()
    if find_feature_fallback(src, dim, edge_count, is_extremum):
        return None
    if src.numel() < eligibility.MIN_SCATTER_WIDTH * edge_count:
        return None
    graph = _find_graph(index, dim_size, f"{reducer} of stored messages")
    if is_extremum:
        return reduce_extremum(graph, reducer, "edge", src).clone()
    out = message_passing(graph, "copy_lhs", reducer, src, None, "e")  # type: ignore[arg-type]
    return Tensor.clone(out)


@add_fallback
def compute_softmax(
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor | None:
    """PyG adds 1e-16 to a denominator of at least 1, which rounds away."""
    scores = materialize_tensor(src, "`softmax`")
    if not isinstance(scores, Tensor) or find_feature_fallback(scores, dim, len(scores), True):
        return None
    if ptr is not None:
        offsets = as_ids(ptr)
        is_complete = offsets.dim() == 1 and len(offsets) > 1 and offsets[0] == 0
        weights = ops.segment_softmax(offsets.diff(), scores) if is_complete else None
        # With offsets, PyG takes 0 for an infinite maximum, so a masked group gets zeros.
        return None if weights is None or math.isnan(weights.detach().sum()) else weights
    if not isinstance(index, Tensor):
        return None
    weights = ops.edge_softmax(_find_graph(index, num_nodes, "softmax"), scores)
    # It saves its result, which PyG's does not, so a program may modify that in place.
    return weights.clone() if weights.requires_grad else weights


def _find_graph(index: Tensor, group_count: int | None, event: str) -> Graph:
    """A graph whose destinations are `index`: that of the current layer, if they are its own."""
    index, scope = as_ids(index), get_scope()
    if index.dim() != 1 or index.dtype not in (torch.int32, torch.int64):
        raise TypeError("index: expected one axis of int32 or int64")
    edges = scope.get_edges() if scope is not None and scope.has_edge_count(len(index)) else None
    if scope is not None and edges is not None and edges.find_side(index) == DST:
        scope.record(f"fused: {event}")
        return scope.get_graph(
            edges, edges.min_counts[DST] if group_count is None else int(group_count)
        )
    edges = Edges(index, index)
    count = edges.min_counts[DST] if group_count is None else int(group_count)
    return edges.get_graph(count, count)
