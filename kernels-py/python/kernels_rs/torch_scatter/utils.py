"""Index broadcasting, for code that calls `gather` or `scatter_add_` itself."""

from torch import Tensor

from .._scatter import align_index_shape


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expands `src` to the shape of `other`, as `scatter` does with an index.

    With one axis, `src` runs along `dim`. Otherwise its axes are the leading ones of `other`.

    >>> broadcast(torch.tensor([0, 1]), torch.empty(2, 3), 0).tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    axis = dim + other.dim() if dim < 0 else dim
    return src.view(align_index_shape(src, other.dim(), axis)).expand_as(other)
