"""Forward with backward of two unmodified PyG layers under `patch_pyg`, against stock and compiled.

It has no cases unless PyG is installed. On a GPU the patch sorts the edges in each layer.
"""

import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kernels_rs

from ..case import Case, Selection
from ._edges import sample_edge_index

GRAPHS = {
    "250K edges": (100_000, 250_000),
    "7K edges": (3_200, 7_000),
    "2M edges": (170_000, 2_000_000),
}
WIDTH, HEAD_COUNT = 96, 4
MODELS = ["GCN", "SAGE", "GIN", "GAT", "GATv2", "Transformer"]
TARGETS = dict.fromkeys(MODELS, 2.0)


def create_layer(model: str) -> Any:
    from torch_geometric import nn

    if model == "GIN":
        return nn.GINConv(torch.nn.Linear(WIDTH, WIDTH))
    if model in ("GCN", "SAGE"):
        return getattr(nn, f"{model}Conv")(WIDTH, WIDTH)
    return getattr(nn, f"{model}Conv")(WIDTH, WIDTH // HEAD_COUNT, heads=HEAD_COUNT)


def create_case(model: str, name: str, edge_index: Tensor, node_count: int) -> Case:
    first, second = (create_layer(model).to(edge_index.device) for _ in range(2))
    x, grad = torch.randn(2, node_count, WIDTH, device=edge_index.device)

    def run_model() -> Any:
        return second(first(x, edge_index).tanh(), edge_index)

    def run_step(forward: Any) -> list[Tensor]:
        """The gradients are compared as one array, since some are only rounding errors."""
        out = forward()
        gradients = torch.autograd.grad(out, [*first.parameters(), *second.parameters()], grad)
        return [out, torch.cat([gradient.flatten() for gradient in gradients])]

    torch.compiler.reset()
    layers = {"stock": run_model, "compiled": torch.compile(run_model)}
    peers: dict[str, Any] = {peer: partial(run_step, forward) for peer, forward in layers.items()}
    ours = partial(run_step, run_model)
    return Case(model, name, ours, peers, 1e-2, enter_ours=partial(kernels_rs.patch_pyg, cuda=True))


def generate_cases(selection: Selection) -> Iterator[Case]:
    if not importlib.util.find_spec("torch_geometric"):
        return
    for name, (node_count, edge_count) in list(GRAPHS.items())[: 1 if selection.quick else None]:
        edge_index = sample_edge_index(node_count, edge_count, selection.device)
        for model in MODELS:
            if selection.is_selected(model, name):
                yield create_case(model, name, edge_index, node_count)
