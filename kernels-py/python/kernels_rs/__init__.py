"""Graph, reduction and quantized kernels for NumPy and PyTorch.

NumPy arrays give NumPy arrays and tensors give tensors, without copies. `kernels_rs.ops` has the
names of `dgl.ops`, and `kernels_rs.torch_scatter` those of `torch_scatter`.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._expression import Expression, dst, edge, shared, src, where
from ._matrix import Matrix
from ._native import Explanation, __version__, explain, get_num_threads, registry, set_num_threads

# A build may leave out families.
if hasattr(_native, "Structure"):
    from . import _import_hooks, _registration, ops
    from ._dgl import patch_dgl, unpatch_dgl
    from ._fused import aggregate, dot_attention, gat_attention, gatv2_attention
    from ._graph import Graph
    from ._group_by import group_by
    from ._messages import message_passing
    from ._pyg import patch_pyg, report_pyg, unpatch_pyg
    from ._scatter_patch import patch_torch_scatter, unpatch_torch_scatter

    _import_hooks.call_after_import("torch", _registration.register_with_torch)
if hasattr(_native, "elementwise"):
    from ._modes import modes
    from ._native import QType, Quantized, elementwise
    from ._quantize import dequantize, quantize
if hasattr(_native, "reduce"):
    from ._native import reduce, scan

if TYPE_CHECKING:
    from . import _tensors as _tensors
    from . import _traced_edges as _traced_edges
    from . import _tracking as _tracking
    from . import torch_scatter as torch_scatter
else:

    def __getattr__(name: str) -> object:
        # These import PyTorch, so the modules that work without it reach them as attributes.
        if name in ("torch_scatter", "_tensors", "_traced_edges", "_tracking"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Explanation",
    "Expression",
    "Graph",
    "Matrix",
    "QType",
    "Quantized",
    "__version__",
    "aggregate",
    "dequantize",
    "dot_attention",
    "dst",
    "edge",
    "elementwise",
    "explain",
    "gat_attention",
    "gatv2_attention",
    "get_num_threads",
    "group_by",
    "message_passing",
    "modes",
    "ops",
    "patch_dgl",
    "patch_pyg",
    "patch_torch_scatter",
    "quantize",
    "reduce",
    "registry",
    "report_pyg",
    "scan",
    "set_num_threads",
    "shared",
    "src",
    "unpatch_dgl",
    "unpatch_pyg",
    "unpatch_torch_scatter",
    "where",
]
if not TYPE_CHECKING:
    __all__ = [name for name in __all__ if name in globals()]
