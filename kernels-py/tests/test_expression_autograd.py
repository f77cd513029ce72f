"""Derivatives of expressions, against finite differences."""

from functools import partial
from typing import Any

import pytest
import torch
from expression_support import CALLS, LAYERS
from support import make_features
from torch import Tensor
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from kernels_rs import Graph, edge, src


@pytest.mark.parametrize("name", CALLS)
def test_first_and_second_derivatives(graph: Graph, name: str) -> None:
    layer, reducer = CALLS[name]
    call, inputs = partial(layer.run, graph, reducer), layer.make_inputs(graph)
    assert gradcheck(call, inputs) and gradgradcheck(call, inputs)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "per_edge"])
@pytest.mark.parametrize("name", ["gated", "radial"])
def test_fourth_derivative_matches_pytorch(graph: Graph, name: str, reducer: str) -> None:
    def differentiate(run_layer: Any) -> list[tuple[Tensor, ...]]:
        derivatives = [(run_layer(graph, reducer, *inputs),)]
        for _ in range(4):
            loss = sum(tensor.sin().mean() for tensor in derivatives[-1])
            derivatives.append(torch.autograd.grad(loss, inputs, create_graph=True))
        return derivatives

    layer = LAYERS[name]
    inputs = layer.make_inputs(graph)
    assert_close(differentiate(layer.run), differentiate(layer.run_reference))


def test_second_derivative_with_a_constant_input(graph: Graph) -> None:
    layer = LAYERS["gated"]
    query, key, value = layer.make_inputs(graph)
    assert gradgradcheck(lambda q, v: layer.run(graph, "sum", q, key.detach(), v), [query, value])


def test_second_derivative_of_twenty_operands(graph: Graph) -> None:
    inputs = [make_features(graph, "e") for _ in range(20)]
    assert gradgradcheck(lambda *xs: graph.sum(sum(map(edge, xs)).log()), inputs, fast_mode=True)


def test_derivative_past_the_operand_limit_raises(graph: Graph) -> None:
    inputs = [make_features(graph, "e") for _ in range(32)]
    out = graph.sum(sum(map(edge, inputs)).log())
    (gradient,) = torch.autograd.grad(out.sum(), inputs[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="too large: expected 1 to 32 operands"):
        gradient.sum().backward()


def test_only_inputs_are_saved(graph: Graph) -> None:
    layer, saved = LAYERS["radial"], []
    inputs = layer.make_inputs(graph)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        layer.run(graph, "sum", *inputs)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in inputs]


def test_modified_input_raises_in_backward(graph: Graph) -> None:
    x = make_features(graph, "u", 2) * 1
    out = graph.sum(src(x).exp())
    x.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()
