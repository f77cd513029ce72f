"""The fastest calls found for each graph case. Each peer is imported only in its own process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from case import Array, Case, Variant, apply_layout

from . import _rust

NEGATIVE_SLOPE = 0.2
AGGREGATORS: list[Any] = ["sum", "mean", "min", "max", "var", "std"]
GRADIENTS = {"lhs": "grad_lhs", "rhs": "grad_rhs", "values": "grad_values"}


def load_graph(case: Case) -> tuple[Array, Array, int, int]:
    arrays = np.load(case.files["graph"])
    return arrays["src"], arrays["dst"], int(arrays["num_src"]), int(arrays["num_dst"])


def load_tensors(case: Case) -> dict[str, Any]:
    import torch

    def load_tensor(flag: str) -> Any:
        array, variation = np.load(case.files[flag]), case.details["twist"]
        if flag == "lhs" and variation in ("unaligned", "strided"):
            return torch.from_numpy(apply_layout(array, variation))
        # A clone is aligned by PyTorch's allocator.
        tensor = torch.from_numpy(array).clone()
        return tensor.bfloat16() if variation == "bf16" else tensor

    return {flag: load_tensor(flag) for flag in case.files if flag != "graph"}


def is_spmm(case: Case) -> bool:
    """Whether a case is a forward SpMM with contiguous f32 features."""
    op, reducer, variation = (case.details.get(key) for key in ("op", "reducer", "twist"))
    is_weighted = op == "mul" and case.details["is_sorted"]
    is_plain = case.figure == "specialized" and "mode" not in case.details and not variation
    return is_plain and reducer == "sum" and (op == "copy_lhs" or is_weighted)


def load_coo(case: Case) -> Any:
    from scipy import sparse

    src, dst, num_src, num_dst = load_graph(case)
    values = np.load(case.files["rhs"]).ravel() if "rhs" in case.files else np.ones(len(src), "f")
    coo = sparse.coo_array((values, (dst, src)), shape=(num_dst, num_src))
    # Merging duplicates is work that a graph does not need.
    coo.has_canonical_format = True
    return coo


def make_mode_variant(
    case: Case, name: str, forward: Callable[[], Any], tensors: dict[str, Any]
) -> Variant:
    """Returns a variant that times forward, backward or both, as `case` specifies."""
    import torch

    if "grad-out" not in tensors:
        return Variant(name, forward)
    inputs = {
        GRADIENTS[flag]: tensor.requires_grad_()
        for flag, tensor in tensors.items()
        if flag in GRADIENTS and case.details["mode"] in ("grad_both", GRADIENTS[flag])
    }
    is_backward_only = case.figure == "specialized"
    saved_output = forward() if is_backward_only else None

    def backward() -> Any:
        out = forward() if saved_output is None else saved_output
        return torch.autograd.grad(
            out, list(inputs.values()), tensors["grad-out"], retain_graph=is_backward_only
        )

    return Variant(
        name, backward, results=lambda gradients: dict(zip(inputs, gradients, strict=True))
    )


def make_scipy_variants(case: Case) -> list[Variant]:
    if case.group == "building":
        coo = load_coo(case)
        return [Variant("", lambda: (coo.tocsr(), coo.tocsc()), results=lambda _: {})]
    # On wider features SciPy is much slower than the other peers.
    if not is_spmm(case) or (x := np.load(case.files["lhs"])).shape[1] > 8:
        return []
    matrix = load_coo(case).tocsr()
    return [Variant("", lambda: matrix @ x)]


def make_rust_variants(case: Case) -> list[Variant]:
    # On wider features they are much slower, since they use one thread.
    if not is_spmm(case) or (x := np.load(case.files["lhs"])).shape[1] > 64:
        return []
    matrix = load_coo(case).tocsr()
    matrix.sort_indices()
    out = np.empty((matrix.shape[0], x.shape[1]), np.float32)
    arrays = matrix.indptr, matrix.indices, matrix.data, x, out
    arguments = *matrix.shape, x.shape[1], *(array.ctypes.data for array in arrays)
    multiply = _rust.load_library().multiply
    return [
        Variant(
            name,
            partial(multiply, name == "faer", *arguments),
            False,
            lambda _: {"out": arrays[-1]},
        )
        for name in ("sprs", "faer")
    ]


def make_torch_variants(case: Case) -> list[Variant]:
    import torch
    from torch.nn.functional import embedding_bag

    op, reducer = case.details["op"], case.details.get("reducer", "")
    is_sorted_message = op in ("mul", "dot") and case.details["is_sorted"]
    is_supported = op in ("copy_lhs", "segment_reduce", "scatter") or is_sorted_message
    if case.group == "building" or not (is_supported or reducer == "prod"):
        return []
    src, dst, num_src, num_dst = load_graph(case)
    tensors = load_tensors(case)
    x, rhs = tensors["lhs"], tensors.get("rhs")
    out = x.new_empty(num_dst, x.shape[1])
    degrees = torch.from_numpy(np.bincount(dst, minlength=num_dst))
    if reducer == "prod":
        u, v = torch.from_numpy(src), torch.from_numpy(dst)
        return [
            Variant(
                "index_reduce",
                lambda: torch.ones_like(out).index_reduce_(0, v, x[u] * tensors["rhs"][v], "prod"),
            )
        ]
    if case.group == "segments":
        return [
            Variant(
                "segment_reduce",
                lambda: torch.segment_reduce(x, reducer, lengths=degrees, unsafe=True),
            )
        ]
    if case.group == "scatter":
        index = torch.from_numpy(dst).long()[:, None].expand_as(x)
        if reducer == "max":
            return [
                Variant(
                    "scatter_reduce",
                    lambda: out.zero_().scatter_reduce_(0, index, x, "amax", include_self=False),
                    False,
                )
            ]
        return [Variant("scatter_add", lambda: out.zero_().scatter_add_(0, index, x), False)]

    order = np.argsort(dst, kind="stable")
    columns = torch.from_numpy(src[order])
    offsets = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)]).to(columns.dtype)
    weights = rhs.ravel() if rhs is not None and op == "mul" else None
    values = x.new_ones(len(src)) if weights is None else weights
    is_half = x.element_size() == 2
    matrix = torch.sparse_csr_tensor(
        offsets, columns, values, (num_dst, num_src), check_invariants=False
    )
    if op == "dot" and is_half:
        u, v = torch.from_numpy(src), torch.from_numpy(dst)
        return [Variant("indexing", lambda: torch.linalg.vecdot(x[u], tensors["rhs"][v]))]
    if op == "dot":
        return [
            Variant(
                "sampled_addmm",
                lambda: torch.sparse.sampled_addmm(matrix, rhs, x.T, beta=0).values(),
            )
        ]

    def run_embedding_bag() -> Any:
        return embedding_bag(
            columns, x, offsets, mode=reducer, per_sample_weights=weights, include_last_offset=True
        )

    variants = [make_mode_variant(case, "embedding_bag", run_embedding_bag, tensors)]
    if reducer == "mean" and "grad-out" in tensors:
        # On a directed graph this gradient of `sparse.mm` disagrees with DGL and `embedding_bag`.
        return variants
    if reducer != "sum":
        reduce = "amax" if reducer == "max" else reducer
        return [
            *variants,
            make_mode_variant(
                case, "sparse.mm", lambda: torch.sparse.mm(matrix, x, reduce), tensors
            ),
        ]
    if is_half:
        return variants
    variants.append(Variant("addmm", lambda: torch.addmm(out, matrix, x, beta=0, out=out), False))
    if x.shape[1] == 1:
        vector, column = x.ravel(), out.ravel()
        variants.append(
            Variant("addmv", lambda: torch.addmv(column, matrix, vector, beta=0, out=column), False)
        )
    return variants


def make_dgl_variants(case: Case) -> list[Variant]:
    import dgl
    import torch

    op, reducer = case.details["op"], case.details.get("reducer")
    if case.details["twist"] == "f16" or reducer == "prod":
        return []
    src, dst, num_src, num_dst = load_graph(case)
    tensors, targets = load_tensors(case), case.details.get("selectors", "src").split(",")
    x, rhs = tensors["rhs" if op == "copy_rhs" else "lhs"], tensors.get("rhs")
    endpoints = (torch.from_numpy(src), torch.from_numpy(dst))

    def build_graph() -> Any:
        return dgl.create_block(endpoints, num_src, num_dst)

    if case.group == "building":
        return [Variant("", lambda: build_graph().create_formats_(), results=lambda _: {})]
    cached_graph = build_graph()
    cached_graph.create_formats_()
    degrees = cached_graph.in_degrees()

    def aggregate(graph: Any) -> Any:
        total, low, high = (
            dgl.ops.gspmm(graph, "copy_lhs", name, x, None) for name in ("sum", "min", "max")
        )
        count = degrees.clamp(min=1)[:, None]
        mean = total / count
        var = (dgl.ops.copy_u_sum(graph, x * x) / count - mean * mean).relu()
        return torch.stack([total, mean, low, high, var, var.sqrt()], 1)

    def forward() -> Any:
        graph = build_graph() if case.group == "used once" else cached_graph
        if op == "edge_softmax":
            return dgl.ops.edge_softmax(graph, x)
        if op == "segment_reduce":
            return dgl.ops.segment_reduce(degrees, x, reducer)
        if op == "segment_softmax":
            return dgl.ops.segment_softmax(degrees, x)
        if op == "aggregate":
            return aggregate(graph)
        if op == "scatter":
            return dgl.backend.scatter_add(x, endpoints[1], num_dst)
        if op == "gat":
            scores = torch.nn.functional.leaky_relu(dgl.ops.u_add_v(graph, x, rhs), NEGATIVE_SLOPE)
        elif op == "dot_attention":
            scores = dgl.ops.u_dot_v(graph, x, rhs) * x.shape[-1] ** -0.5
        elif op == "gatv2":
            sums = torch.nn.functional.leaky_relu(dgl.ops.u_add_v(graph, x, rhs), NEGATIVE_SLOPE)
            scores = (sums * tensors["weight"]).sum(-1, keepdim=True)
        elif reducer == "none" or targets[-1] == "dst":
            messages = dgl.ops.gsddmm(graph, op, x, rhs, "u", {"dst": "v", "edge": "e"}[targets[1]])
            if reducer == "none":
                return messages
            return dgl.ops.gspmm(graph, "copy_rhs", reducer, None, messages)
        else:
            return dgl.ops.gspmm(graph, op, reducer, x, rhs)
        return dgl.ops.u_mul_e_sum(graph, tensors["values"], dgl.ops.edge_softmax(graph, scores))

    if op == "scatter" and reducer != "sum":
        return []
    if reducer == "max" and "grad-out" in tensors:
        # DGL leaks the gradient of an empty row into node 0.
        tensors["grad-out"][degrees == 0] = 0
    elif reducer in ("max", "min") or op == "aggregate":
        return [Variant("", forward, results=lambda out: {"out": out.nan_to_num(0, 0, 0)})]
    return [make_mode_variant(case, "", forward, tensors)]
