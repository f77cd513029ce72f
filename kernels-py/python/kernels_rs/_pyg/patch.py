"""Installs the replacements in PyG, and removes them again."""

import functools
import importlib
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from types import FunctionType, ModuleType
from typing import Any

from .report import clear_logs

_LAYER = "nn.conv.message_passing:MessagePassing"
_HOOKS = [
    ("gathers.begin_propagation", _LAYER, "_check_input", "self edge_index size"),
    ("gathers.gather_rows", _LAYER, "_index_select_safe", "self src index"),
    ("gathers.gather_sparse_rows", _LAYER, "_lift", "self src edge_index dim"),
    ("aggregation.scatter_rows", "utils", "scatter", "src index dim dim_size reduce"),
    ("aggregation.compute_softmax", "utils", "softmax", "src index ptr num_nodes dim"),
    ("sparse_products.multiply_sparse", "utils", "spmm", "src other reduce"),
    (
        "sparse_products.multiply_edge_index",
        "edge_index",
        "_spmm",
        "input other value reduce transpose",
    ),
    ("memoization.call_cached", "utils", "remove_self_loops", "edge_index edge_attr"),
    (
        "memoization.call_cached",
        "nn.conv.gcn_conv",
        "gcn_norm",
        "edge_index edge_weight num_nodes improved add_self_loops flow dtype",
    ),
]
"""A function of this package, and the owner, name and parameters of the one that it replaces."""

_active_patches: list[ExitStack] = []
"""Holds the undo stack while the patch is installed."""


def patch_pyg(*, cuda: bool = False) -> AbstractContextManager[object]:
    """Runs PyG's message passing on these kernels, in its own layers and in yours.

    Results and gradients stay PyG's, up to float rounding. Whatever cannot be fused runs as before,
    and `report_pyg()` says why. CUDA tensors are left to PyG unless `cuda` is set: the patch has
    not been run on a GPU. If this version of PyG lacks a hook, it warns and patches nothing.

    It lasts until `unpatch_pyg()`, or as `with patch_pyg():` to the end of the block. While it
    lasts, patching again changes nothing.

    >>> from torch_geometric.nn import GCNConv
    >>> layer, x, edge_index = GCNConv(8, 64), torch.randn(500, 8), torch.randint(500, (2, 9000))
    >>> with patch_pyg():
    ...     y = layer(x, edge_index)
    >>> torch.allclose(y, layer(x, edge_index), atol=1e-5)
    True
    """
    undo = ExitStack()
    if _active_patches:
        return undo
    version = importlib.import_module("torch_geometric").__version__
    try:
        targets = [(hook, *_find_function(*target)) for hook, *target in _HOOKS]
    except LookupError as error:
        warnings.warn(f"PyG {version} is not patched: {error}", stacklevel=2)
        return undo
    from .. import _tracking
    from . import extremum, scope

    # The probe saves tensors, so it must not first run inside a checkpoint.
    extremum.counts_initial_zero()
    clear_logs()
    stack, wrappers = ExitStack(), {}
    scope.device_types.update(["cpu", "cuda"] if cuda else ["cpu"])
    stack.callback(scope.reset_state)
    for hook, owner, name, original in targets:
        replacement = pkgutil.resolve_name(f"{__package__}.{hook}")
        wrapper = _create_wrapper(original, replacement, _tracking.is_traced)
        if inspect.isclass(owner):
            setattr(owner, name, wrapper)
            stack.callback(setattr, owner, name, original)
        else:
            wrappers[original] = wrapper
    _rebind_functions(wrappers)
    stack.callback(_rebind_functions, {wrapper: original for original, wrapper in wrappers.items()})
    _active_patches.append(stack)
    undo.callback(unpatch_pyg)
    return undo


def unpatch_pyg() -> None:
    """Gives PyG its own functions back, and frees the cached graphs.

    >>> import torch_geometric
    >>> _ = patch_pyg()
    >>> unpatch_pyg()
    """
    while _active_patches:
        _active_patches.pop().close()


def _find_function(path: str, name: str, parameters: str) -> tuple[object, str, FunctionType]:
    module_name, _, class_name = path.partition(":")
    owner = sys.modules.get(f"torch_geometric.{module_name}")
    owner = getattr(owner, class_name, None) if class_name else owner
    function = getattr(owner, name, None)
    found = " ".join(inspect.signature(function).parameters) if inspect.isfunction(function) else ""
    if not isinstance(function, FunctionType) or found != parameters:
        raise LookupError(f"expected {name}({parameters.replace(' ', ', ')}) in {path}")
    return owner, name, function


def _create_wrapper(
    original: FunctionType, hook: Callable[..., Any], is_traced: Callable[[], bool]
) -> FunctionType:
    """A function that calls `hook(original, ...)`, and that compilers treat as `original`."""
    active_patches = _active_patches

    def call_hook(*arguments: Any, **keywords: Any) -> Any:
        if is_traced() or not active_patches:
            return original(*arguments, **keywords)
        return hook(original, *arguments, **keywords)

    # TorchScript compiles the source of `__wrapped__` with the wrapper's globals, and
    # `torch.compile` limits the compilations of each code object.
    code = call_hook.__code__.replace(co_name=original.__name__)
    wrapper = FunctionType(code, original.__globals__, closure=call_hook.__closure__)
    functools.update_wrapper(wrapper, original)
    return wrapper


def _rebind_functions(replacements: dict[FunctionType, FunctionType]) -> None:
    """Replaces functions in every module, since many import them by name."""
    for module in list(sys.modules.values()):
        # `vars` would execute a lazily loaded module.
        is_module = issubclass(type(module), ModuleType)
        namespace = object.__getattribute__(module, "__dict__") if is_module else {}
        for name, value in list(namespace.items()):
            if type(value) is FunctionType and value in replacements:
                namespace[name] = replacements[value]
