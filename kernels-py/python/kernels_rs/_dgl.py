"""Installs `_dgl_ops` in DGL, and removes it again."""

import functools
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ._dgl_formats import share_cache

_replaced: list[tuple[object, str, object]] = []


def patch_dgl(*, cuda: bool = False) -> AbstractContextManager[object]:
    """Sends DGL's message passing, edge softmax and readouts to these kernels.

    That covers `update_all`, `apply_edges`, `dgl.ops` and the layers built on them, whenever they
    were imported. Results, gradients and exceptions stay DGL's, up to float rounding: a call that
    these kernels would not reproduce goes to DGL. So do calls on CUDA tensors, unless `cuda` is
    set: the patch has not been run on a GPU.

    It lasts until `unpatch_dgl()`, or as `with patch_dgl():` to the end of the block. While it
    lasts, patching again changes nothing.

    >>> import dgl
    >>> with patch_dgl():
    ...     dgl.ops.copy_u_sum(dgl.graph(([0, 1], [1, 1])), torch.tensor([1.0, 2.0]))
    tensor([0., 3.])
    """
    undo = ExitStack()
    if _replaced:
        return undo
    package, spmm, sddmm, softmax, segment = (
        importlib.import_module(f"dgl.ops{name}")
        for name in ("", ".spmm", ".sddmm", ".edge_softmax", ".segment")
    )
    graph_class = importlib.import_module("dgl").DGLGraph
    index_class = importlib.import_module("dgl.heterograph_index").HeteroGraphIndex
    from ._dgl_ops import DglOps

    ops = DglOps(allows_cuda=cuda)
    # Each of DGL's other ops finds one of these by name in its own module, each time it is called.
    replacements: list[tuple[object, str, Callable[..., Any]]] = [
        (spmm, "gspmm", ops.gspmm),
        (sddmm, "gsddmm", ops.gsddmm),
        (softmax, "edge_softmax_internal", ops.edge_softmax),
        (segment, "segment_reduce", ops.segment_reduce),
        (segment, "segment_softmax", ops.segment_softmax),
        (graph_class, "in_degrees", ops.in_degrees),
        (graph_class, "out_degrees", ops.out_degrees),
    ]
    for module, name, replacement in replacements:
        original = getattr(module, name)
        wrapper = _add_fallback(replacement, original)
        for owner in (module, package):
            if getattr(owner, name, None) is original:
                _replace(owner, name, wrapper)
    _replace(index_class, "get_relation_graph", _add_cache_sharing(index_class.get_relation_graph))
    undo.callback(unpatch_dgl)
    return undo


def unpatch_dgl() -> None:
    """Gives DGL its own kernels back.

    >>> _ = patch_dgl()
    >>> unpatch_dgl()
    """
    while _replaced:
        setattr(*_replaced.pop())


def _replace(owner: object, name: str, replacement: object) -> None:
    _replaced.append((owner, name, getattr(owner, name)))
    setattr(owner, name, replacement)


def _add_fallback(
    replacement: Callable[..., Any], original: Callable[..., Any]
) -> Callable[..., Any]:
    """Calls `original` under a tracer, and if `replacement` returns None or rejects an argument."""
    from ._tracking import is_traced

    @functools.wraps(original)
    def call_with_fallback(*arguments: Any, **keywords: Any) -> Any:
        if is_traced():
            return original(*arguments, **keywords)
        try:
            result = replacement(*arguments, **keywords)
        except (TypeError, ValueError):
            result = None
        return original(*arguments, **keywords) if result is None else result

    return call_with_fallback


def _add_cache_sharing(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_relation_graph(self: Any, etype: int) -> Any:
        index = original(self, etype)
        share_cache(self, int(etype), index)
        return index

    return get_relation_graph
