"""Message passing against cuSPARSE, PyTorch and, if it is installed, PyG.

Every implementation gets the edges sorted by destination, and its set-up is not timed.
"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu

import kernels_rs
from kernels_rs import ops
from kernels_rs.typing import RowReducer

from ..case import Call, Case, Selection
from . import _cusparse, _edges

TARGETS = {
    "sum": 1.3,
    "weighted sum": 1.3,
    "dot": 2.0,
    "max": 3.0,
    "min": 3.0,
    "softmax": 3.0,
    "gat": 3.0,
    "gat step": 3.0,
    "dot attention": 3.0,
    "f16 over f32": 1.0,
}
GRAPHS = {
    "2M edges": (170_000, 2_000_000),
    "20M edges": (1_000_000, 20_000_000),
    "50M edges, dense": (200_000, 50_000_000),
    "100M edges": (2_500_000, 100_000_000),
}
WIDTHS = [16, 32, 64, 128, 256]


class BenchmarkGraph:
    """A graph with heavy-tailed degrees and no parallel edges, in COO, CSR and `Graph` form."""

    def __init__(self, node_count: int, edge_count: int, device: torch.device) -> None:
        src, dst = _edges.sample_edge_index(node_count, edge_count, device)
        pairs = (dst * node_count + src).unique()
        self.node_count, self.src, self.dst = node_count, pairs % node_count, pairs // node_count
        self.offsets = torch.searchsorted(self.dst, torch.arange(node_count + 1, device=device))
        self.csr = self.offsets.int(), self.src.int()
        self.ours = kernels_rs.Graph(self.csr[1], self.dst.int(), node_count, node_count)

    def make_node_features(self, *shape: int) -> Tensor:
        return torch.randn(self.node_count, *shape, device=self.src.device)

    def make_edge_features(self, *shape: int) -> Tensor:
        return torch.rand(len(self.src), *shape, device=self.src.device)

    def run_embedding_bag(self, x: Tensor, mode: str, weights: Tensor | None = None) -> Tensor:
        offsets, src = self.csr
        return embedding_bag(
            src, x, offsets, mode=mode, per_sample_weights=weights, include_last_offset=True
        )

    def scatter(self, messages: Tensor, reducer: str) -> Tensor:
        return _edges.scatter(messages, self.dst, self.node_count, reducer)

    def segment_reduce(self, messages: Tensor, reducer: str) -> Tensor:
        return torch.segment_reduce(messages, reducer, offsets=self.offsets, unsafe=True)

    def make_softmax_variants(self) -> dict[str, Callable[[Tensor], Tensor]]:
        def compute_softmax(reduce: Callable[[Tensor, str], Tensor], scores: Tensor) -> Tensor:
            exp = (scores - reduce(scores.detach(), "max").index_select(0, self.dst)).exp()
            return exp / reduce(exp, "sum").index_select(0, self.dst)

        variants: dict[str, Callable[[Tensor], Tensor]] = {
            "scatter": partial(compute_softmax, self.scatter),
            "segment_reduce": partial(compute_softmax, self.segment_reduce),
        }
        if importlib.util.find_spec("torch_geometric"):
            from torch_geometric.utils import softmax

            variants["PyG"] = partial(softmax, index=self.dst, num_nodes=self.node_count)
            variants["PyG, sorted"] = partial(softmax, ptr=self.offsets)
        return variants

    def make_attention_variants(
        self, scores: Callable[[], Tensor], values: Tensor
    ) -> dict[str, Call]:
        def attend(softmax: Callable[[Tensor], Tensor]) -> Tensor:
            weights = softmax(scores()).unsqueeze(-1)
            return self.scatter(values.index_select(0, self.src) * weights, "sum")

        return {
            name: partial(attend, softmax) for name, softmax in self.make_softmax_variants().items()
        }


Implementations = tuple[Call, dict[str, Call]]


def make_spmm_sum(edges: BenchmarkGraph, width: int, is_weighted: bool) -> Implementations:
    x, weights = (
        edges.make_node_features(width),
        edges.make_edge_features() if is_weighted else None,
    )
    values = edges.make_edge_features().fill_(1) if weights is None else weights
    peers: dict[str, Call] = {"embedding_bag": partial(edges.run_embedding_bag, x, "sum", weights)}
    for name, algorithm in _cusparse.SPMM_ALGORITHMS.items():
        peers[name] = _cusparse.spmm(*edges.csr, values, x, algorithm)
    return partial(
        ops.gspmm, edges.ours, "mul" if is_weighted else "copy_lhs", "sum", x, weights
    ), peers


def make_sddmm_dot(edges: BenchmarkGraph, width: int) -> Implementations:
    x, y = edges.make_node_features(width), edges.make_node_features(width)
    return partial(ops.u_dot_v, edges.ours, x, y), {"cuSPARSE": _cusparse.sddmm(*edges.csr, y, x)}


def make_spmm_extremum(edges: BenchmarkGraph, width: int, reducer: RowReducer) -> Implementations:
    x = edges.make_node_features(width)
    peers: dict[str, Call] = {
        "scatter": lambda: edges.scatter(x.index_select(0, edges.src), reducer),
        "embedding_bag": lambda: (
            edges.run_embedding_bag(x, "max")
            if reducer == "max"
            else -edges.run_embedding_bag(-x, "max")
        ),
    }
    return partial(ops.gspmm, edges.ours, "copy_lhs", reducer, x, None), peers


def make_softmax(edges: BenchmarkGraph, width: int) -> Implementations:
    """Edge softmax with one logit per head, for `width // 16` heads."""
    logits = edges.make_edge_features(width // 16)
    peers: dict[str, Call] = {
        name: partial(softmax, logits) for name, softmax in edges.make_softmax_variants().items()
    }
    return partial(ops.edge_softmax, edges.ours, logits), peers


def make_gat(edges: BenchmarkGraph, width: int, is_training: bool) -> Implementations:
    head_count = min(width // 8, 8)
    inputs = [
        edges.make_node_features(head_count),
        edges.make_node_features(head_count),
        edges.make_node_features(head_count, width // head_count),
    ]
    (src, dst, values), grad = inputs, edges.make_node_features(head_count, width // head_count)

    def scores() -> Tensor:
        return leaky_relu(src.index_select(0, edges.src) + dst.index_select(0, edges.dst), 0.2)

    def with_backward(forward: Call) -> Call:
        return (lambda: torch.autograd.grad(forward(), inputs, grad)) if is_training else forward

    for tensor in inputs:
        tensor.requires_grad_(is_training)
    peers = {
        name: with_backward(forward)
        for name, forward in edges.make_attention_variants(scores, values).items()
    }
    return with_backward(partial(kernels_rs.gat_attention, edges.ours, src, dst, values)), peers


def make_dot_attention(edges: BenchmarkGraph, width: int) -> Implementations:
    head_count = max(width // 32, 1)
    queries, keys, values = (
        edges.make_node_features(head_count, width // head_count) for _ in range(3)
    )

    def scores() -> Tensor:
        products = queries.index_select(0, edges.dst) * keys.index_select(0, edges.src)
        return products.sum(-1) * float((width // head_count) ** -0.5)

    ours = partial(kernels_rs.dot_attention, edges.ours, queries, keys, values)
    return ours, edges.make_attention_variants(scores, values)


def make_f16_spmm(edges: BenchmarkGraph, width: int) -> Implementations:
    x = edges.make_node_features(width).half()
    ours, f32_call = (partial(ops.copy_u_sum, edges.ours, features) for features in (x, x.float()))
    return ours, {"ours in f32": f32_call}


GROUPS: dict[str, Callable[[BenchmarkGraph, int], Implementations]] = {
    "sum": partial(make_spmm_sum, is_weighted=False),
    "weighted sum": partial(make_spmm_sum, is_weighted=True),
    "dot": make_sddmm_dot,
    "max": partial(make_spmm_extremum, reducer="max"),
    "min": partial(make_spmm_extremum, reducer="min"),
    "softmax": make_softmax,
    "gat": partial(make_gat, is_training=False),
    "gat step": partial(make_gat, is_training=True),
    "dot attention": make_dot_attention,
    "f16 over f32": make_f16_spmm,
}


def generate_cases(selection: Selection) -> Iterator[Case]:
    for graph, (node_count, edge_count) in list(GRAPHS.items())[: 2 if selection.quick else None]:
        widths = WIDTHS[::2] if selection.quick else WIDTHS
        candidates = [
            (group, f"{graph}, width {width}", width) for group in GROUPS for width in widths
        ]
        if selected := [
            candidate for candidate in candidates if selection.is_selected(*candidate[:2])
        ]:
            edges = BenchmarkGraph(node_count, edge_count, selection.device)
            for group, name, width in selected:
                yield Case(group, name, *GROUPS[group](edges, width))
