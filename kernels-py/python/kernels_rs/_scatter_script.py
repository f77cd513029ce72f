"""Lets TorchScript call the functions of `torch_scatter`, in the releases that have it.

PyG's layers can be scripted without `torch_scatter`, and must compile calls to it once it imports.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ._scatter_reduce import Reduce

_NAMESPACE = "kernels_rs_script"
_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    tuple[Tensor, Tensor]: "(Tensor, Tensor)",
    int: "int",
    int | None: "int?",
    float: "float",
    bool: "bool",
    Reduce: "str",
}


@functools.cache
def register_script_builtins(package: ModuleType) -> torch.library.Library | None:
    """Makes each function compile to an op that calls it. The cache keeps the ops registered."""
    if not hasattr(torch.jit, "script"):
        return None
    register_builtin = importlib.import_module("torch.jit._builtins")._register_builtin
    library = torch.library.Library(_NAMESPACE, "DEF")
    functions = [getattr(package, name) for name in package.__all__] + [package.utils.broadcast]
    for function in dict.fromkeys(functions):
        # A call may write to `out`, so it must be neither removed nor reordered.
        library.define(_format_schema(function), alias_analysis="CONSERVATIVE")
        library.impl(function.__name__, function, "CompositeImplicitAutograd")
        register_builtin(function, f"{_NAMESPACE}::{function.__name__}")
    return library


def _format_schema(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    parameters = ", ".join(
        f"{_SCHEMA_TYPES[parameter.annotation]} {name}"
        + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")
        for name, parameter in signature.parameters.items()
    )
    return f"{function.__name__}({parameters}) -> {_SCHEMA_TYPES[signature.return_annotation]}"
