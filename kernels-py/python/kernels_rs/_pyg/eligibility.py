"""Which calls the patch takes. The others run as stock PyG."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module

from .._tracking import is_forward_mode
from .scope import device_types

MIN_EDGE_COUNT = 1 << 10
"""A call on fewer edges is left to PyG before anything else is checked."""
MIN_WORK = 1_000_000
"""In edges times features. Below it, PyG's sum takes less time than the Python around ours."""
_ROW_WORK = 96
"""What PyG spends on each row whatever its width, in features."""
_COSTLY_WORK_FACTOR = 3
"""How much longer PyG takes for a max, a min or a softmax than for a sum."""
MIN_SCATTER_WIDTH = 4
"""PyTorch scatters narrower rows in less time than it takes to sort or hash their index."""
MIN_EDGES_TO_CACHE = 1 << 12

FLOAT_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
REDUCERS = {
    **{"sum": "sum", "add": "sum", "mean": "mean", "mul": "prod"},
    **{"max": "max", "amax": "max", "min": "min", "amin": "min"},
}
_LAYER_HOOKS = [
    f"_{step}_forward{time}_hooks"
    for step in ("message", "aggregate", "edge_update")
    for time in ("_pre", "")
]


def add_fallback(replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Calls the stock function if `replacement` returns None or rejects an argument, so that any
    error is PyG's."""

    @functools.wraps(replacement)
    def call_with_fallback(stock: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            result = None if is_forward_mode() else replacement(*arguments, **keywords)
        except (TypeError, ValueError):
            result = None
        return stock(*arguments, **keywords) if result is None else result

    return call_with_fallback


def find_feature_fallback(
    tensor: Any, dim: int, edge_count: int, is_costly: bool = False
) -> str | None:
    """Why rows of `tensor`, one for each edge, are left to PyG."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
        return f"the features are a {type(tensor).__name__} or sparse"
    if tensor.dtype not in FLOAT_DTYPES:
        return f"the features are {tensor.dtype}"
    if tensor.device.type not in device_types:
        return f"the features are on {tensor.device.type}"
    if not tensor.dim() or dim not in (0, -tensor.dim()):
        return "nodes are not the first axis"
    width = math.prod(tensor.shape[1:])
    work = edge_count * (width + _ROW_WORK) * (_COSTLY_WORK_FACTOR if is_costly else 1)
    if work < MIN_WORK or edge_count < 2 or not width:
        return f"too few edges for width {width}"
    return None


def find_layer_fallback(layer: Any, modules: list[Any]) -> str | None:
    """Why the messages of `layer`, which consists of `modules`, must be ordinary tensors."""
    if layer.explain:
        return "an explainer is active"
    if layer.decomposed_layers > 1:
        return "decomposed_layers is above 1"
    if any(map(vars(layer).get, _LAYER_HOOKS)):
        return "the layer has hooks"
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return "all modules have hooks"
    for module in modules[1:]:
        if module._forward_hooks or module._forward_pre_hooks:
            # A hook on a projection, as for weight normalization, sees no fused result.
            if not hasattr(module, "weight"):
                return f"its {type(module).__name__} has hooks"
        elif vars(module).get("_compiled_call_impl") or "_orig_mod" in module._modules:
            return "a submodule is compiled"
    return None
