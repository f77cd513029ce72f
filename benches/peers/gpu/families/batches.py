"""Forward with backward on a graph that is used once, so each call checks and sorts its indices.

Events before and after a run of calls also count the time that the GPU waits for the host.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from kernels_rs import Graph, ops, torch_scatter

from ..case import Case, Selection
from ._edges import sample_edge_index, scatter

BATCHES = {
    "7K edges": (3_200, 7_000),
    "250K edges": (100_000, 250_000),
    "2M edges": (170_000, 2_000_000),
    "20M edges": (1_000_000, 20_000_000),
}
WIDTHS = [64, 16, 256]

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""It takes `x`, `src` and `dst`."""

GROUPS: dict[str, tuple[Layer, str]] = {
    "graph sum": (lambda x, src, dst: ops.copy_u_sum(Graph(src, dst, len(x), len(x)), x), "sum"),
    "graph max": (lambda x, src, dst: ops.copy_u_max(Graph(src, dst, len(x), len(x)), x), "max"),
    "scatter sum": (
        lambda x, src, dst: torch_scatter.scatter(x.index_select(0, src), dst, 0, None, len(x)),
        "sum",
    ),
}
TARGETS = dict.fromkeys(GROUPS, 1.0)


def create_case(group: str, name: str, edge_index: Tensor, shape: tuple[int, int]) -> Case:
    (layer, reducer), (src, dst) = GROUPS[group], edge_index
    # No two rows tie, since PyTorch would share the gradient of a max between them.
    x = torch.randn(shape, device=src.device).argsort(0).float().add_(1).requires_grad_()
    grad = torch.randn(shape, device=src.device)

    def with_gradient(out: Tensor) -> list[Tensor]:
        return [out, *torch.autograd.grad(out, x, grad)]

    def run_torch() -> list[Tensor]:
        return with_gradient(scatter(x.index_select(0, src), dst, len(x), reducer))

    return Case(group, name, lambda: with_gradient(layer(x, src, dst)), {"PyTorch": run_torch})


def generate_cases(selection: Selection) -> Iterator[Case]:
    for batch, (node_count, edge_count) in list(BATCHES.items())[: 2 if selection.quick else None]:
        edge_index = sample_edge_index(node_count, edge_count, selection.device)
        for group in GROUPS:
            for width in WIDTHS[: 1 if selection.quick else None]:
                if selection.is_selected(group, name := f"{batch}, width {width}"):
                    yield create_case(group, name, edge_index, (node_count, width))
