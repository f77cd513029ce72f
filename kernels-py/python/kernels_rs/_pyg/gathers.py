"""The replacements of `MessagePassing`'s methods. Each takes the stock method first."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._tracking import is_forward_mode
from . import eligibility
from .lazy_tensor import create_lazy_tensor, materialize_tensor
from .node import create_operand
from .report import get_log
from .scope import SRC, Edges, Scope, Side, get_scope, set_scope


def begin_propagation(stock: Callable[..., Any], layer: Any, edge_index: Any, size: Any) -> Any:
    sizes = stock(layer, edge_index, size)
    is_dense = type(edge_index) is Tensor and edge_index.layout is torch.strided
    if is_dense and edge_index.shape[1] < eligibility.MIN_EDGE_COUNT:
        get_log(layer).record(f"stock: fewer than {eligibility.MIN_EDGE_COUNT} edges")
        set_scope(None)
    else:
        set_scope(Scope(layer, edge_index, sizes))
    return sizes


def gather_rows(stock: Callable[..., Any], layer: Any, src: Tensor, index: Tensor) -> Any:
    scope, result = get_scope(), None
    if scope:
        result = _gather_lazily(scope, layer, src, len(index), lambda edges: edges.find_side(index))
    return stock(layer, src, index) if result is None else result


def gather_sparse_rows(
    stock: Callable[..., Any], layer: Any, src: Tensor, edge_index: Any, dim: int
) -> Any:
    scope, result = get_scope(), None
    if scope and isinstance(edge_index, Tensor) and edge_index.layout is not torch.strided:
        result = _gather_lazily(scope, layer, src, edge_index._nnz(), lambda _: dim)
    return stock(layer, src, edge_index, dim) if result is None else result


def _gather_lazily(
    scope: Scope,
    layer: Any,
    src: Tensor,
    edge_count: int,
    find_side: Callable[[Edges], Side | None],
) -> Tensor | None:
    if not scope.belongs_to(layer) or is_forward_mode():
        return None
    src, is_costly = materialize_tensor(src, "a gather"), layer.aggr in ("max", "min")
    reason = eligibility.find_feature_fallback(src, layer.node_dim, edge_count, is_costly)
    if reason is None and scope.counts == [None, None]:
        modules = list(layer.modules())
        scope.inspect_layer(layer, modules)
        reason = eligibility.find_layer_fallback(layer, modules)
        # Such a function attaches its gradient to a lazy tensor that the layer returns.
        if scope.has_user_code and scope.is_in_custom_function():
            reason = "it runs inside a custom autograd function"
    try:
        edges = None if reason else scope.get_edges()
    except ValueError:
        return None
    side = None if edges is None else find_side(edges)
    if edges is None or side is None:
        scope.record(f"stock gather: {reason or 'the adjacency has another format'}")
        return None
    if len(src) < edges.min_counts[side] or scope.counts[side] not in (None, len(src)):
        return None
    scope.counts[side], shape = len(src), (edge_count, *src.shape[1:])
    selector = "src" if side == SRC else "dst"
    return create_lazy_tensor(create_operand(scope, edges, selector, src, shape))
