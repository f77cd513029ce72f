"""Forward with backward of one message-passing layer, against eager PyTorch and Inductor.

Every input gets a gradient. The edges are unsorted, and the `Graph` is built once.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kernels_rs

from ..case import Case, Selection
from ._edges import sample_edge_index, scatter

GRAPHS = {"2M edges": (170_000, 2_000_000), "20M edges": (1_000_000, 20_000_000)}
WIDTHS = [64, 16, 256]
MAX_MESSAGE_ELEMENTS = 1 << 31
"""Eager PyTorch keeps several arrays of this size, so larger cases are skipped."""

MODELS: dict[str, tuple[list[str], Callable[..., Any]]] = {
    "gine": (["src", "edge"], lambda x, e: (x + e).relu()),
    "gated": (["dst", "src", "src"], lambda q, k, v: (q + k).sigmoid() * v),
    "film": (["dst", "src", "dst"], lambda gamma, x, beta: (gamma * x + beta).relu()),
    "radial": (
        ["src", "dst", "src"],
        lambda p, q, x: ((p - q).square().sum(-1, keepdim=True) * -0.01).exp() * x,
    ),
}
"""The selector of each input, and the message of their rows as tensors or as expressions."""
TARGETS = dict.fromkeys(MODELS, 3.0)


def create_case(model: str, name: str, edge_index: Tensor, shape: tuple[int, int]) -> Case:
    (selectors, compute_message), (node_count, width) = MODELS[model], shape
    ids = dict(zip(["src", "dst"], edge_index, strict=True))
    graph = kernels_rs.Graph.from_edge_index(edge_index, node_count)

    def create_tensor(row_count: int) -> Tensor:
        # Products of multiples of 1/64 are exact, so rounding moves no input across a kink.
        return torch.randint(-64, 65, (row_count, width), device=edge_index.device) / 64

    row_counts = [graph.num_edges if selector == "edge" else node_count for selector in selectors]
    inputs = [create_tensor(row_count).requires_grad_() for row_count in row_counts]
    grad, operands = create_tensor(node_count), list(zip(selectors, inputs, strict=True))

    def run_ours() -> Any:
        rows = [getattr(kernels_rs, selector)(x) for selector, x in operands]
        return graph.sum(compute_message(*rows))

    def run_torch() -> Tensor:
        rows = [x if side == "edge" else x.index_select(0, ids[side]) for side, x in operands]
        return scatter(compute_message(*rows), ids["dst"], node_count, "sum")

    def run_step(forward: Callable[[], Tensor]) -> list[Tensor]:
        out = forward()
        return [out, *torch.autograd.grad(out, inputs, grad)]

    torch.compiler.reset()
    layers = {"eager": run_torch, "Inductor": torch.compile(run_torch, fullgraph=True)}
    peers: dict[str, Any] = {peer: partial(run_step, layer) for peer, layer in layers.items()}
    return Case(model, name, partial(run_step, run_ours), peers)


def generate_cases(selection: Selection) -> Iterator[Case]:
    for graph, (node_count, edge_count) in list(GRAPHS.items())[: 1 if selection.quick else None]:
        edge_index = sample_edge_index(node_count, edge_count, selection.device)
        for model in MODELS:
            for width in WIDTHS[: 1 if selection.quick else None]:
                name = f"{graph}, width {width}"
                if edge_count * width <= MAX_MESSAGE_ELEMENTS and selection.is_selected(
                    model, name
                ):
                    yield create_case(model, name, edge_index, (node_count, width))
