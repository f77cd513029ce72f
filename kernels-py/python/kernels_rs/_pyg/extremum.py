"""Max and min with the gradient of `scatter_reduce`, which splits it evenly among ties."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._autograd import DifferentiableCall
from .._graph import Graph
from .._operation import describe_expression, describe_message
from .._run import run
from .._saved import restore_call, save_call


@functools.cache
def counts_initial_zero() -> bool:
    """Whether PyTorch counts the zero that a result started from as a tie, as 2.12 does."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros(1, device="cpu", requires_grad=True)
        index = torch.zeros(1, dtype=torch.long, device="cpu")
        out = x.new_zeros(1).scatter_reduce_(0, index, x, "amax", include_self=False)
        return bool(torch.autograd.grad(out, x, torch.ones_like(out))[0] < 1)


def reduce_extremum(graph: Graph, reducer: str, selector: str, x: Tensor) -> Tensor:
    if not (x.requires_grad and torch.is_grad_enabled()):
        out: Tensor = run(graph, describe_message("copy_lhs", reducer, selector, None), [x])[0]
        return out
    # PyG saves a gathered copy, so a program may modify node features before its backward call.
    rows = x if selector == "edge" else x.clone()
    result: Tensor = _Extremum.apply(graph, reducer, selector, rows)
    return result


class _Extremum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, reducer: str, selector: str, x: Tensor) -> Tensor:
        out = reduce_extremum(graph, reducer, selector, x)
        ctx.selectors = f"{selector},dst"
        tie_sum = describe_expression("(x0 == x1) * x0", ctx.selectors, "sum")
        save_call(ctx, DifferentiableCall(graph._structure, tie_sum), [x, out])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        tie_sum, saved = restore_call(ctx)
        if grad is None:
            return (None,) * 4
        x, out = (tensor.detach() for tensor in saved)
        tie_count = tie_sum.with_operation(describe_expression("x0 == x1", ctx.selectors, "sum"))
        (counts,) = tie_count.run(x, out)
        if counts_initial_zero():
            counts += out == 0
        return (
            None,
            None,
            None,
            tie_sum.compute_gradients(None, [True, False], grad / counts, x, out)[0],
        )
