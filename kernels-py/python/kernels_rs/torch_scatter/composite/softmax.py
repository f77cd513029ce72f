"""The softmax within each group, and its logarithm."""

from torch import Tensor

from ..._expression import dst, edge
from ..._operation import SEGMENT_SOFTMAX
from ..._scatter import build_graph, create_layout
from ._exponentials import DEFAULT_EPS, sum_exponentials, widen_logits


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax along `dim`, over the elements that share an index.

    A group of only -inf gives NaN.

    >>> scatter_softmax(torch.tensor([1.0, 1.0, 7.0]), torch.tensor([0, 0, 1]))
    tensor([0.5000, 0.5000, 1.0000])
    """
    return create_layout(src, index, dim, None, dim_size).run(SEGMENT_SOFTMAX, src)[0]


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = DEFAULT_EPS, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, without underflow. A group of only -inf gives -inf.

    `eps` is added to each group's sum of exponentials, in which the largest element counts as 1.

    >>> scatter_log_softmax(torch.tensor([1.0, 1.0, 7.0]), torch.tensor([0, 0, 1]))
    tensor([-0.6931, -0.6931,  0.0000])
    """
    layout = create_layout(src, index, dim, None, dim_size)
    rows, graph = layout.to_rows(widen_logits(src)), build_graph(layout.groups)
    _, shifts, sums = sum_exponentials(graph, rows, eps)
    # Adding the shift to the logarithm first would round the logarithm away for large logits.
    result = graph.per_edge(edge(rows) - dst(shifts) - dst((sums + eps).log()))
    return layout.restore_shape(result, layout.length).to(src.dtype)
