"""Expressions under PyTorch's tracers."""

from functools import partial
from typing import Any

import pytest
import torch
from expression_support import CALLS, LAYERS, run_step
from support import make_features, make_random_graph
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from kernels_rs import Graph, dst, edge, src


@pytest.fixture(autouse=True)
def reset_compiler() -> None:
    torch._dynamo.reset()


@pytest.mark.parametrize("name", CALLS)
def test_layer_traces_whole(graph: Graph, name: str) -> None:
    layer, reducer = CALLS[name]
    inputs = layer.make_inputs(graph)

    def run_layer(*tensors: Tensor) -> Tensor:
        out = layer.run(graph, reducer, *tensors)
        # The traced shape is a constant here, so a wrong one changes the result.
        return out + torch.arange(out.numel()).reshape(out.shape)

    compiled = torch.compile(run_layer, backend="aot_eager", fullgraph=True)
    assert_close(run_step(compiled, inputs), run_step(run_layer, inputs))


def run_model(g: Graph, x: Tensor, e: Tensor, temperature: Tensor, slope: float) -> Tensor:
    gap = src(x) - dst(x)
    score = temperature * (gap * gap).sum(-1) * x.shape[-1] ** -0.5
    out, weights = g.attention(score, (gap + edge(e)).leaky_relu(slope), return_weights=True)
    largest, argmax = g.max(
        src(out).clamp(-1, 1) * edge(weights.detach()).unsqueeze(-1), return_winners=True
    )
    return largest + argmax


def make_model_inputs(graph: Graph) -> list[Tensor]:
    temperature = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    return [make_features(graph, "u", 2, 3), make_features(graph, "e", 1, 3), temperature]


@pytest.mark.parametrize("dynamic", [None, True])
def test_new_graphs_do_not_recompile_and_new_constants_are_used(dynamic: bool | None) -> None:
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(run_model, backend=counter, fullgraph=True, dynamic=dynamic)

    def compare_with_eager(node_count: int, slope: float) -> int:
        graph = make_random_graph(node_count, 3 * node_count + 1)
        inputs = make_model_inputs(graph)
        expected = run_step(partial(run_model, graph, slope=slope), inputs)
        assert_close(run_step(partial(compiled, graph, slope=slope), inputs), expected)
        return counter.frame_count

    counts = [compare_with_eager(node_count, 0.2) for node_count in (10, 12, 17, 30)]
    assert counts[1] == counts[-1]
    for slope in (0.3, 0.4, 0.2):
        compare_with_eager(11, slope)


def test_aliased_arguments_do_not_reuse_the_wrong_trace() -> None:
    def run_layer(x: Tensor, y: Tensor) -> Any:
        return graph.sum(src(x).exp() * src(y))

    graph = make_random_graph(5, 9)
    compiled = torch.compile(run_layer, backend="aot_eager", fullgraph=True)
    x, y = torch.randn(2, 5, 3)
    for inputs in [(x, x), (x, y), (y, y)]:
        assert_close(compiled(*inputs), run_layer(*inputs))


def test_expression_crosses_a_graph_break(graph: Graph) -> None:
    def run_layer(x: Tensor) -> Any:
        message = src(x * 2).tanh()
        torch._dynamo.graph_break()
        return graph.mean(message * message)

    compiled = torch.compile(run_layer, backend="aot_eager")
    for _ in range(3):
        inputs = [make_features(graph, "u", 2)]
        assert_close(run_step(compiled, inputs), run_step(run_layer, inputs))


def test_make_fx_traces_a_second_derivative(graph: Graph) -> None:
    def differentiate_twice(*inputs: Tensor) -> tuple[Tensor, ...]:
        out = LAYERS["gated"].run(graph, "sum", *inputs)
        gradients = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), inputs)

    traced = make_fx(differentiate_twice)(*LAYERS["gated"].make_inputs(graph))
    inputs = LAYERS["gated"].make_inputs(graph)
    assert_close(traced(*inputs), differentiate_twice(*inputs))
