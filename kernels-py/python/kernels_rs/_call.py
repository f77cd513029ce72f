"""An operation on edges, and its kernel calls below autograd."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _native
from ._operation import Operation, encode_operation, get_native
from ._traced_edges import TracedEdges, convert_structure, get_named_ids, trace_mappings

_Call = TypeVar("_Call", bound="Call")


class Call(ABC):
    """With a `Structure` it calls the extension, and with `TracedEdges` the ops of `_library`."""

    __slots__ = ("edges", "native", "operation")

    def __init__(self, edges: _native.Structure | TracedEdges, operation: Operation) -> None:
        self.edges, self.operation, self.native = edges, operation, get_native(operation)

    @abstractmethod
    def run(self, *inputs: Tensor) -> list[Tensor]:
        """The operation's outputs, which are differentiable."""

    @abstractmethod
    def compute_gradients(
        self, state: Tensor | None, needs_grad: Sequence[bool], grad: Tensor, *inputs: Tensor
    ) -> Sequence[Any]:
        """The gradient of each input that `needs_grad` selects, differentiable in turn, and None
        for the others. The input of a softmax is its result here."""

    def run_forward_kernel(self, inputs: Sequence[Tensor], saves_state: bool) -> list[Tensor]:
        if isinstance(self.edges, TracedEdges):
            with torch._C._AutoDispatchBelowAutograd():
                return dispatch_forward(self.edges, self.operation, inputs, saves_state)
        return _native.forward(self.edges, self.native, inputs, saves_state)

    def run_backward_kernel(
        self, state: Tensor | None, needs_grad: Sequence[bool], grad: Tensor, *inputs: Tensor
    ) -> list[Tensor | None]:
        if isinstance(self.edges, TracedEdges):
            with torch._C._AutoDispatchBelowAutograd():
                return dispatch_backward(
                    self.edges, self.operation, inputs, state, grad, needs_grad
                )
        return _native.backward(self.edges, self.native, inputs, state, grad, needs_grad)

    def with_operation(self: _Call, operation: Operation) -> _Call:
        return type(self)(self.edges, operation)

    def without_out_mapping(self: _Call) -> _Call:
        if not isinstance(self.edges, TracedEdges):
            return type(self)(self.edges.without_out_mapping(), self.operation)
        ids = get_named_ids(self.edges)
        if "out_mapping" not in ids:
            return self
        mappings = [ids.get("lhs_mapping"), ids.get("rhs_mapping"), None]
        return type(self)(trace_mappings(self.edges, mappings, 0), self.operation)

    def has_mappings(self) -> bool:
        edges = self.edges
        return len(edges.tensors) > 4 if isinstance(edges, TracedEdges) else edges.has_mappings

    def get_traced_edges(self) -> TracedEdges:
        return self.edges if isinstance(self.edges, TracedEdges) else convert_structure(self.edges)


def dispatch_forward(
    edges: TracedEdges, operation: Operation, inputs: Sequence[Tensor], saves_state: bool = False
) -> list[Tensor]:
    outputs = torch.ops.kernels_rs.forward.default(
        edges.id_names, list(edges.tensors), list(inputs), saves_state, *encode_operation(operation)
    )
    return list(outputs)


def dispatch_backward(
    edges: TracedEdges,
    operation: Operation,
    inputs: Sequence[Tensor],
    state: Tensor | None,
    grad: Tensor,
    needs_grad: Sequence[bool],
) -> list[Tensor | None]:
    arguments = list(edges.tensors), list(inputs), state, grad, list(needs_grad)
    gradients = torch.ops.kernels_rs.backward.default(
        edges.id_names, *arguments, *encode_operation(operation)
    )
    return fill_unselected(gradients, needs_grad)


def fill_unselected(values: Iterable[Any], is_selected: Sequence[bool]) -> list[Any]:
    """The inverse of `itertools.compress`, with None for each value that it drops."""
    iterator = iter(values)
    return [next(iterator) if flag else None for flag in is_selected]
