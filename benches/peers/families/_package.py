"""Each suite's cases through the Python package. It is timed as a peer is, in its own process."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from case import Case, Peer, Variant, as_float64

import kernels_rs
from kernels_rs import _native, ops

from . import (
    calls,
    dtypes,
    expressions,
    group_by,
    matrices,
    patched,
    pyg,
    reduce_arguments,
    scatter,
    steps,
)
from ._elementwise_peers import STORAGE_DTYPES, load_inputs
from ._graph_peers import AGGREGATORS, NEGATIVE_SLOPE, load_graph, load_tensors, make_mode_variant
from ._onnx_peers import pack_nibbles, unpack_nibbles
from ._reduce_peers import load_input, load_sparse


def make_graph_variant(case: Case) -> Variant:
    import torch

    from kernels_rs import torch_scatter

    src, dst, num_src, num_dst = load_graph(case)
    tensors, op, reducer = load_tensors(case), case.details["op"], case.details.get("reducer", "")
    x: Any = tensors.get("lhs")
    rhs, values = tensors.get("rhs"), tensors.get("values")
    build_graph = partial(
        kernels_rs.Graph, torch.from_numpy(src), torch.from_numpy(dst), num_src, num_dst
    )
    if case.group == "building":
        return Variant("", lambda: build_graph().presort(), results=lambda _: {})
    if case.group == "used once":
        return make_mode_variant(
            case, "", lambda: ops.gspmm(build_graph(), op, reducer, x, rhs), tensors
        )
    graph, index = build_graph().presort(), torch.from_numpy(dst).long()
    weight, lengths = tensors.get("weight"), graph.in_degrees()
    calls_by_op: dict[str, Callable[[], Any]] = {
        "edge_softmax": partial(ops.edge_softmax, graph, x),
        "segment_reduce": partial(ops.segment_reduce, lengths, x, reducer),
        "segment_softmax": partial(ops.segment_softmax, lengths, x),
        "aggregate": partial(kernels_rs.aggregate, graph, x, AGGREGATORS),
        "gatv2": partial(kernels_rs.gatv2_attention, graph, x, rhs, weight, values, NEGATIVE_SLOPE),
        "scatter": partial(torch_scatter.scatter, x, index, 0, None, num_dst, reducer),
        "gat": partial(kernels_rs.gat_attention, graph, x, rhs, values, NEGATIVE_SLOPE),
        "dot_attention": partial(kernels_rs.dot_attention, graph, rhs, x, values),
    }
    targets = case.details.get("selectors", "src").split(",")
    message = partial(kernels_rs.message_passing, graph, op, reducer, x, rhs, *targets)
    return make_mode_variant(case, "", calls_by_op.get(op, message), tensors)


def make_reduce_variant(case: Case) -> Variant | None:
    call, axis, x = case.details["call"], case.details["axis"], load_sparse(case)
    if call == "transpose":
        return None
    if x is None:
        x = load_input(case)
    if "bitmap" in case.files:
        x = kernels_rs.Matrix(x.shape, x.ravel(), bitmap=np.load(case.files["bitmap"]).ravel())
    if call == "cumsum":
        return Variant("", partial(kernels_rs.scan, x, "sum", axis))
    absent: Any = "skip" if case.details["skips"] else None
    return Variant("", partial(kernels_rs.reduce, x, call, axis, False, absent))


def make_reduce_argument_variant(case: Case) -> Variant:
    x, call, axis = reduce_arguments.load_input(case), case.details["call"], case.details["axis"]
    if call == "cumsum":
        return reduce_arguments.create_variant(case, partial(kernels_rs.scan, x, "sum", axis))
    return reduce_arguments.create_variant(case, partial(kernels_rs.reduce, x, call, axis))


def make_elementwise_variant(case: Case) -> Variant:
    details = case.details
    inputs: list[Any] = load_inputs(case)
    if details["dtype"].startswith("q"):
        inputs = [
            kernels_rs.Quantized(
                codes, kernels_rs.QType(details["dtype"], scale, details["zero_point"])
            )
            for codes, scale in zip(inputs, details["scales"], strict=True)
        ]
    dtype: Any = STORAGE_DTYPES[details["out"]]
    if details["out"].startswith("q"):
        dtype = kernels_rs.QType(details["out"], details["out_scale"], details["out_zero_point"])
    call = partial(kernels_rs.elementwise, details["mode"], *inputs, dtype=dtype)
    return Variant("", call, results=lambda out: {"out": getattr(out, "codes", out)})


def make_dtypes_variant(case: Case) -> Variant:
    def make_dtype(array: dict[str, Any]) -> Any:
        if array["scale"] is None:
            return array["dtype"]
        parameters = np.load(array["scale"]), 0, array["axis"], array["block_size"]
        return kernels_rs.QType(array["dtype"], *parameters, packing="flat")

    def make_operand(array: Any, values: Any) -> Any:
        if not isinstance(array, dict) or array["scale"] is None:
            return values
        if array["dtype"] == "qint4":
            return kernels_rs.Quantized(pack_nibbles(values), make_dtype(array), shape=values.shape)
        return kernels_rs.Quantized(values, make_dtype(array))

    def get_results(result: Any) -> dict[str, Any]:
        if not isinstance(result, kernels_rs.Quantized):
            return {"out": result}
        count = math.prod(result.shape or ())
        return {"out": unpack_nibbles(result.codes, count) if result.shape else result.codes}

    operands = map(make_operand, case.details["operands"], dtypes.load_operands(case))
    mode, out, inputs = case.details["mode"], case.details["out"], tuple(operands)
    dtype = make_dtype(out) if out else None
    if case.details["is_quantized"]:
        # ONNX Runtime writes into a given buffer too.
        call = partial(kernels_rs.elementwise, mode, *inputs, dtype=dtype, rounding="half_even")
        return Variant("", partial(call, out=call()), results=get_results)
    call = partial(kernels_rs.elementwise, mode, *inputs)
    if case.group.startswith("out="):
        return Variant("", partial(call, out=call()))
    if dtype:
        # A `partial` with keywords would take as long as the call.
        return Variant("", lambda: kernels_rs.elementwise(mode, inputs[0], dtype=dtype))
    return Variant("", call)


def make_call_variant(case: Case) -> Variant:
    x, name = calls.load_input(case), case.details["call"]
    if name == "add":
        return Variant("", partial(kernels_rs.elementwise, "QADD", x, x))
    if name == "cumsum":
        return Variant("", partial(kernels_rs.scan, x, "sum", case.details["axis"]))
    return Variant("", partial(kernels_rs.reduce, x, name, case.details["axis"]))


def make_scatter_variant(case: Case) -> Variant:
    function = getattr(kernels_rs.torch_scatter, case.group)
    if case.group.startswith("gather"):
        return scatter.make_function_variant(case, lambda src, ids, _: function(src, ids))
    return scatter.make_function_variant(
        case, lambda src, index, group_count: function(src, index, 0, dim_size=group_count)
    )


def make_group_by_variant(case: Case) -> Variant:
    arguments: Any = group_by.load_arguments(case)
    return group_by.make_variant("", partial(kernels_rs.group_by, *arguments))


def make_matrix_variant(case: Case) -> Variant:
    (source, x), call = matrices.load_arrays(case), case.details["call"]
    matrix, graph = kernels_rs.Matrix.from_sparse(source), kernels_rs.Graph.from_sparse(source)
    node, weight = kernels_rs.src(x), kernels_rs.edge(source.data)
    accumulate = partial(graph.accumulate_into, x.copy())
    calls_by_name: dict[str, Callable[[], Any]] = {
        "product": lambda: matrix @ x,
        "scaled": partial(accumulate, node * weight, alpha=matrices.ALPHA, beta=matrices.BETA),
        "transposed": lambda: ops.u_mul_e_sum(graph.reversed(), x, source.data),
        "shortest paths": partial(accumulate, node + weight, "min"),
        "components": partial(accumulate, node, "min"),
    }
    return group_by.make_variant(
        "", calls_by_name.get(call, lambda: kernels_rs.Matrix.from_sparse(source) @ x)
    )


def make_step_variant(case: Case) -> Variant:
    def build_graph(block: steps.Block) -> steps.Aggregations:
        graph = kernels_rs.Graph(*block)
        return steps.Aggregations(
            partial(ops.copy_u_sum, graph),
            partial(ops.copy_u_max, graph),
            partial(kernels_rs.gat_attention, graph),
        )

    return steps.make_training_variant(case, "", build_graph)


def make_patched_variant(case: Case) -> Variant:
    kernels_rs.patch_dgl()
    return patched.make_dgl_variants(case)[0]


def make_pyg_variant(case: Case) -> Variant:
    kernels_rs.patch_pyg()
    return pyg.make_step_variant(case)


def make_expression_variants(case: Case) -> list[Variant]:
    """The generic path, and the specialized one if the package was built with `specs/`."""
    graph, model = kernels_rs.Graph(*load_graph(case)).presort(), expressions.MODELS[case.group]
    inputs, grad_out = expressions.create_inputs(case)

    def build_expressions(*tensors: Any) -> tuple[Any, Any]:
        operands = expressions.select_operands(
            model, tensors, lambda selector, x: getattr(kernels_rs, selector)(x)
        )
        score = model.compute_score(*operands) if model.compute_score else None
        return score, model.compute_message(*operands)

    def run_layer(path: str, *tensors: Any) -> Any:
        # It stays set for the backward call.
        _native.force_generic_graph_path(path == "generic")
        score, message = build_expressions(*tensors)
        return graph.sum(message) if score is None else graph.attention(score, message)

    _native.force_generic_graph_path(False)
    score, message = build_expressions(*inputs)
    return [
        expressions.make_layer_variant(case, path, partial(run_layer, path), inputs, grad_out)
        for path in sorted({"generic", graph.explain(message, score=score).path})
    ]


def with_saved_results(
    make_variants: Callable[[Case], Variant | list[Variant] | None],
) -> Callable[[Case], list[Variant]]:
    """Wraps `make_variants` to save the results of the first, for checking all others."""

    def list_variants(case: Case) -> list[Variant]:
        variants = make_variants(case)
        return [variants] if isinstance(variants, Variant) else variants or []

    def save_results(case: Case) -> None:
        for first in list_variants(case)[:1]:
            for name, result in first.results(first.call()).items():
                path = Path(case.details["results"]).with_suffix(f".{name}.npy")
                np.save(path, as_float64(result))

    def make_checked_variants(case: Case) -> list[Variant]:
        save_results(case)
        # A training step mutates its model, so new variants are built for checking and timing.
        return list_variants(case)

    return make_checked_variants


VARIANT_FACTORIES: dict[str, Callable[[Case], Variant | list[Variant] | None]] = {
    "graph": make_graph_variant,
    "reduce": make_reduce_variant,
    "reduce_arguments": make_reduce_argument_variant,
    "elementwise": make_elementwise_variant,
    "dtypes": make_dtypes_variant,
    "calls": make_call_variant,
    "scatter": make_scatter_variant,
    "group_by": make_group_by_variant,
    "matrices": make_matrix_variant,
    "steps": make_step_variant,
    "patched": make_patched_variant,
    "expressions": make_expression_variants,
    "pyg": make_pyg_variant,
}
PEERS = {
    suite: Peer("current", [], with_saved_results(make_variants))
    for suite, make_variants in VARIANT_FACTORIES.items()
}
