"""Whole training steps of two unmodified PyG layers, against stock and compiled PyG.

The group of a case is its model and its kind of batch. Each sampled or molecule step changes an
edge, so that it finds no cached graph.
"""

import argparse
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import ArrayStore, Case, Peer, Variant

from ._graphs import CooGraph, generate_graphs
from .steps import SEED_COUNT, sample_neighbors

WIDTH, HEAD_COUNT, CLASS_COUNT = 96, 4, 16
MODELS = ["GCN", "SAGE", "SAGEmax", "GIN", "GAT", "GATv2", "Transformer", "custom"]
MOLECULE_COUNT, ATOM_COUNT = 128, 25
MAX_EDGE_COUNT = 1 << 22
"""Stock PyG keeps several arrays of edges × width, so larger graphs are skipped."""

TARGETS = {
    f"{model} {batch}": target
    for model in MODELS
    for batch, target in [("full", 5.0), ("sampled", 1.5), ("molecules", 1.5)]
}


def make_molecules(rng: np.random.Generator) -> CooGraph:
    """Trees with two more bonds each, and both directions of each bond."""
    children = np.r_[1:ATOM_COUNT, rng.integers(1, ATOM_COUNT, 2)]
    parents = np.maximum(children - rng.integers(1, 4, (MOLECULE_COUNT, len(children))), 0)
    first_atoms = np.arange(MOLECULE_COUNT)[:, None] * ATOM_COUNT
    ends = [np.hstack(pair) for pair in itertools.permutations([parents, children + 0 * parents])]
    src, dst = ((ids + first_atoms).ravel() for ids in ends)
    return CooGraph("molecules", src, dst, *[MOLECULE_COUNT * ATOM_COUNT] * 2)


def sample_subgraph(edges: CooGraph, rng: np.random.Generator) -> CooGraph:
    """Two hops from `SEED_COUNT` seeds, as one graph, as PyG's `NeighborLoader` gives."""
    _, nodes = sample_neighbors(edges, rng.permutation(edges.num_dst)[:SEED_COUNT], rng)
    block, _ = sample_neighbors(edges, nodes, rng)
    return CooGraph(edges.name, block.src, block.dst, block.num_src, block.num_src)


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    graphs = [
        edges for edges in generate_graphs(arguments, rng) if len(edges.src) <= MAX_EDGE_COUNT
    ]
    batches = [("molecules", make_molecules(rng))]
    batches += [("full", edges) for edges in graphs]
    batches += [("sampled", sample_subgraph(edges, rng)) for edges in graphs]
    for model, (batch, edges) in itertools.product(MODELS, batches):
        if store.is_selected(f"{model} {batch}", edges.name):
            path = store.save("edge_index", np.stack([edges.src, edges.dst]).astype(np.int64))
            details = {"node_count": edges.num_src}
            # Rounding can move an input across the kink of a ReLU or a max.
            options: dict[str, Any] = {"tolerance": 1e-2, "memory": True}
            yield Case(f"{model} {batch}", edges.name, [], {"graph": path}, details, **options)


@functools.cache
def get_custom_layer() -> Any:
    import torch
    from torch_geometric.nn import MessagePassing

    class WeightedMean(MessagePassing):  # type: ignore[misc]
        """A user's own layer."""

        def __init__(self, in_width: int, out_width: int) -> None:
            super().__init__("mean")
            self.linear = torch.nn.Linear(in_width, out_width)

        def forward(self, x: Any, edge_index: Any) -> Any:
            weight = (edge_index[0] + edge_index[1]).float().cos()
            return self.propagate(edge_index, x=self.linear(x), weight=weight)

        def message(self, x_j: Any, weight: Any) -> Any:
            return weight.view(-1, 1) * x_j

    return WeightedMean


def create_layer(model: str) -> Any:
    import torch
    from torch_geometric import nn

    if model in ("GAT", "GATv2", "Transformer"):
        return getattr(nn, f"{model}Conv")(WIDTH, WIDTH // HEAD_COUNT, heads=HEAD_COUNT)
    if model == "GIN":
        return nn.GINConv(torch.nn.Linear(WIDTH, WIDTH))
    if model == "SAGEmax":
        return nn.SAGEConv(WIDTH, WIDTH, "max")
    return {"GCN": nn.GCNConv, "SAGE": nn.SAGEConv, "custom": get_custom_layer()}[model](
        WIDTH, WIDTH
    )


def run_model(layers: Any, x: Any, edge_index: Any) -> Any:
    return layers[2](layers[1](layers[0](x, edge_index).relu(), edge_index).relu())


def make_step_variant(case: Case, name: str = "", is_compiled: bool = False) -> Variant:
    """A step of Adam, whose result is the gradient of the classifier's weight."""
    import torch

    (model, batch), node_count = case.group.split(), case.details["node_count"]
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(
        [create_layer(model), create_layer(model), torch.nn.Linear(WIDTH, CLASS_COUNT)]
    )
    x, labels = torch.randn(node_count, WIDTH), torch.randint(CLASS_COUNT, (node_count,))
    edge_index, optimizer = (
        torch.from_numpy(np.load(case.files["graph"])),
        torch.optim.Adam(layers.parameters()),
    )
    sources, step_numbers = edge_index[0].numpy(), itertools.count()
    # Dynamic sizes let Inductor's disk cache serve every graph.
    torch.compiler.reset()
    torch._dynamo.maybe_mark_dynamic(x, 0)
    torch._dynamo.maybe_mark_dynamic(edge_index, 1)
    forward = torch.compile(run_model) if is_compiled else run_model

    def step() -> Any:
        if batch != "full":
            edge = next(step_numbers) % len(sources)
            sources[edge] = (sources[edge] + 1) % node_count
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(layers, x, edge_index), labels).backward()
        optimizer.step()
        return layers[2].weight.grad

    return Variant(name, step)


def make_pyg_variants(case: Case) -> list[Variant]:
    return [make_step_variant(case, "stock"), make_step_variant(case, "compiled", is_compiled=True)]


PEERS = {"PyG": Peer("pyg", ["torch_geometric", "torch"], make_pyg_variants)}
