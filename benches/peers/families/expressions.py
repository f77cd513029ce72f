"""Forward with backward of one message-passing layer, against eager PyTorch and Inductor.

The group of a case is its model, and its name is `GRAPH wWIDTH`. Every input gets a gradient.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from case import ArrayStore, Case, Peer, Variant

from ._graph_peers import load_graph
from ._graphs import generate_graphs

WIDTHS = (16, 64, 256)
HEAD_COUNT, POSITION_WIDTH = 4, 3
MAX_MESSAGE_ELEMENTS = 1 << 28
"""Eager PyTorch keeps several arrays of this size, so larger cases are skipped."""
MAX_CHECKED_ROWS = 20_000


class Model(NamedTuple):
    inputs: dict[str, str]
    """The selector of each input. `position` is read at both ends of an edge."""
    compute_message: Callable[..., Any]
    """It takes the selected rows, as tensors or as expressions."""
    compute_score: Callable[..., Any] | None = None


def compute_radial_message(src_position: Any, dst_position: Any, x: Any) -> Any:
    return ((src_position - dst_position).square().sum(-1, keepdim=True) * -0.5).exp() * x


MODELS = {
    "gine": Model({"x": "src", "e": "edge"}, lambda x, e: (x + e).relu()),
    "gated": Model({"q": "dst", "k": "src", "v": "src"}, lambda q, k, v: (q + k).sigmoid() * v),
    "film": Model(
        {"gamma": "dst", "x": "src", "beta": "dst"},
        lambda gamma, x, beta: (gamma * x + beta).relu(),
    ),
    "radial": Model({"position": "src,dst", "x": "src"}, compute_radial_message),
    "attention": Model(
        {"q": "dst", "k": "src", "e": "edge", "v": "src"},
        lambda q, k, e, v: v + e,
        lambda q, k, e, v: (q * (k + e)).sum(-1, keepdim=True) * 0.25,
    ),
}
TARGETS = {f"{model} {path}": 3.0 for model in MODELS for path in ("generic", "specialized")}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    for edges in generate_graphs(arguments, np.random.default_rng(arguments.seed)):
        cases = [
            Case(model, f"{edges.name} w{width}", [], {}, {"width": width}, memory=True)
            for width in WIDTHS
            if len(edges.src) * width <= MAX_MESSAGE_ELEMENTS
            for model in MODELS
        ]
        if any(store.is_selected(case.group, case.name) for case in cases):
            path, node_count = store.directory / "graph.npz", max(edges.num_src, edges.num_dst)
            np.savez(path, src=edges.src, dst=edges.dst, num_src=node_count, num_dst=node_count)
            for case in cases:
                case.files["graph"] = str(path)
                yield case


def create_inputs(case: Case) -> tuple[list[Any], Any]:
    """The model's inputs, and the gradient of its result."""
    import torch

    (src, _, node_count, _), model = load_graph(case), MODELS[case.group]
    generator, width = torch.Generator().manual_seed(0), case.details["width"]
    features = (HEAD_COUNT, width // HEAD_COUNT) if model.compute_score else (width,)

    def create_tensor(*shape: int) -> Any:
        # Products of multiples of 1/64 are exact, so rounding moves no input across a kink.
        return torch.randint(-64, 65, shape, generator=generator, dtype=torch.float32).div_(64)

    inputs = [
        create_tensor(
            len(src) if selector == "edge" else node_count,
            *((POSITION_WIDTH,) if name == "position" else features),
        ).requires_grad_()
        for name, selector in model.inputs.items()
    ]
    return inputs, create_tensor(node_count, *features)


def select_operands(
    model: Model, inputs: tuple[Any, ...], select_rows: Callable[[str, Any], Any]
) -> list[Any]:
    return [
        select_rows(selector, tensor)
        for selectors, tensor in zip(model.inputs.values(), inputs, strict=True)
        for selector in selectors.split(",")
    ]


def make_layer_variant(
    case: Case, name: str, run_layer: Callable[..., Any], inputs: list[Any], grad_out: Any
) -> Variant:
    import torch

    def run_step() -> tuple[Any, ...]:
        out = run_layer(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, grad_out)

    def name_results(results: tuple[Any, ...]) -> dict[str, Any]:
        names = ["out", *(f"grad_{name}" for name in MODELS[case.group].inputs)]
        samples = (result[:: 1 + len(result) // MAX_CHECKED_ROWS] for result in results)
        return dict(zip(names, samples, strict=True))

    return Variant(name, run_step, results=name_results)


def run_torch_layer(model: Model, src: Any, dst: Any, *inputs: Any) -> Any:
    """What PyG does with an `edge_index`. The first input has a row for each node."""

    def select_rows(selector: str, x: Any) -> Any:
        return x if selector == "edge" else x.index_select(0, src if selector == "src" else dst)

    def scatter(values: Any, reducer: str) -> Any:
        out = values.new_zeros(inputs[0].shape[0], *values.shape[1:])
        index = dst.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        if reducer == "sum":
            return out.scatter_add_(0, index, values)
        return out.scatter_reduce_(0, index, values, reducer, include_self=False)

    operands = select_operands(model, inputs, select_rows)
    messages = model.compute_message(*operands)
    if model.compute_score is not None:
        scores = model.compute_score(*operands)
        exp = (scores - select_rows("dst", scatter(scores.detach(), "amax"))).exp()
        messages = messages * (exp / select_rows("dst", scatter(exp, "sum")))
    return scatter(messages, "sum")


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    src, dst = (torch.from_numpy(ids).long() for ids in load_graph(case)[:2])
    inputs, grad_out = create_inputs(case)
    # The row counts are dynamic and the widths static, so Inductor's disk cache serves every graph.
    torch.compiler.reset()
    for tensor in (src, dst, *inputs):
        torch._dynamo.mark_dynamic(tensor, 0)
    layers = {"eager": run_torch_layer, "Inductor": torch.compile(run_torch_layer, fullgraph=True)}
    return [
        make_layer_variant(
            case, name, functools.partial(layer, MODELS[case.group], src, dst), inputs, grad_out
        )
        for name, layer in layers.items()
    ]


PEERS = {"torch": Peer("current", ["torch"], make_torch_variants)}
