"""The standard deviation of each group."""

import torch
from torch import Tensor

from ..._expression import dst, edge
from ..._scatter import build_graph, create_layout

_DIVISOR_EPS = 1e-6


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation along `dim`, over the elements that share an index.

    A group with fewer than two elements gives 0. Where the result is 0, so is its gradient.
    Integers give the default float dtype.

    Args:
        out: accumulates each group's sum of squared deviations. The result is a new tensor.
        unbiased: divide by the group's size minus one. The divisor is at least 1, plus 1e-6.

    >>> scatter_std(torch.tensor([1.0, 5.0, 4.0]), torch.tensor([0, 0, 1]), unbiased=False)
    tensor([2.0000, 0.0000])
    """
    if src.is_complex():
        raise TypeError(f"src: expected a real dtype, found {src.dtype}")
    dtype = src.dtype if src.is_floating_point() else torch.get_default_dtype()
    if out is not None and not out.is_floating_point():
        raise TypeError(f"out: expected a floating-point dtype, found {out.dtype}")
    layout = create_layout(src, index, dim, out, dim_size)
    graph = build_graph(layout.groups)
    rows = layout.to_rows(src.to(torch.promote_types(dtype, torch.float32)))

    deviations = edge(rows) - dst(graph.mean(edge(rows)))
    sums = layout.restore_shape(graph.sum(deviations.square()), layout.count)
    if out is not None:
        sums = sums + out
        out.copy_(sums)
    sizes = layout.sizes(graph)
    divisors = (sizes - 1 if unbiased else sizes).clamp(min=1).to(rows.dtype) + _DIVISOR_EPS
    # The derivative of the root is infinite at 0.
    is_zero = sums == 0
    return (sums.masked_fill(is_zero, 1) / divisors).sqrt().masked_fill(is_zero, 0).to(dtype)
