"""Layers that run on expressions and on gathered tensors alike, and their eager reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from support import compute_reference_softmax, compute_reference_sum, get_endpoints
from torch import Tensor

import kernels_rs
from kernels_rs import Graph

REDUCERS = ["sum", "mean", "max", "min", "prod", "per_edge"]


class Layer(NamedTuple):
    operands: list[tuple[str, tuple[int, ...]]]
    """The selector and the feature shape of each input."""
    compute: Callable[..., Any]
    """Returns the message, or the score and the value of attention."""

    def make_inputs(self, graph: Graph, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        rows = {"src": [graph.num_src], "dst": [graph.num_dst], "edge": [graph.num_edges]}
        return [
            torch.randn([*rows.get(selector, []), *shape], dtype=dtype, requires_grad=True)
            for selector, shape in self.operands
        ]

    def run(self, graph: Graph, reducer: str, *inputs: Any) -> Any:
        pairs = zip(self.operands, inputs, strict=True)
        result = self.compute(*(getattr(kernels_rs, selector)(x) for (selector, _), x in pairs))
        if reducer == "attention":
            return graph.attention(*result)
        return getattr(graph, reducer)(result)

    def run_reference(self, graph: Graph, reducer: str, *inputs: Tensor) -> Tensor:
        pairs = zip(self.operands, inputs, strict=True)
        result = self.compute(*(gather_rows(graph, selector, x) for (selector, _), x in pairs))
        if reducer != "attention":
            return reduce_reference(graph, reducer, result)
        weights, values = compute_reference_softmax(graph, result[0]), result[1]
        weights = weights.reshape(*weights.shape, *[1] * (values.dim() - weights.dim()))
        return compute_reference_sum(graph, weights * values)


def gather_rows(graph: Graph, selector: str, x: Tensor) -> Tensor:
    if selector == "shared":
        return x.expand(graph.num_edges, *x.shape) if x.dim() else x
    if selector == "edge":
        return x
    return x.index_select(0, get_endpoints(graph)[selector == "dst"])


def reduce_reference(graph: Graph, reducer: str, messages: Tensor) -> Tensor:
    if reducer == "per_edge":
        return messages
    if reducer == "sum":
        return compute_reference_sum(graph, messages)

    def reduce_row(rows: Tensor) -> Tensor:
        if reducer == "prod":
            return rows.prod(0)
        if not len(rows):
            return rows.sum(0)
        return rows.mean(0) if reducer == "mean" else getattr(rows, reducer)(0).values

    dst = get_endpoints(graph)[1]
    return torch.stack([reduce_row(messages[dst == node]) for node in range(graph.num_dst)])


def run_step(function: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """The result, and the gradient of each input for a fixed `grad_out`."""
    out = function(*inputs)
    if not out.requires_grad:
        return [out, *map(torch.zeros_like, inputs)]
    grad_out = torch.arange(out.numel()).cos().reshape(out.shape).to(out)
    return [out, *torch.autograd.grad(out, inputs, grad_out, materialize_grads=True)]


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b + 1,
    "sub": lambda a, b: 2 - a - b,
    "mul": lambda a, b: -0.5 * a * b,
    "div": lambda a, b: a / (b * b + 1) + 1 / (2 + a.abs()),
    "named": lambda a, b: torch.add(a, 2).mul(b).sub(a).div(3).neg(),
    "abs": lambda a, b: abs(a) - (+b).abs(),
    "sqrt": lambda a, b: (a.square() + 1).sqrt() + (b.square() + 1).rsqrt(),
    "reciprocal": lambda a, b: (a * a + 1).reciprocal() * b,
    "exp": lambda a, b: a.tanh().exp() + (b * b + 1).log(),
    "pow": lambda a, b: (a.abs() + 1).pow(b.tanh()) + 2 ** a.tanh() + b.tanh() ** 3,
    "relu": lambda a, b: F.relu(a) + F.leaky_relu(b) + F.leaky_relu(a, negative_slope=0.3),
    "sigmoid": lambda a, b: a.sigmoid() * torch.tanh(b),
    "gelu": lambda a, b: F.gelu(a) + F.gelu(b, approximate="tanh") + F.silu(a),
    "erfc": lambda a, b: a.erfc() * b,
    "minimum": lambda a, b: a.minimum(b) + 2 * torch.maximum(a, b),
    "clamp": lambda a, b: a.clamp(-1, 1) + torch.clamp(b, min=0) + a.clamp(max=0.5),
    "clamp by operand": lambda a, b: a.clamp(min=b) + 3 * b.clamp(max=a),
    "where": lambda a, b: torch.where(a > b, a, 0.5) + b.where(a.le(0), a),
    "compare": lambda a, b: a * (a < b) + b * (a >= 0) + a * (a == b) + b * (a != 1) * a.gt(b),
    "logical": lambda a, b: torch.where((a > 0) & ~(b > 0) | (a < -1), a, b),
    "sum": lambda a, b: a.sum(-1, keepdim=True) * b,
    "squeeze": lambda a, b: torch.sum(a, dim=-1).unsqueeze(-1).squeeze(-1).unsqueeze(-1) + b,
}
LAYERS = {
    "copy": Layer([("src", (3,))], lambda x: x),
    "product": Layer([("src", (3,)), ("edge", (1,))], lambda x, w: x * w),
    "gine": Layer([("src", (3,)), ("edge", (3,))], lambda x, e: (x + e).relu()),
    "gated": Layer(
        [("dst", (3,)), ("src", (3,)), ("src", (3,))], lambda q, k, v: torch.sigmoid(q + k) * v
    ),
    "radial": Layer(
        [("src", (2,)), ("dst", (2,)), ("shared", ()), ("src", (3,))],
        lambda a, b, scale, x: (-((a - b) ** 2).sum(-1, keepdim=True) * scale**2).exp() * x,
    ),
    "heads": Layer(
        [("src", (2, 3)), ("shared", (2, 3)), ("edge", (2,)), ("dst", (1, 3))],
        lambda x, weight, e, y: ((x * weight).sum(-1) + e).tanh().unsqueeze(-1) * F.gelu(y),
    ),
}
ATTENTION_LAYERS = {
    "transformer": Layer(
        [("dst", (2, 3)), ("src", (2, 3)), ("edge", (2, 3)), ("src", (2, 3)), ("shared", ())],
        lambda q, k, e, v, scale: ((q * (k + e)).sum(-1) * scale, v + e),
    ),
    "gatv2": Layer(
        [("src", (2, 3)), ("dst", (2, 3)), ("shared", (2, 3))],
        lambda x, y, weight: ((F.leaky_relu(x + y, 0.2) * weight).sum(-1, keepdim=True), x),
    ),
}
CALLS = {
    **{f"{name} sum": (layer, "sum") for name, layer in LAYERS.items()},
    **{f"heads {reducer}": (LAYERS["heads"], reducer) for reducer in REDUCERS},
    **{name: (layer, "attention") for name, layer in ATTENTION_LAYERS.items()},
}
