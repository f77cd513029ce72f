"""The replacements of PyG's products of an adjacency with features."""

from typing import Any

import torch
from torch import Tensor

from .._messages import message_passing
from .._tensors import is_autocast_enabled
from .eligibility import REDUCERS, add_fallback, find_feature_fallback
from .scope import SRC, Edges, get_scope, split_edges


@add_fallback
def multiply_sparse(src: Any, other: Tensor, reduce: str = "sum") -> Tensor | None:
    is_canonical = type(src) is Tensor and (
        src.layout is torch.sparse_csr or (src.is_sparse and src.is_coalesced())
    )
    if not is_canonical or src.dim() != 2:
        _record_event("stock product: the adjacency is neither CSR nor coalesced COO")
    elif src.requires_grad:
        _record_event("stock product: the adjacency requires a gradient")
    elif ids := split_edges(src):
        return _multiply_edges(ids, src.shape[::-1], src.values(), other, reduce)
    return None


@add_fallback
def multiply_edge_index(
    input: Any,
    other: Tensor,
    value: Tensor | None = None,
    reduce: str = "sum",
    transpose: bool = False,
) -> Tensor | None:
    ids = split_edges(input)
    if ids is None or not (input.is_sorted_by_col if transpose else input.is_sorted_by_row):
        return None
    step = 1 if transpose else -1
    return _multiply_edges(ids[::step], input.get_sparse_size()[::step], value, other, reduce)


def _multiply_edges(
    ids: Any, counts: Any, weights: Tensor | None, features: Tensor, reduce: str
) -> Tensor | None:
    """`ids` and `counts` are those of the sources, and then of the destinations."""
    reducer: Any = REDUCERS.get(reduce)
    reason = find_feature_fallback(features, 0, len(ids[SRC]))
    if reducer not in ("sum", "mean"):
        reason = f"the reducer is {reduce}"
    elif not reason and (features.dim() != 2 or (weights is not None and weights.dim() != 1)):
        reason = "it is not a product of two matrices"
    elif not reason and is_autocast_enabled(features.is_cuda):
        reason = "autocast is enabled"
    if reason:
        _record_event(f"stock product: {reason}")
        return None
    op: Any = "copy_lhs" if weights is None else "mul"
    out: Tensor = message_passing(Edges(*ids).get_graph(*counts), op, reducer, features, weights)
    _record_event(f"fused: {reducer} of a sparse product")
    # A program may free its storage, which PyTorch must then own.
    return out.clone()


def _record_event(event: str) -> None:
    if scope := get_scope():
        scope.record(event)
