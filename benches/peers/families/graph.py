"""Graph cases. The peers' calls are in `_graph_peers`."""

import argparse
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from case import ArrayStore, Case, Peer

from . import _graph_peers
from ._graphs import (
    CooGraph,
    generate_degenerate_graphs,
    generate_graphs,
    make_heavy_tailed_graph,
    make_sampled_block,
)

TARGETS = {
    "sum": 1.7,
    "weighted sum": 1.5,
    "max": 4,
    "dot": 2,
    "other ops": 6,
    "multi-head": 6,
    "softmax": 6,
    "max backward": 6,
    "attention": 15,
    "attention step": 10,
    "building": 1.5,
    "used once": 2,
    "graph": 3,
}

PEERS = {
    "torch": Peer("current", ["torch"], _graph_peers.make_torch_variants),
    "scipy": Peer("current", ["scipy"], _graph_peers.make_scipy_variants),
    "rust": Peer("current", [], _graph_peers.make_rust_variants),
    "dgl": Peer("legacy", ["dgl", "torch"], _graph_peers.make_dgl_variants),
}

WIDTHS = [1, 7, 16, 64, 100, 256]
ODD_WIDTHS = [2, 3, 13, 17, 33, 48, 130, 192, 301, 1024]
Shape = tuple[int, ...]
WEIGHT = ("edge", (1,))

# Relative tolerances by dtype, wide enough for a peer that accumulates in that dtype.
TOLERANCES = {"f16": 1e-2, "bf16": 5e-2}

# Cases that need a larger array are skipped.
MAX_ARRAY_ELEMENTS = 160_000_000
# On larger graphs only the core calls run, since peers take seconds for each of the others.
LARGE_GRAPH_EDGE_COUNT = 5_000_000


@dataclass
class Call:
    group: str
    dispatch_key: str
    arrays: dict[str, tuple[str, Shape]]
    """For each flag, the array's selector (src, dst or edge) and its feature shape."""
    is_sorted: bool = False
    """PyTorch takes edge values in CSR order, so it is compared on sorted edges."""
    case_overrides: dict[str, Any] = field(default_factory=dict)
    variation: str = ""
    """Another dtype or index type, `subnormal`, or a layout."""


def make_message_call(
    group: str,
    op: str,
    reducer: str,
    lhs: tuple[str, Shape],
    rhs: tuple[str, Shape] | None = None,
    out: Shape | None = None,
    is_sorted: bool = False,
) -> Call:
    """Returns a forward call, or a backward call if `out`, the output feature shape, is given."""
    arrays = {"lhs": lhs} | ({"rhs": rhs} if rhs else {})
    selectors = ",".join(selector for selector, _ in arrays.values())
    dispatch_key = f"op={op} selectors={selectors} reducer={reducer}"
    if out is not None:
        dispatch_key += " mode=grad_both" if rhs else " mode=grad_lhs"
        arrays["grad-out"] = ("edge" if reducer == "none" else "dst", out)
    return Call(group, dispatch_key, arrays, is_sorted)


def generate_core_calls(widths: list[int]) -> Iterator[Call]:
    for width in widths:
        x = ("src", (width,))
        yield make_message_call("sum", "copy_lhs", "sum", x)
        yield make_message_call("weighted sum", "mul", "sum", x, WEIGHT, is_sorted=True)
        yield make_message_call("max", "copy_lhs", "max", x)
        yield make_message_call("dot", "dot", "none", x, ("dst", (width,)), is_sorted=True)


def generate_other_calls(short_widths: list[int], head_shape: Shape) -> Iterator[Call]:
    for width in short_widths:
        x, out = ("src", (width,)), (width,)
        yield make_message_call("sum", "copy_lhs", "mean", x)
        yield make_message_call("other ops", "add", "max", x, ("edge", out))
        yield make_message_call("other ops", "div", "mean", x, WEIGHT)
        yield make_message_call("other ops", "sub", "none", x, ("dst", out))
        yield make_message_call("max backward", "copy_lhs", "max", x, out=out)
        yield make_message_call("sum backward", "copy_lhs", "mean", x, out=out)
        yield make_message_call("sum backward", "mul", "sum", x, WEIGHT, out=out)
        yield Call(
            "segments", "op=segment_reduce reducer=sum", {"lhs": ("edge", out)}, is_sorted=True
        )
    for width, reducer in itertools.product([1, 4, *short_widths], ["sum", "max"]):
        yield Call("scatter", f"op=scatter reducer={reducer}", {"lhs": ("edge", (width,))})

    per_head = (head_shape[0], 1)
    yield make_message_call("multi-head", "mul", "sum", ("src", head_shape), ("edge", per_head))
    yield make_message_call(
        "multi-head", "mul", "sum", ("src", head_shape), ("edge", per_head), out=head_shape
    )
    for shape in [head_shape, (3, 21)]:
        yield make_message_call("multi-head", "dot", "none", ("src", shape), ("dst", shape))
    for shape in [(1,), per_head]:
        logits = {"lhs": ("edge", shape)}
        yield Call("softmax", "op=edge_softmax", logits)
        yield Call(
            "softmax", "op=edge_softmax mode=grad_lhs", logits | {"grad-out": ("edge", shape)}
        )
    for op, score_shape in [("gat", per_head), ("dot_attention", head_shape)]:
        arrays = {
            "lhs": ("src", score_shape),
            "rhs": ("dst", score_shape),
            "values": ("src", head_shape),
        }
        yield Call("attention", f"op={op}", arrays, case_overrides={"memory": True})
        step = arrays | {"grad-out": ("dst", head_shape)}
        yield Call(
            "attention step",
            f"op={op} mode=grad_both",
            step,
            case_overrides={"figure": "step", "memory": True},
        )


def generate_remaining_calls(width: int, head_shape: Shape) -> Iterator[Call]:
    """Yields each op, reducer and gradient mode that the other generators omit."""
    x, out, group = ("src", (width,)), (width,), "every tuple"
    for op, reducer in zip(
        ["add", "sub", "mul", "div"], ["mean", "min", "prod", "sum"], strict=True
    ):
        yield make_message_call(group, op, reducer, x, ("dst", out))
    yield make_message_call(group, "dot", "sum", x, ("dst", out))
    for op, reducer in [("add", "sum"), ("mul", "none"), ("div", "mean")]:
        grad_both_call = make_message_call(group, op, reducer, x, ("edge", out), out=out)
        for mode in ("grad_lhs", "grad_rhs", "grad_both"):
            yield replace(
                grad_both_call, dispatch_key=grad_both_call.dispatch_key.replace("grad_both", mode)
            )
    yield Call(group, "op=copy_rhs selectors=edge reducer=min", {"rhs": ("edge", out)})
    yield Call(group, "op=aggregate selectors=src", {"lhs": x})
    yield Call(group, "op=segment_softmax", {"lhs": ("edge", out)}, is_sorted=True)
    arrays = {"lhs": ("src", head_shape), "rhs": ("dst", head_shape), "values": ("src", head_shape)}
    yield Call(group, "op=gatv2", arrays | {"weight": ("", head_shape)})


def generate_workloads(arguments: argparse.Namespace) -> Iterator[tuple[CooGraph, Iterable[Call]]]:
    rng = np.random.default_rng(arguments.seed)
    widths, short_widths, odd_widths, head_shape, node_count = (
        WIDTHS,
        [16, 64],
        ODD_WIDTHS,
        (8, 8),
        30_000,
    )
    if arguments.quick:
        widths, odd_widths = [int(rng.integers(2, 200))], [int(rng.integers(1, 1025))]
        short_widths, node_count = widths, int(rng.integers(5_000, 60_000))
        head_shape = (int(rng.integers(1, 9)), int(rng.integers(4, 33)))
    building = make_message_call("building", "copy_lhs", "sum", ("src", (1,)))
    for edges in generate_graphs(arguments, rng):
        yield edges, generate_core_calls(widths)
        yield edges, [replace(building, case_overrides={"figure": "building_both_orders"})]
        if len(edges.src) < LARGE_GRAPH_EDGE_COUNT:
            yield edges, generate_other_calls(short_widths, head_shape)
    for seed_count, width in itertools.product([1_024, 16_384], [64, 256]):
        x, used_once = ("src", (width,)), {"figure": "graph_used_once"}
        steps = [
            make_message_call("used once", "copy_lhs", reducer, x, out=x[1])
            for reducer in ("mean", "max")
        ]
        yield (
            make_sampled_block(seed_count, 10, rng),
            [replace(call, case_overrides=used_once) for call in steps],
        )

    def make_core_group(group: str, widths: list[int], variation: str = "") -> list[Call]:
        return [
            replace(call, group=group, variation=variation) for call in generate_core_calls(widths)
        ]

    for edges in generate_degenerate_graphs(3 * node_count, rng):
        yield edges, make_core_group("odd graphs", short_widths)
    edges = make_heavy_tailed_graph(node_count, 10 * node_count, rng)
    yield edges, make_core_group("odd widths", odd_widths)
    yield edges, generate_remaining_calls(short_widths[0], head_shape)
    for dtype in ["f64", "f16", "bf16", "i64"]:
        yield edges, make_core_group("dtypes", short_widths[-1:], dtype)
    # The binary copies inputs to aligned memory, so layouts apply only to Python.
    for variation in ["subnormal", *["unaligned", "strided"] * arguments.python]:
        yield edges, make_core_group("odd data", short_widths[-1:], variation)


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    for edges, calls in generate_workloads(arguments):
        for call in calls:
            shapes = {
                flag: (edges.get_row_count(selector), *shape) if selector else shape
                for flag, (selector, shape) in call.arrays.items()
            }
            fields = dict(pair.split("=") for pair in call.dispatch_key.split())
            features = shapes.get("values", next(iter(shapes.values())))[1:]
            name_parts = [value for key, value in fields.items() if key != "selectors"]
            name = " ".join(
                [edges.name, "x".join(map(str, features)), *name_parts, call.variation]
            ).strip()
            edge_output_size = math.prod(features) * len(edges.src) * (fields["op"] == "sub")
            is_large = max(edge_output_size, *map(math.prod, shapes.values())) > MAX_ARRAY_ELEMENTS
            if is_large or not store.is_selected(call.group, name):
                continue
            cli_arguments = call.dispatch_key.split() + ["--whole"] * (
                "figure" in call.case_overrides
            )
            cli_arguments += ["dtype=bf16"] * (call.variation == "bf16")
            files = write_arrays(call, shapes, arguments.seed, store) | {
                "graph": write_graph(edges, call, store)
            }
            details = fields | {"is_sorted": call.is_sorted, "twist": call.variation}
            case = Case(
                call.group,
                name,
                cli_arguments,
                files,
                details,
                tolerance=TOLERANCES.get(call.variation, 1e-3),
            )
            yield replace(case, **call.case_overrides)


def write_graph(edges: CooGraph, call: Call, store: ArrayStore) -> str:
    index_dtype = np.int64 if call.variation == "i64" else np.int32
    path = store.directory / f"{edges.name}-{index_dtype.__name__}{'-sorted' * call.is_sorted}.npz"
    if not path.exists():
        graph = edges.sorted_by_dst() if call.is_sorted else edges
        src, dst = graph.src.astype(index_dtype), graph.dst.astype(index_dtype)
        np.savez(path, src=src, dst=dst, num_src=graph.num_src, num_dst=graph.num_dst)
    return str(path)


def write_arrays(
    call: Call, shapes: dict[str, Shape], seed: int, store: ArrayStore
) -> dict[str, str]:
    rng, files = np.random.default_rng(seed), {}
    for flag, shape in shapes.items():
        # Values are far from 0 for division, and near 1 so that products stay finite.
        array = rng.random(shape, np.float32) + 0.5
        if "prod" in call.dispatch_key:
            array **= 0.01
        if flag == "lhs" and "reducer=max" in call.dispatch_key and "grad-out" in shapes:
            # Libraries break ties differently, so each column's values are distinct.
            array = (np.argsort(array, axis=0) / len(array)).astype(np.float32)
        if flag == "lhs" and call.variation == "subnormal":
            array *= 1e-40
        dtype = {"f64": "float64", "f16": "float16"}.get(call.variation, "float32")
        files[flag] = store.save(flag, array.astype(dtype, copy=False))
    return files
