"""DGL's ops on these kernels, with DGL's results.

Each public method has the signature of the function that it replaces, and returns None for a call
that DGL must run: one that DGL rejects, or whose result these kernels would not reproduce. It reads
the sparse format that DGL's kernel reads, or its substitute, which fixes the order of ties and
decides whether an in-place write to an index array is visible.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from dgl import DGLError
from torch import Tensor

from . import ops
from ._dgl_extremum import reduce_extremum, sum_elements
from ._dgl_formats import CPU, CUDA, Adjacency, Format, Ids, Relation, get_relation
from ._graph import build_in_edge_order, build_in_storage_order
from ._tensors import is_autocast_enabled

_CPU_DTYPES = (torch.float32, torch.float64, torch.bfloat16)
_CUDA_DTYPES = (*_CPU_DTYPES, torch.float16)
_TARGETS = ("u", "v", "e")
_MAX_EDGES_TO_COPY_FOR_DEGREES = 1 << 24
"""A larger graph may only be sampled, and then a snapshot of its COO is wasted memory."""


@dataclass(frozen=True)
class DglOps:
    allows_cuda: bool

    def gspmm(self, g: Any, op: Any, reduce_op: Any, lhs_data: Any, rhs_data: Any) -> Tensor | None:
        if op == "dot" or reduce_op not in ("sum", "mean", "max", "min"):
            return None
        index = getattr(g, "_graph", None)
        op, operands = _select_operands(op, lhs_data, rhs_data)
        relation = self._get_relation(index, operands)
        if relation is None:
            return None
        reads_edges = op != "copy_lhs"
        adjacency = relation.get_adjacency(index, "csc", reads_edges)
        if reduce_op in ("max", "min"):
            return reduce_extremum(adjacency, op, reduce_op, operands)
        graph = adjacency.get_derived(
            build_in_edge_order if reads_edges else build_in_storage_order
        )
        out: Tensor = ops.gspmm(graph, op, reduce_op, operands[0], operands[-1])
        return out

    def gsddmm(
        self,
        g: Any,
        op: Any,
        lhs_data: Any,
        rhs_data: Any,
        lhs_target: Any = "u",
        rhs_target: Any = "v",
    ) -> Tensor | None:
        if lhs_target not in _TARGETS or rhs_target not in _TARGETS or lhs_target == rhs_target:
            return None
        index = getattr(g, "_graph", None)
        op, operands = _select_operands(op, lhs_data, rhs_data)
        relation = self._get_relation(index, operands)
        if relation is None:
            return None
        graph = relation.get_adjacency(index, "coo").get_derived(build_in_edge_order)
        out: Tensor = ops.gsddmm(graph, op, operands[0], operands[-1], lhs_target, rhs_target)
        return out

    def edge_softmax(
        self, gidx: Any, logits: Any, eids: Any = ops.ALL, norm_by: Any = "dst"
    ) -> Tensor | None:
        relation = self._get_relation(gidx, [logits])
        if relation is None:
            return None
        is_subgraph = isinstance(eids, Tensor)
        _check_row_count("logits", logits, len(eids) if is_subgraph else relation.edge_count)
        layout: Format = "coo" if is_subgraph else "csr" if norm_by == "src" else "csc"
        graph = relation.get_adjacency(gidx, layout).get_derived(build_in_edge_order)
        out: Tensor = ops.edge_softmax(graph, logits, eids, norm_by)
        return out if logits.is_cuda else _detach_gradient(out)

    def segment_reduce(self, seglen: Any, value: Any, reducer: Any = "sum") -> Tensor | None:
        if reducer not in ("sum", "mean", "max", "min") or not self._can_segment(seglen, value):
            return None
        out: Tensor = ops.segment_reduce(seglen, value, reducer)
        if reducer in ("sum", "mean"):
            return out
        # DGL skips NaN, and replaces an infinite result with 0.
        return _detach_gradient(out) if math.isfinite(sum_elements(out)) else None

    def segment_softmax(self, seglen: Any, value: Any) -> Tensor | None:
        if not self._can_segment(seglen, value):
            return None
        out: Tensor = ops.segment_softmax(seglen, value)
        # DGL gives the finite values beside an infinity 0, not NaN.
        return out if math.isfinite(sum_elements(out)) else None

    def in_degrees(self, g: Any) -> Tensor | None:
        return _count_degrees(g._graph, "csc")

    def out_degrees(self, g: Any) -> Tensor | None:
        return _count_degrees(g._graph, "csr")

    def _is_supported(self, operands: list[Any]) -> bool:
        first = operands[0]
        for tensor in operands:
            if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.dtype != first.dtype:
                return False
            if not (tensor.dim() and tensor.numel()):
                return False
        if first.is_cpu:
            return first.dtype in _CPU_DTYPES
        # Under CUDA autocast, DGL casts its operands down.
        is_allowed = self.allows_cuda and first.is_cuda and not is_autocast_enabled(True)
        return is_allowed and first.dtype in _CUDA_DTYPES

    def _get_relation(self, index: Any, operands: list[Any]) -> Relation | None:
        """None unless these kernels can run a call on `index` and `operands`."""
        relation = _get_unrestricted_relation(index) if self._is_supported(operands) else None
        if relation is None:
            return None
        device, context = operands[0].device, relation.context
        expected = (CPU, 0) if device.type == "cpu" else (CUDA, device.index)
        return relation if (context.device_type, context.device_id) == expected else None

    def _can_segment(self, seglen: Any, value: Any) -> bool:
        if not self._is_supported([value]) or (value.is_cpu and value.dtype == torch.bfloat16):
            return False
        if type(seglen) is not Tensor or seglen.device != value.device or seglen.dim() != 1:
            return False
        if seglen.dtype not in (torch.int32, torch.int64):
            return False
        _check_row_count("value", value, int(seglen.sum()))
        return True


def _get_unrestricted_relation(index: Any) -> Relation | None:
    """None for a graph with no edges or with restricted formats, where DGL has special cases."""
    relation = get_relation(index) if hasattr(index, "_cache") else None
    if relation is None or relation.edge_count == 0 or len(relation.allowed_formats) < 3:
        return None
    return relation


def _count_degrees(index: Any, layout: Format) -> Tensor | None:
    relation = _get_unrestricted_relation(index)
    if relation is None or relation.context.device_type != CPU:
        return None
    is_small = relation.edge_count <= _MAX_EDGES_TO_COPY_FOR_DEGREES
    if is_small and (coo := relation.get_substitute(index, layout)):
        return torch.from_numpy(coo.get_derived(_count_row_lengths, layout).copy())
    degrees: Tensor = relation.get_tensors(index, layout)[0].diff()
    return degrees


def _count_row_lengths(coo: Adjacency, layout: Format) -> Ids:
    graph = coo.get_derived(build_in_storage_order)
    lengths = graph.in_degrees() if layout == "csc" else graph.out_degrees()
    return lengths.astype(coo.get_indices()[0].dtype, copy=False)


def _select_operands(op: str, lhs: Any, rhs: Any) -> tuple[str, list[Any]]:
    """The op to run, and the operands that it reads."""
    if op in ("copy_lhs", "copy_rhs"):
        return op, [lhs if op == "copy_lhs" else rhs]
    if op == "div" and isinstance(rhs, Tensor):
        # DGL multiplies by the reciprocal, which also converts an integer divisor to float.
        return "mul", [lhs, 1.0 / rhs]
    return op, [lhs, rhs] if op in ("add", "sub", "mul", "dot") else [None]


def _check_row_count(argument: str, tensor: Tensor, row_count: int) -> None:
    """DGL would access memory past the end of `tensor`."""
    if len(tensor) < row_count:
        raise DGLError(f"{argument}: expected {row_count} rows, found {len(tensor)}")


def _detach_gradient(out: Tensor) -> Tensor:
    """For an op whose backward DGL runs outside autograd: its gradient is a constant."""
    node = out.grad_fn
    if node is not None:
        node.register_hook(_detach_all)
    return out


def _detach_all(gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    return tuple(None if gradient is None else gradient.detach() for gradient in gradients)
