"""The sums of exponentials that logsumexp and log-softmax share."""

import math

import torch
from torch import Tensor

from ..._expression import dst, edge
from ..._graph import Graph

DEFAULT_EPS = 1e-12


def widen_logits(src: Tensor) -> Tensor:
    """Converts to at least f32, so that a half-precision result is rounded once."""
    if not src.is_floating_point():
        raise TypeError(f"src: expected a floating-point dtype, found {src.dtype}")
    return src.to(torch.promote_types(src.dtype, torch.float32))


def sum_exponentials(graph: Graph, rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """For each group: its maximum, a shift, and the sum of `exp(rows - shift)`.

    The shift is the maximum, or 0 if that is -inf.
    """
    # The shift cancels in the result, except for a term of relative size `eps`.
    maxima = graph.max(edge(rows if eps > DEFAULT_EPS else rows.detach()))
    shifts = maxima.masked_fill(maxima == -math.inf, 0)
    return maxima.detach(), shifts, graph.sum((edge(rows) - dst(shifts)).exp())
