"""Reductions and gathers along the last axis of an index."""

from torch import Tensor

from .._scatter_gather import gather_by_index
from .._scatter_reduce import Reduce, reduce_by_index


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: Reduce = "sum",
) -> Tensor:
    """`scatter` along the last axis of `index`. The mean of integers is rounded toward zero.

    >>> segment_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]), reduce="min")
    tensor([1, 0, 4])
    """
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, reduce, is_floor=False)[0]


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Reads `src` at `index`, along the last axis of `index`. `out` is overwritten.

    >>> gather_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([1, 1, 4])
    """
    return gather_by_index(src, index, out)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with sum.

    >>> segment_sum_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 4])
    """
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, "sum")[0]


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with mean.

    >>> segment_mean_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([3, 0, 4])
    """
    return reduce_by_index(src, index, index.dim() - 1, out, dim_size, "mean", is_floor=False)[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` with min, and the argmin, which is the length of the axis if no element won.

    >>> segment_min_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    values, argmax = reduce_by_index(
        src, index, index.dim() - 1, out, dim_size, "min", with_argmax=True
    )
    return values, argmax


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` with max, and the argmax, which is the length of the axis if no element won.

    >>> segment_max_coo(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    (tensor([5, 0, 4]), tensor([1, 3, 2]))
    """
    values, argmax = reduce_by_index(
        src, index, index.dim() - 1, out, dim_size, "max", with_argmax=True
    )
    return values, argmax


segment_add_coo = segment_sum_coo
