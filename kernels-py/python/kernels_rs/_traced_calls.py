"""Graph calls as ops of PyTorch. `torch.compile` traces this code."""

from typing import Any

from torch import Tensor

from . import _library  # noqa: F401 (It registers the ops.)
from ._call import dispatch_forward
from ._graph import Graph
from ._groups import Groups
from ._operation import Operation, get_native
from ._traced_edges import trace_groups


def _find_name_error(*names: Any) -> str:
    """The error message for the fields of an `Operation` up to `aggregators`, or "" if valid."""
    try:
        get_native((*names, 0.0, False, False, False, False))
    except ValueError as error:
        return str(error)
    return ""


# `torch.compiler.assume_constant_result`, which would import the compiler. The tracer then calls it
# without tracing it. In a fake op, the error would lose its type.
_find_name_error._dynamo_marked_constant = True  # type: ignore[attr-defined]


def run_traced(edges: Graph | Groups, operation: Operation, inputs: list[Tensor]) -> list[Tensor]:
    if message := _find_name_error(*operation[:6]):
        raise ValueError(message)
    traced_edges = edges._get_traced_edges() if isinstance(edges, Graph) else trace_groups(edges)
    return dispatch_forward(traced_edges, operation, inputs)
