"""Reductions and gathers by offsets."""

from torch import Tensor

from .._scatter_gather import gather_by_offsets
from .._scatter_reduce import Reduce, reduce_by_offsets


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: Reduce = "sum"
) -> Tensor:
    """Reduces `src` from each offset to the next, along the last axis of `indptr`.

    `out` is overwritten. The mean of integers is rounded toward zero.

    >>> segment_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]), reduce="min")
    tensor([1, 0, 4])
    """
    return reduce_by_offsets(src, indptr, out, reduce)[0]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each row of `src` from its offset to the next, along the last axis of `indptr`.

    The result ends at the last offset, or has the length of `out`. A position outside every
    segment is 0, or keeps its value in `out`.

    >>> gather_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([1, 1, 4])
    """
    return gather_by_offsets(src, indptr, out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with sum.

    >>> segment_sum_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([6, 0, 4])
    """
    return reduce_by_offsets(src, indptr, out, "sum")[0]


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with mean.

    >>> segment_mean_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([3, 0, 4])
    """
    return reduce_by_offsets(src, indptr, out, "mean")[0]


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_csr` with min, and the argmin, which is the length of the axis if no element won.

    >>> segment_min_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]))
    (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    values, argmax = reduce_by_offsets(src, indptr, out, "min", with_argmax=True)
    return values, argmax


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_csr` with max, and the argmax, which is the length of the axis if no element won.

    >>> segment_max_csr(torch.tensor([1, 5, 4]), torch.tensor([0, 2, 2, 3]))
    (tensor([5, 0, 4]), tensor([1, 3, 2]))
    """
    values, argmax = reduce_by_offsets(src, indptr, out, "max", with_argmax=True)
    return values, argmax


segment_add_csr = segment_sum_csr
