"""Graph calls on expressions, against the same code on gathered tensors."""

import math
import os
import pickle
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from expression_support import CALLS, FUNCTIONS, LAYERS, REDUCERS, Layer, run_step
from support import compute_reference_softmax, get_endpoints, make_features, make_random_graph
from torch.testing import assert_close

import kernels_rs
from kernels_rs import Graph, _native, dst, edge, ops, shared, src
from kernels_rs._expression import build_formula

SEED_COUNT = int(os.environ.get("KERNELS_SEEDS", "200"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_matches_pytorch_at_kinks_and_ties(name: str) -> None:
    values = torch.tensor([-2, -1, 0, 0.5, 1, 1.5], dtype=torch.float64)
    inputs = [column[:, None].requires_grad_() for column in torch.cartesian_prod(values, values).T]
    graph = make_random_graph(3, len(inputs[0]))
    actual = run_step(lambda a, b: graph.per_edge(FUNCTIONS[name](edge(a), edge(b))), inputs)
    assert_close(actual, run_step(FUNCTIONS[name], inputs))


def generate_layer(rng: random.Random, is_attention: bool) -> Layer:
    selectors, shapes = ["src", "dst", "edge", "shared"], [(2, 5), (2, 5), (2, 1), (1, 5), (1, 1)]
    operands = [(rng.choice(selectors), rng.choice(shapes)) for _ in range(rng.randint(1, 7))]
    steps = [
        (rng.choice(list(FUNCTIONS)), rng.randrange(len(operands) + index))
        for index in range(rng.randint(1, 6))
    ]

    def compute(*operand_values: Any) -> Any:
        values = list(operand_values)
        for name, index in steps:
            values.append(FUNCTIONS[name](values[-1], values[index]))
        return (values[-1].sum(-1).tanh(), values[-2]) if is_attention else values[-1]

    return Layer(operands, compute)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_expression_matches_pytorch(seed: int) -> None:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    reducer = rng.choice([*REDUCERS, "attention"])
    layer, graph = generate_layer(rng, reducer == "attention"), make_random_graph(9, 20)
    inputs = layer.make_inputs(graph)
    expected = run_step(partial(layer.run_reference, graph, reducer), inputs)
    assert_close(run_step(partial(layer.run, graph, reducer), inputs), expected)


@pytest.mark.parametrize("name", CALLS)
def test_layer_matches_pytorch(graph: Graph, name: str) -> None:
    layer, reducer = CALLS[name]
    inputs = layer.make_inputs(graph)
    expected = run_step(partial(layer.run_reference, graph, reducer), inputs)
    assert_close(run_step(partial(layer.run, graph, reducer), inputs), expected)
    out = layer.run(graph, reducer, *(x.detach().numpy() for x in inputs))
    assert isinstance(out, np.ndarray)
    assert_close(torch.from_numpy(out), expected[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_dtypes(graph: Graph, dtype: torch.dtype) -> None:
    layer = LAYERS["gated"]
    inputs = layer.make_inputs(graph, dtype)
    expected = run_step(
        lambda *xs: layer.run(graph, "sum", *(x.double() for x in xs)).to(dtype), inputs
    )
    assert_close(run_step(partial(layer.run, graph, "sum"), inputs), expected)


def test_autocast_promotes_mixed_dtypes(graph: Graph) -> None:
    x, e = torch.randn(graph.num_src, 2).bfloat16(), torch.randn(graph.num_edges, 2)
    with torch.autocast("cpu"):
        assert graph.sum(src(x).relu()).dtype == torch.bfloat16
        out = graph.sum((src(x) + edge(e)).relu())
    assert_close(out, graph.sum((src(x.float()) + edge(e)).relu()))
    with pytest.raises(TypeError, match="operand 1: expected dtype bfloat16, found float32"):
        graph.sum((src(x) + edge(e)).relu())


@pytest.mark.parametrize("reducer", ["max", "min"])
def test_return_winners(graph: Graph, reducer: str) -> None:
    e = make_features(graph, "e", 2)
    expected = kernels_rs.message_passing(
        graph, "copy_rhs", reducer, rhs=e.exp(), return_winners=True
    )
    assert_close(getattr(graph, reducer)(edge(e).exp(), return_winners=True), expected)


def test_return_weights(graph: Graph) -> None:
    e, x = make_features(graph, "e", 2), make_features(graph, "u", 2, 3)
    out, weights = graph.attention(edge(e) * 2, src(x), return_weights=True)
    assert_close(weights, compute_reference_softmax(graph, e * 2))
    assert_close(out, ops.u_mul_e_sum(graph, x, weights[..., None]))
    gradients = [
        torch.autograd.grad(y.square().sum(), e)
        for y in (weights, compute_reference_softmax(graph, e * 2))
    ]
    assert_close(*gradients)


def test_scalars_on_either_side(graph: Graph) -> None:
    x, scale = (
        make_features(graph, "u", 2),
        torch.tensor(0.5, dtype=torch.float64, requires_grad=True),
    )

    def compute(x: Any, scale: Any) -> Any:
        return (
            scale * x + scale / x - scale**x + (scale - x) * (scale < x) + np.float32(2) * x / scale
        )

    rows = get_endpoints(graph)[0]
    actual = run_step(lambda x, scale: graph.per_edge(compute(src(x), scale)), [x, scale])
    assert_close(actual, run_step(lambda x, scale: compute(x[rows], scale), [x, scale]))
    assert graph.sum(np.array(2.0) * edge(np.ones(7)) - np.int64(1)).tolist() == [3, 0, 3, 1]


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan, -0.0, 5e-324, 0.1, -1e300])
def test_constant_is_exact(graph: Graph, value: float) -> None:
    out = graph.per_edge(edge(np.ones(graph.num_edges)) * value)
    assert repr(float(out[0])) == repr(value)


def test_same_array_and_selector_is_one_operand() -> None:
    x, y = np.ones(3), np.ones(3)
    _, selectors, arrays = build_formula(src(x) * src(x) + dst(x) - src(y) * dst(x))
    assert selectors == ["src", "dst", "src"]
    assert list(map(id, arrays)) == [id(x), id(x), id(y)]


def test_repeated_subexpression_is_visited_once(graph: Graph) -> None:
    e = make_features(graph, "e", 2)
    value, expected = edge(e), e
    for _ in range(100):
        value, expected = (value * value + 1).sqrt(), (expected * expected + 1).sqrt()
    assert_close(graph.per_edge(value), expected)


def test_size_limits(graph: Graph) -> None:
    def build_chain(length: int) -> Any:
        value = edge(np.zeros(graph.num_edges))
        for _ in range(length):
            value = value + 1
        return value

    longest = _native.MAX_NODES - 2
    assert graph.per_edge(build_chain(longest))[0] == longest
    for length in (longest + 1, 100_000):
        with pytest.raises(ValueError, match="at most 1024 operations"):
            graph.per_edge(build_chain(length))
    operands = [edge(np.ones(graph.num_edges)) for _ in range(33)]
    assert graph.per_edge(sum(operands[:32]))[0] == 32
    with pytest.raises(ValueError, match="at most 32 operands"):
        graph.per_edge(sum(operands))


MISUSES: list[tuple[Callable[[Graph, Any], Any], type[Exception], str]] = [
    (lambda g, x: src(x) * x, TypeError, r"src\(\), dst\(\), edge\(\) or shared\(\)"),
    (lambda g, x: x * src(x), TypeError, "bare array"),
    (lambda g, x: x.numpy() + src(x), TypeError, "bare array"),
    (lambda g, x: g.sum(x), TypeError, "bare array"),
    (lambda g, x: src(x) + "1", TypeError, "found str"),
    (lambda g, x: src(src(x)), TypeError, "src: expected an array"),
    (lambda g, x: bool(src(x) > 0), TypeError, "no truth value"),
    (lambda g, x: np.asarray(src(x)), TypeError, "not an array"),
    (lambda g, x: torch.sin(src(x)), TypeError, "sin"),
    (lambda g, x: F.relu(src(x), inplace=True), ValueError, "inplace"),
    (lambda g, x: src(x).sum(0), ValueError, "sum: expected dim=-1"),
    (lambda g, x: src(x).unsqueeze(1), ValueError, "unsqueeze: expected dim=-1"),
    (lambda g, x: src(x).squeeze(-2), ValueError, "squeeze: expected dim=-1"),
    (lambda g, x: src(x).clamp(), ValueError, "`min` or `max`"),
    (lambda g, x: src(x).gelu("erf"), ValueError, "approximate"),
    (lambda g, x: g.sum(1.0), ValueError, "only constants"),
    (lambda g, x: g.attention(1.0, src(x)), ValueError, "must read an operand"),
    (lambda g, x: g.sum(src(x).squeeze(-1)), ValueError, "last axis of length 1"),
    (lambda g, x: g.sum(dst(x).exp()), ValueError, "operand 0"),
    (lambda g, x: g.sum(src(x) * shared(x[:, 0])), ValueError, "broadcast"),
    (lambda g, x: g.sum(src(x.long()).exp()), TypeError, "float32"),
    (lambda g, x: g.explain(src(x), "total"), ValueError, "total"),
]


@pytest.mark.parametrize("call, error, message", MISUSES, ids=[row[2] for row in MISUSES])
def test_misuse_raises(
    graph: Graph, call: Callable[[Graph, Any], Any], error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        call(graph, torch.ones(graph.num_src, 2))


def test_explain_reports_the_path(graph: Graph) -> None:
    x, w = torch.ones(graph.num_src, 2), torch.ones(graph.num_edges, 1)
    graph = Graph(*(ids.astype(np.int32) for ids in graph.edges()), graph.num_src, graph.num_dst)
    product = graph.explain(src(x) * edge(w))
    assert (product.fields["op"], product.path) == ("mul", "specialized")
    attention = graph.explain(src(x).erfc(), score=edge(w))
    assert (attention.fields["op"], attention.path) == ("expression", "generic")


def test_unpickled_graph_runs_expressions(graph: Graph) -> None:
    message = src(make_features(graph, "u", 2)).exp()
    assert_close(pickle.loads(pickle.dumps(graph)).sum(message), graph.sum(message))
