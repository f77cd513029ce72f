"""Reductions by an index in any order."""

from torch import Tensor

from .._scatter_reduce import Reduce, reduce_by_index
from .utils import broadcast as broadcast


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: Reduce = "sum",
) -> Tensor:
    """Reduces the elements of `src` along `dim` into the output positions in `index`.

    Args:
        index: broadcast to `src`. With one axis, it runs along `dim`.
        out: supplies initial values to the reduction, and receives the result.
        dim_size: the result's length along `dim`. The default is the largest index plus one.
        reduce: sum, add, mul, mean, min or max. The mean of integers is rounded down.

    >>> scatter(torch.tensor([1, 5, 4]), torch.tensor([2, 0, 2]), dim_size=4, reduce="max")
    tensor([5, 0, 4, 0])
    """
    return reduce_by_index(src, index, dim, out, dim_size, reduce)[0]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with sum.

    >>> scatter_sum(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([6, 0, 4])
    """
    return reduce_by_index(src, index, dim, out, dim_size, "sum")[0]


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with mul.

    >>> scatter_mul(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([5, 1, 4])
    """
    return reduce_by_index(src, index, dim, out, dim_size, "mul")[0]


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with mean.

    >>> scatter_mean(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    tensor([3, 0, 4])
    """
    return reduce_by_index(src, index, dim, out, dim_size, "mean")[0]


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`scatter` with min, and the argmin, which is the length of the axis if no element won.

    >>> scatter_min(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    values, argmax = reduce_by_index(src, index, dim, out, dim_size, "min", with_argmax=True)
    return values, argmax


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`scatter` with max, and the argmax, which is the length of the axis if no element won.

    >>> scatter_max(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 2]))
    (tensor([5, 0, 4]), tensor([1, 3, 2]))
    """
    values, argmax = reduce_by_index(src, index, dim, out, dim_size, "max", with_argmax=True)
    return values, argmax


scatter_add = scatter_sum
