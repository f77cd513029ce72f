"""DGL's SpMM with max or min: its ties, its empty rows and their gradients.

The first of tied entries in DGL's CSC wins. An empty row holds the reducer's identity, and its
argmax is node 0 and edge 0, which therefore get that row's gradient. Each `csc` here may be the COO
that substitutes for it.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._dgl_formats import Adjacency, Ids
from ._graph import Graph, build_in_edge_order, build_in_storage_order
from ._messages import message_passing
from ._tracking import is_differentiated


def reduce_extremum(csc: Adjacency, op: Any, reducer: Any, operands: list[Tensor]) -> Tensor | None:
    """None if DGL's result or gradient could differ from that of these kernels."""
    # DGL rounds each half-precision message before it compares them, which changes the ties.
    if len(operands) > 1 and operands[0].element_size() < 4:
        return None
    # A mapped operand may have any number of rows, so the kernel would not check it.
    if op != "copy_lhs" and len(operands[-1]) != len(csc.get_indices()[1]):
        return None
    empty_rows = csc.get_derived(_find_empty_rows)
    needs_grad = any(map(is_differentiated, operands))
    needs_padding = needs_grad and len(empty_rows) > 0
    if op == "copy_lhs":
        graph = csc.get_derived(_build_padded if needs_padding else build_in_storage_order)
    elif not needs_grad or (not needs_padding and csc.get_derived(_has_ascending_edge_ids)):
        # Mappings would force the generic path.
        graph = csc.get_derived(build_in_edge_order)
    else:
        graph = csc.get_derived(_build_mapped, len(operands) - 1)
    out: Tensor = message_passing(graph, op, reducer, operands[0], operands[-1])

    # DGL skips NaN, and finds no argmax in a row whose messages all equal the identity.
    total = sum_elements(out)
    if math.isnan(total) or (needs_grad and math.isinf(total)):
        return None
    # With PyTorch 2.2, DGL's gradient of a single row can use the first feature's argmax for all.
    if needs_grad and len(out) == 1 < out.numel():
        return None
    if len(empty_rows):
        identity = -math.inf if reducer == "max" else math.inf
        out.detach().index_fill_(0, torch.from_numpy(empty_rows).to(out.device), identity)
    return out


def sum_elements(tensor: Tensor) -> float:
    """NaN if any element is NaN, and finite only if all are."""
    return float(tensor.detach().sum(dtype=torch.promote_types(tensor.dtype, torch.float32)))


def _find_empty_rows(csc: Adjacency) -> Ids:
    return np.flatnonzero(csc.get_derived(build_in_storage_order).in_degrees() == 0)


def _has_ascending_edge_ids(csc: Adjacency) -> bool:
    """Whether, in each row, the first entry among any is the one with the lowest edge id."""
    edge_ids = csc.get_edge_ids()
    if edge_ids is None:
        return True
    is_ordered = np.concatenate([[True], edge_ids[1:] > edge_ids[:-1], [True]])
    is_ordered[csc.get_indices()[0]] = True
    return bool(is_ordered.all())


def _pad_empty_rows(csc: Adjacency, entries: Ids, padding: Ids | int = 0) -> Ids:
    """`entries` as int64, with `padding` inserted for the empty rows. Sorted rows stay sorted."""
    row_ends = csc.get_derived(build_in_storage_order).in_degrees().cumsum()
    positions = row_ends[csc.get_derived(_find_empty_rows)]
    return np.insert(entries.astype(np.int64, copy=False), positions, padding)


def _build_padded(csc: Adjacency) -> Graph:
    """The graph in storage order, with an edge from node 0 into each empty row."""
    src, dst = csc.get_indices()
    if csc.layout != "coo":
        src, dst = csc.get_derived(build_in_storage_order).edges()
    padded_dst = _pad_empty_rows(csc, dst, csc.get_derived(_find_empty_rows))
    return Graph(_pad_empty_rows(csc, src), padded_dst, csc.num_src, csc.num_dst)


def _build_mapped(csc: Adjacency, edge_operand: int) -> Graph:
    """The padded graph, where operand `edge_operand` is read by DGL's edge ids, or at edge 0."""
    edge_ids = csc.get_edge_ids()
    if edge_ids is None:
        edge_ids = np.arange(len(csc.get_indices()[1]))
    mappings: list[Ids | None] = [None, None, None]
    mappings[edge_operand] = _pad_empty_rows(csc, edge_ids)
    return Graph._of(csc.get_derived(_build_padded)._structure.mapped(mappings, None))
