"""A graph or segments as tensors, which is all that an op of PyTorch can take.

The index tensors define the edges. A cache finds their validated and sorted `Structure` by a hash
of their contents, and rebuilds it on a miss, as in a process that has loaded an exported program.
Hashing CUDA indices would wait for the GPU, so `prepare` gives them a random fingerprint.
"""

import secrets
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from . import _native
from ._arrays import AnyArray, as_ids
from ._groups import Groups, build_structure
from ._tracking import get_values, suspend_tracing

MAPPING_NAMES = ("lhs_mapping", "rhs_mapping", "out_mapping")

Count = int | None
"""None stands for the largest id plus one."""

_STRUCTURES: weakref.WeakValueDictionary[tuple[Any, ...], _native.Structure]
_STRUCTURES = weakref.WeakValueDictionary()
"""By id names, fingerprint and counts."""
_STRUCTURES_BY_STORAGE = WeakIdKeyDictionary()
"""The latest structures that were built from a storage live as long as it does."""
_MAX_STRUCTURES_PER_STORAGE = 4


class TracedEdges(NamedTuple):
    id_names: str
    """Those of the index tensors, separated by commas: src, dst and any of `MAPPING_NAMES`, or one
    kind of `Groups`."""
    tensors: Sequence[Tensor]
    """The fingerprint of the index tensors, an empty tensor of shape
    `[num_src, 0, num_dst, num_out]`, and then the index tensors. A shape can be symbolic."""


class _FingerprintMemory(np.ndarray[Any, Any]):
    """It keeps a structure cached while a trace or autograd holds its fingerprint."""

    structure: _native.Structure


def trace_edges(
    id_names: str, ids: list[Tensor], num_src: Count, num_dst: Count, num_out: Count = 0
) -> TracedEdges:
    fingerprint, sizes = torch.ops.kernels_rs.prepare(id_names, ids, num_src, num_dst, num_out)
    return TracedEdges(id_names, [fingerprint, sizes, *ids])


def trace_graph(src: AnyArray, dst: AnyArray, num_src: Count, num_dst: Count) -> TracedEdges:
    """Like any `Graph`, it has its own copy of the indices."""
    ids = [_as_tensor(src), _as_tensor(dst)]
    fingerprint, sizes = trace_edges("src,dst", ids, num_src, num_dst).tensors[:2]
    return TracedEdges("src,dst", [fingerprint, sizes, ids[0].clone(), ids[1].clone()])


def trace_subgraph(edges: TracedEdges, eids: AnyArray) -> TracedEdges:
    (_, sizes, src, dst), eids = edges.tensors, _as_tensor(eids)
    ids = [src.to(eids.device).index_select(0, eids), dst.to(eids.device).index_select(0, eids)]
    return trace_edges("src,dst", ids, sizes.shape[0], sizes.shape[2])


def trace_reverse(edges: TracedEdges) -> TracedEdges:
    _, sizes, src, dst = edges.tensors
    return trace_edges("src,dst", [dst, src], sizes.shape[2], sizes.shape[0])


def trace_mappings(edges: TracedEdges, mappings: Sequence[AnyArray], num_out: Count) -> TracedEdges:
    """The graph of `edges` with `mappings`, in the order of `MAPPING_NAMES`, replacing its own."""
    sizes, ids, id_names = edges.tensors[1], list(edges.tensors[2:4]), "src,dst"
    for index, mapping in enumerate(mappings):
        if mapping is not None:
            id_names += "," + MAPPING_NAMES[index]
            ids.append(_as_tensor(mapping))
    num_out = 0 if mappings[2] is None else num_out
    return trace_edges(id_names, ids, sizes.shape[0], sizes.shape[2], num_out)


def trace_groups(groups: Groups) -> TracedEdges:
    return trace_edges(groups.kind, [_as_tensor(groups.ids)], 0, groups.num_groups)


def _as_tensor(ids: AnyArray) -> Tensor:
    ids = as_ids(ids)
    return ids if isinstance(ids, Tensor) else torch.tensor(ids, device="cpu")


def get_named_ids(edges: TracedEdges) -> dict[str, Tensor]:
    return dict(zip(edges.id_names.split(","), edges.tensors[2:], strict=True))


def convert_structure(structure: _native.Structure) -> TracedEdges:
    """Real tensors with a copy of its indices, whichever modes and transforms are active."""
    names, arrays = zip(*structure.list_ids(), strict=True)
    id_names, fingerprint = ",".join(names), _native.compute_fingerprint(arrays)
    _STRUCTURES[(id_names, *fingerprint, *_get_counts(structure))] = structure
    with suspend_tracing(), torch.inference_mode(False):
        ids = map(torch.from_numpy, arrays)
        return TracedEdges(id_names, (*_create_header(structure, fingerprint), *ids))


def prepare(
    id_names: str, ids: Sequence[Tensor], num_src: Count, num_dst: Count, num_out: Count
) -> tuple[Tensor, Tensor]:
    """Validates `ids`, and returns the two tensors that precede them in `TracedEdges`."""
    if _stays_on_device(id_names, ids):
        fingerprint = secrets.randbits(63), secrets.randbits(63)
    else:
        fingerprint = _native.compute_fingerprint(ids)
    structure = _STRUCTURES.get((id_names, *fingerprint, num_src, num_dst, num_out))
    if structure is None:
        structure = _build_structure(id_names, ids, fingerprint, (num_src, num_dst, num_out))
    return _create_header(structure, fingerprint)


def get_structure(id_names: str, tensors: Sequence[Tensor]) -> _native.Structure:
    """The structure of the fields of a `TracedEdges` whose tensors are real."""
    fingerprint, (num_src, _, num_dst, num_out) = tuple(tensors[0].tolist()), tensors[1].shape
    structure = _STRUCTURES.get((id_names, *fingerprint, num_src, num_dst, num_out))
    if structure is not None:
        return structure
    is_hashed = not _stays_on_device(id_names, tensors[2:])
    if is_hashed and _native.compute_fingerprint(tensors[2:]) != fingerprint:
        raise RuntimeError(f"{id_names}: an index tensor was modified in place after its first use")
    return _build_structure(id_names, tensors[2:], fingerprint, (num_src, num_dst, num_out))


def resolve_structure(edges: TracedEdges) -> _native.Structure:
    """For a direct call on a graph that was built under a tracer or a transform."""
    tensors = [values for values in map(get_values, edges.tensors) if values is not None]
    if len(tensors) < len(edges.tensors):
        raise NotImplementedError(
            "the indices of a Graph that is traced, batched or fake are not available as arrays: "
            "use its calls, as in `g.sum(edge(ones))` for the in-degrees"
        )
    with torch._C._DisableFuncTorch():
        return get_structure(edges.id_names, tensors)


def _build_structure(
    id_names: str,
    ids: Sequence[Tensor],
    fingerprint: tuple[int, ...],
    counts: tuple[Count, Count, Count],
) -> _native.Structure:
    """Also adds it to the cache."""
    num_src, num_dst, num_out = counts
    if len(ids) == 1:
        structure = build_structure(Groups(id_names, ids[0], num_dst))
    else:
        structure = _native.Structure.from_edges(ids[0], ids[1], num_src, num_dst)
    if len(ids) > 2:
        named_ids = dict(zip(id_names.split(","), ids, strict=True))
        structure = structure.mapped(list(map(named_ids.get, MAPPING_NAMES)), num_out)
    for key_counts in (counts, _get_counts(structure)):
        _STRUCTURES[(id_names, *fingerprint, *key_counts)] = structure
    if not _stays_on_device(id_names, ids):
        recent = deque[_native.Structure](maxlen=_MAX_STRUCTURES_PER_STORAGE)
        _STRUCTURES_BY_STORAGE.setdefault(ids[-1].untyped_storage(), recent).append(structure)
    return structure


def _stays_on_device(id_names: str, ids: Sequence[Tensor]) -> bool:
    return id_names in ("src,dst", "index") and ids[0].is_cuda


def _get_counts(structure: _native.Structure) -> tuple[int, int, int]:
    return *structure.counts[:2], structure.num_out


def _create_header(
    structure: _native.Structure, fingerprint: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    memory = np.array(fingerprint, np.int64).view(_FingerprintMemory)
    memory.structure = structure
    num_src, num_dst, num_out = _get_counts(structure)
    sizes = torch.empty(num_src, 0, num_dst, num_out, dtype=torch.uint8, device="cpu")
    return torch.from_numpy(memory), sizes
