"""Whole training steps: forward, loss, backward and Adam, on two layers.

The dense half of each model is the same PyTorch code for every peer. A sampled step builds its two
blocks from edge lists that are already sampled, and uses them once.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from case import Array, ArrayStore, Case, Peer, Variant

from ._graph_peers import NEGATIVE_SLOPE
from ._graphs import CooGraph, generate_graphs

INPUT_WIDTH, HIDDEN_WIDTH, HEAD_COUNT, CLASS_COUNT = 64, 64, 8, 16
SEED_COUNT, FAN_OUT = 1024, 10

TARGETS = {
    f"{model} {batch}": target
    for model, target in [("GCN", 1), ("SAGE", 2), ("GAT", 2)]
    for batch in ("full", "sampled")
}


class Block(NamedTuple):
    """A bipartite graph whose destination nodes are a prefix of its source nodes."""

    src: Any
    dst: Any
    num_src: int
    num_dst: int


class Aggregations(NamedTuple):
    sum: Callable[[Any], Any]
    max: Callable[[Any], Any]
    attention: Callable[[Any, Any, Any], Any]


def sample_neighbors(
    edges: CooGraph, seeds: Array, rng: np.random.Generator
) -> tuple[Block, Array]:
    """Samples up to `FAN_OUT` in-edges per seed. Returns the block and its global node ids."""
    local_ids = np.full(edges.num_dst, -1)
    local_ids[seeds] = np.arange(len(seeds))
    edge_ids = rng.permutation(np.flatnonzero(local_ids[edges.dst] >= 0))
    edge_ids = edge_ids[np.argsort(local_ids[edges.dst[edge_ids]], kind="stable")]
    dst = local_ids[edges.dst[edge_ids]]
    is_sampled = np.arange(len(dst)) - np.searchsorted(dst, dst) < FAN_OUT
    src = edges.src[edge_ids[is_sampled]]
    nodes = np.concatenate([seeds, np.setdiff1d(src, seeds)])
    local_ids[nodes] = np.arange(len(nodes))
    return Block(local_ids[src], dst[is_sampled], len(nodes), len(seeds)), nodes


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    for edges in generate_graphs(arguments, np.random.default_rng(arguments.seed)):
        for group in TARGETS:
            if not store.is_selected(group, edges.name):
                continue
            model, batch = group.split()
            blocks = [Block(edges.src, edges.dst, edges.num_src, edges.num_dst)] * 2
            if batch == "sampled":
                rng = np.random.default_rng(arguments.seed)
                last_block, nodes = sample_neighbors(
                    edges, rng.permutation(edges.num_dst)[:SEED_COUNT], rng
                )
                blocks = [sample_neighbors(edges, nodes, rng)[0], last_block]
            files = {
                str(layer): store.save(f"block{layer}", np.stack(block[:2]).astype(np.int64))
                for layer, block in enumerate(blocks)
            }
            details = {"model": model, "batch": batch, "sizes": [block[2:] for block in blocks]}
            yield Case(group, edges.name, [], files, details)


def make_step_variant(
    case: Case,
    name: str,
    parameters: list[Any],
    build_graph: Callable[[Block], Any],
    model: Callable[[list[Any], Any], Any],
) -> Variant:
    """A step of `model(graphs, x)`, whose result is the gradient of its first parameter."""
    import torch

    blocks, rng = load_blocks(case), np.random.default_rng(0)
    x = torch.tensor(rng.standard_normal((blocks[0].num_src, INPUT_WIDTH), np.float32))
    labels = torch.tensor(rng.integers(0, CLASS_COUNT, blocks[1].num_dst))
    cached_graphs = [build_graph(blocks[0])] * 2 if case.details["batch"] == "full" else None
    optimizer = torch.optim.Adam(parameters)

    def step() -> Any:
        optimizer.zero_grad()
        out = model(cached_graphs or [build_graph(block) for block in blocks], x)
        torch.nn.functional.cross_entropy(out, labels).backward()
        optimizer.step()
        return parameters[0].grad

    return Variant(name, step)


def load_blocks(case: Case) -> list[Block]:
    import torch

    edge_indices = [torch.from_numpy(np.load(path)) for path in case.files.values()]
    return [
        Block(edge_index[0], edge_index[1], *sizes)
        for edge_index, sizes in zip(edge_indices, case.details["sizes"], strict=True)
    ]


def make_training_variant(
    case: Case, name: str, build_graph: Callable[[Block], Aggregations]
) -> Variant:
    import torch

    rng, parameters = np.random.default_rng(1), []

    def add_parameter(*shape: int) -> Any:
        values = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
        parameters.append(torch.tensor(values, requires_grad=True))
        return parameters[-1]

    def make_layer(
        block: Block, in_features: int, out_features: int, head_count: int
    ) -> Callable[[Any, Any], Any]:
        weight, bias = add_parameter(in_features, out_features), add_parameter(out_features)
        if case.details["model"] == "GCN":
            out_norm, in_norm = (
                torch.bincount(ids, minlength=count).clamp(min=1).pow(-0.5)[:, None]
                for ids, count in [(block.src, block.num_src), (block.dst, block.num_dst)]
            )
            return lambda g, x: torch.addcmul(bias, g.sum(x @ weight * out_norm), in_norm)
        if case.details["model"] == "SAGE":
            self_weight = add_parameter(in_features, out_features)
            return lambda g, x: torch.addmm(bias, x[: block.num_dst], self_weight).addmm(
                g.max(x), weight
            )
        src_weight, dst_weight = (
            add_parameter(head_count, out_features // head_count) for _ in range(2)
        )

        def attend(g: Aggregations, x: Any) -> Any:
            h = (x @ weight).unflatten(1, (head_count, -1))
            scores = (h * src_weight).sum(-1), (h[: block.num_dst] * dst_weight).sum(-1)
            return g.attention(*scores, h).flatten(1) + bias

        return attend

    blocks = load_blocks(case)
    first_layer, second_layer = (
        make_layer(blocks[0], INPUT_WIDTH, HIDDEN_WIDTH, HEAD_COUNT),
        make_layer(blocks[1], HIDDEN_WIDTH, CLASS_COUNT, 1),
    )
    return make_step_variant(
        case,
        name,
        parameters,
        build_graph,
        lambda g, x: second_layer(g[1], first_layer(g[0], x).relu()),
    )


def make_dgl_variants(case: Case) -> list[Variant]:
    import dgl
    import torch

    def build_graph(block: Block) -> Aggregations:
        g = dgl.create_block(block[:2], *block[2:])

        def maximum(x: Any) -> Any:
            # As `update_all` does, for nodes with no in-edges.
            out = dgl.ops.copy_u_max(g, x)
            return out.masked_fill(out.isinf(), 0)

        def attention(src: Any, dst: Any, h: Any) -> Any:
            scores = torch.nn.functional.leaky_relu(dgl.ops.u_add_v(g, src, dst), NEGATIVE_SLOPE)
            return dgl.ops.u_mul_e_sum(g, h, dgl.ops.edge_softmax(g, scores[..., None]))

        return Aggregations(lambda x: dgl.ops.copy_u_sum(g, x), maximum, attention)

    return [make_training_variant(case, "", build_graph)]


def make_torch_variants(case: Case) -> list[Variant]:
    import torch
    from torch.nn.functional import embedding_bag, leaky_relu

    is_full = case.details["batch"] == "full"

    def to_csr(columns: Any, rows: Any, row_count: int) -> tuple[Any, Any]:
        offsets = torch.nn.functional.pad(
            torch.bincount(rows, minlength=row_count).cumsum(0), (1, 0)
        )
        return columns[rows.argsort(stable=True)] if is_full else columns, offsets

    def run_embedding_bag(csr: tuple[Any, Any], x: Any, mode: str) -> Any:
        return embedding_bag(csr[0], x, csr[1], mode=mode, include_last_offset=True)

    class Sum(torch.autograd.Function):
        """With both CSR and CSC cached, backward is an SpMM as fast as forward."""

        @staticmethod
        def forward(ctx: Any, x: Any, by_dst: Any, by_src: Any) -> Any:
            ctx.by_src = by_src
            return run_embedding_bag(by_dst, x.detach(), "sum")

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            return run_embedding_bag(ctx.by_src, grad.contiguous(), "sum"), None, None

    def build_with_embedding_bag(block: Block) -> Aggregations:
        csr = to_csr(block.src, block.dst, block.num_dst)
        by_src = to_csr(block.dst, block.src, block.num_src) if is_full else None
        return build_with_scatter(block)._replace(
            sum=lambda x: (
                Sum.apply(x, csr, by_src) if is_full else run_embedding_bag(csr, x, "sum")
            ),
            max=lambda x: run_embedding_bag(csr, x, "max"),
        )

    def build_with_sparse_mm(block: Block) -> Aggregations:
        columns, offsets = to_csr(block.src, block.dst, block.num_dst)
        shape = block.num_dst, block.num_src
        matrix = torch.sparse_csr_tensor(offsets, columns, torch.ones(len(columns)), shape)
        return build_with_scatter(block)._replace(
            sum=lambda x: torch.sparse.mm(matrix, x, "sum"),
            max=lambda x: torch.sparse.mm(matrix, x, "amax"),
        )

    def build_with_scatter(block: Block) -> Aggregations:
        """What PyG does with an `edge_index`."""

        def scatter(messages: Any, reduce: str) -> Any:
            out = messages.new_zeros(block.num_dst, *messages.shape[1:])
            index = block.dst.view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
            if reduce == "sum":
                return out.scatter_add_(0, index, messages)
            return out.scatter_reduce_(0, index, messages, reduce, include_self=False)

        def attention(src: Any, dst: Any, h: Any) -> Any:
            scores = src.index_select(0, block.src) + dst.index_select(0, block.dst)
            scores = leaky_relu(scores, NEGATIVE_SLOPE)
            exp = (scores - scatter(scores.detach(), "amax").index_select(0, block.dst)).exp()
            weights = exp / scatter(exp, "sum").index_select(0, block.dst)
            return scatter(h.index_select(0, block.src) * weights[..., None], "sum")

        return Aggregations(
            lambda x: scatter(x.index_select(0, block.src), "sum"),
            lambda x: scatter(x.index_select(0, block.src), "amax"),
            attention,
        )

    if case.details["model"] == "GAT":
        return [make_training_variant(case, "scatter", build_with_scatter)]
    variants = [
        make_training_variant(case, "embedding_bag", build_with_embedding_bag),
        make_training_variant(case, "sparse.mm", build_with_sparse_mm),
    ]
    return (
        variants
        if is_full
        else [*variants, make_training_variant(case, "scatter", build_with_scatter)]
    )


PEERS = {
    "torch": Peer("current", ["torch"], make_torch_variants),
    "dgl": Peer("legacy", ["dgl", "torch"], make_dgl_variants),
}
