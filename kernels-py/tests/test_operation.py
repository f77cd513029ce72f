"""Operations: their native objects, and their fields as the arguments of PyTorch's ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from support import make_features
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import kernels_rs
from kernels_rs import Graph, _native, ops
from kernels_rs._operation import describe_attention, describe_message, get_native


def test_native_operation_is_cached_and_hashable() -> None:
    def describe(lhs_target: str) -> _native.Operation:
        return get_native(describe_message("mul", "sum", lhs_target, "e"))

    assert describe("u") is describe("u")
    assert len({describe("u"), describe("src"), describe("v")}) == 2


def test_attention_lists_its_inputs_in_call_order() -> None:
    operation = get_native(describe_attention("gatv2", 0.1, False, True, False))
    assert operation.input_names == ["src", "dst", "values", "weight", "multiplier"]


@pytest.mark.parametrize("op", ["gat", "scatter", "aggregate", "edge_softmax", "mul sum u e", None])
def test_message_passing_rejects_other_op_names(graph: Graph, op: Any) -> None:
    with pytest.raises(ValueError):
        ops.gspmm(graph, op, "sum", np.ones(graph.num_src), np.ones(graph.num_edges))


def test_tensor_parameter_is_read_on_each_call(graph: Graph) -> None:
    x, epsilon = torch.zeros(graph.num_src), torch.tensor(4.0)
    assert kernels_rs.aggregate(graph, x, ["std"], epsilon=epsilon)[0].item() == 2
    assert kernels_rs.aggregate(graph, x, ["std"], epsilon=epsilon.fill_(9))[0].item() == 3


class Layer(torch.nn.Module):
    """Sets every field of an operation in at least one call."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, keys: Tensor, queries: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        multiplier = torch.full_like(w, 2)
        attended, weights = kernels_rs.dot_attention(
            self.graph, queries, keys, x, 0.7, bias=w, multiplier=multiplier, return_weights=True
        )
        return (
            weights.detach(),
            attended,
            kernels_rs.aggregate(self.graph, queries, ["std", "sum"], "v", 0.5),
            *kernels_rs.message_passing(self.graph, "sub", "min", x, w, return_winners=True),
            ops.edge_softmax(self.graph, w, norm_by="src"),
        )


TRACERS: dict[str, Callable[[Layer, tuple[Tensor, ...]], Any]] = {
    "compile": lambda layer, _: torch.compile(layer, backend="aot_eager", fullgraph=True),
    "export": lambda layer, inputs: torch.export.export(layer, inputs).module(),
    "make_fx": lambda layer, inputs: make_fx(layer)(*inputs),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_preserve_every_field(graph: Graph, tracer: str) -> None:
    def compute_with_gradients(function: Callable[..., Any]) -> tuple[Any, ...]:
        outputs = function(*inputs)
        # `make_fx` drops `detach`, and the attention weights have no derivative.
        loss = sum(output.square().sum() for output in outputs[1:])
        return outputs, torch.autograd.grad(loss, inputs)

    layer, shapes = Layer(graph), [("u", 2, 3), ("v", 2, 3), ("u", 2, 5), ("e",)]
    inputs = tuple(make_features(graph, *shape) for shape in shapes)
    traced = TRACERS[tracer](layer, inputs)
    assert_close(compute_with_gradients(traced), compute_with_gradients(layer))


def test_unknown_name_raises_value_error_under_compile(graph: Graph) -> None:
    def call(x: Tensor, reducer: str) -> Any:
        return ops.gspmm(graph, "copy_lhs", reducer, x, None)

    compiled, x = torch.compile(call, backend="aot_eager"), make_features(graph, "u", 2)
    assert_close(compiled(x, "max"), call(x, "max"))
    with pytest.raises(ValueError, match="total"):
        compiled(x, "total")
    torch._dynamo.reset()
