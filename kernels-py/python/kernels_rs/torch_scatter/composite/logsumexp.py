"""The logarithm of each group's sum of exponentials."""

import torch
from torch import Tensor

from ..._scatter import build_graph, create_layout
from ._exponentials import DEFAULT_EPS, sum_exponentials, widen_logits


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = DEFAULT_EPS,
) -> Tensor:
    """`log(sum(exp(src)))` along `dim`, over the elements that share an index, without overflow.

    An empty group gives 0, and a group of only -inf gives -inf.

    Args:
        out: supplies one more element to each group, and receives the result.
        eps: added to the sum, in which the largest element counts as 1.

    >>> src = torch.tensor([-torch.inf, -torch.inf, 1, 1])
    >>> scatter_logsumexp(src, torch.tensor([0, 0, 1, 1]), dim_size=3)
    tensor([  -inf, 1.6931, 0.0000])
    """
    layout, logits = create_layout(src, index, dim, out, dim_size), widen_logits(src)
    if out is None:
        groups, rows = layout.groups, layout.to_rows(logits)
    else:
        groups, rows = layout.prepend_rows(logits, widen_logits(out))
    maxima, shifts, sums = sum_exponentials(build_graph(groups), rows, eps)
    is_degenerate = (sums == 0) | maxima.isinf()
    # Masking the sums first keeps the gradient of the logarithm finite.
    logarithms = (sums.masked_fill(is_degenerate, 1) + eps).log()
    result = torch.where(is_degenerate, maxima, logarithms + shifts)
    result = layout.restore_shape(result, layout.count)
    return result.to(src.dtype) if out is None else out.copy_(result)
