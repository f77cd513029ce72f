"""Graph calls on tensors: straight to the kernel, through autograd, or into a traced graph."""

from typing import cast

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from . import _native
from ._arrays import AnyArray, as_array, as_ids
from ._autograd import DifferentiableCall, record_forward
from ._graph import AnyGraph, Graph
from ._groups import Groups, build_structure
from ._operation import Operation, get_native, is_segment_softmax
from ._traced_calls import run_traced
from ._tracking import is_abstract, is_compiling, is_differentiated, is_traced

_AUTOCAST_TAKES_DEVICE = torch.__version__ >= "2.4"

_MIN_IDS_TO_CACHE = 4096
_MAX_UNSORTED_WIDTH = 4
"""A scatter sorts no rows this narrow, and copying their index costs less than comparing it."""
_STRUCTURE_CACHE = WeakIdKeyDictionary()
"""For each base tensor, a copy of the ids in each of its views, and their structure."""
_MAX_VIEWS_PER_TENSOR = 2


def run(edges: Graph | Groups, operation: Operation, inputs: list[AnyArray]) -> list[Tensor]:
    first = inputs[0]
    for other in inputs[1:]:
        if not (type(other) is type(first) is Tensor and other.dtype == first.dtype):
            inputs = _promote_tensors(inputs)
            break
    if is_traced() or is_abstract(inputs[0]):
        return _copy_saved_result(run_traced(edges, operation, inputs), operation)
    if isinstance(edges, Graph):
        structure = edges._structure
    else:
        structure = _get_structure(edges, operation, inputs[0])
    for tensor in inputs:
        if is_differentiated(tensor):
            outputs = record_forward(DifferentiableCall(structure, operation), inputs, False)
            return _copy_saved_result(outputs, operation)
    return _native.forward(structure, get_native(operation), inputs, False)


def _copy_saved_result(outputs: list[Tensor], operation: Operation) -> list[Tensor]:
    """A softmax saves its result, but in DGL and torch_scatter a segment softmax's is writable."""
    is_saved = is_segment_softmax(operation) and outputs[0].requires_grad
    return [outputs[0].clone()] if is_saved else outputs


def _get_structure(groups: Groups, operation: Operation, rows: Tensor) -> _native.Structure:
    """Indices on a GPU are sorted there for each call: comparing them with a copy would wait."""
    ids = groups.ids if type(groups.ids) is Tensor else as_ids(groups.ids)
    if not isinstance(ids, Tensor):
        return build_structure(groups)
    is_large_index = groups.kind == "index" and ids.is_cpu and ids.numel() >= _MIN_IDS_TO_CACHE
    if is_large_index and (
        is_segment_softmax(operation) or rows.numel() > _MAX_UNSORTED_WIDTH * ids.numel()
    ):
        return _get_cached_structure(groups, ids)
    is_device_index = ids.is_cuda and ids.dim() == 1 and ids.dtype in (torch.int32, torch.int64)
    if is_device_index and groups.kind == "lengths" and rows.dim():
        offsets = torch.nn.functional.pad(ids.cumsum(0), (1, 0))
        return _native.Structure.from_offsets(offsets, rows.shape[0])
    return build_structure(groups)


def _get_cached_structure(groups: Groups, ids: Tensor) -> _native.Structure:
    """Models scatter by one index again and again, and comparing it costs less than sorting it.

    Only values can tell: a version counter misses writes through `.data` or another library.
    """
    entries = _STRUCTURE_CACHE.setdefault(ids if ids._base is None else ids._base, {})
    key = ids.storage_offset(), ids.dtype, groups.num_groups
    copy, structure = entries.get(key, (None, None))
    if structure is None or not torch.equal(copy, ids):
        copy = ids.clone()
        structure = build_structure(groups._replace(ids=copy))
        if len(entries) >= _MAX_VIEWS_PER_TENSOR and key not in entries:
            entries.clear()
        entries[key] = copy, structure
    return cast(_native.Structure, structure)


# The tracer fails on DGL's objects.
_from_dgl_untraced = torch._compile._disable_dynamo(Graph.from_dgl)


def from_dgl(g: AnyGraph) -> Graph:
    graph: Graph = _from_dgl_untraced(g) if is_compiling() else Graph.from_dgl(g)
    return graph


def _promote_tensors(inputs: list[AnyArray]) -> list[Tensor]:
    """Under autocast, floats are promoted to one dtype. Elsewhere the kernel refuses a mix."""
    tensors = [
        tensor if isinstance(tensor, Tensor) else torch.as_tensor(as_array("input", tensor).copy())
        for tensor in inputs
    ]
    dtypes = [tensor.dtype for tensor in tensors]
    if dtypes[1:] == dtypes[:-1] or not (
        is_autocast_enabled(tensors[0].is_cuda)
        and all([dtype.is_floating_point for dtype in dtypes])
    ):
        return tensors
    widest = torch.float64 if torch.float64 in dtypes else torch.float32
    return [tensor.to(widest) for tensor in tensors]


def is_autocast_enabled(is_cuda: bool) -> bool:
    if _AUTOCAST_TAKES_DEVICE:
        return torch.is_autocast_enabled("cuda" if is_cuda else "cpu")
    return torch.is_autocast_enabled() if is_cuda else torch.is_autocast_cpu_enabled()
