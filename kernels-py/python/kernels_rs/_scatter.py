"""From torch_scatter's broadcast indices to groups of rows, and back."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from . import _native
from ._graph import Graph
from ._groups import Groups
from ._operation import SCATTER_SUM, Operation, describe_message, is_segment_softmax
from ._run import run
from ._tracking import is_abstract, is_recorded, is_traced

_SUM_EDGES = describe_message("copy_lhs", "sum", "e", None)


def get_axis(src: Tensor, dim: int) -> int:
    axis_count = src.dim()
    if not -axis_count <= dim < axis_count:
        raise ValueError(f"dim: expected one of src's {axis_count} axes, found {dim}")
    return dim % axis_count


def get_last_axis(argument: str, ids: Tensor, src: Tensor) -> int:
    """The axis of `src` along which a segment op's `ids` run."""
    check_ids(argument, ids)
    if not 0 < ids.dim() <= src.dim():
        expected = f"1 to {src.dim()} axes"
        raise ValueError(f"{argument}: expected {expected}, found shape {list(ids.shape)}")
    return ids.dim() - 1


def get_length(out: Tensor, src: Tensor, dim: int) -> int:
    """The length of `out` along `dim`."""
    if out.dim() != src.dim():
        raise ValueError(f"out: expected {src.dim()} axes, found shape {list(out.shape)}")
    return out.shape[dim]


def replace_length(src: Tensor, dim: int, length: int) -> list[int]:
    """The shape of `src`, with `length` along `dim`."""
    return [*src.shape[:dim], length, *src.shape[dim + 1 :]]


def check_out(out: Tensor, dtype: torch.dtype, shape: list[int]) -> None:
    if out.dtype != dtype:
        raise TypeError(f"out: expected dtype {dtype}, found {out.dtype}")
    if list(out.shape) != shape:
        raise ValueError(f"out: expected shape {shape}, found {list(out.shape)}")


def is_concrete(tensor: Tensor) -> bool:
    return not (is_traced() or is_abstract(tensor))


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on its values. On a GPU that would wait."""
    return is_concrete(tensor) and not tensor.is_cuda


def read_maximum(ids: Tensor) -> int:
    """It is symbolic under `torch.export`, where `int()` would raise."""
    maximum: int = ids.max().item()  # type: ignore[assignment]
    return maximum


def read_bounds(indptr: Tensor) -> tuple[int, int]:
    """The first and the last offset. Indexing a NumPy view avoids four dispatched ops."""
    offsets = indptr.numpy() if type(indptr) is Tensor and indptr.is_cpu else indptr
    return int(offsets[0]), int(offsets[-1])


def check_ids(argument: str, ids: Tensor) -> None:
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{argument}: expected dtype int32 or int64, found {ids.dtype}")


def align_index_shape(index: Tensor, axis_count: int, dim: int) -> list[int]:
    """The shape of `index`, padded with ones to `axis_count` axes. A 1-D index runs along `dim`."""
    leading = [1] * dim if index.dim() == 1 else []
    return [*leading, *index.shape, *[1] * (axis_count - len(leading) - index.dim())]


class Layout:
    """A tensor of `src_shape` as rows, grouped by one index.

    `dim` and the other axes along which the index varies are folded into the rows, in their order,
    and each lane along `dim` gets `count` groups of its own. The other axes are features. So the
    usual calls, with one index for whole rows or one for each element, move no data.
    """

    def __init__(
        self, src_shape: Sequence[int], index: Tensor, dim: int, count: int | None
    ) -> None:
        check_ids("index", index)
        self.order, self.length = list(range(len(src_shape))), src_shape[dim]
        self.outer_shape: list[int] = []
        self.inner_shape: list[int] = []
        """The axes before and after `dim` along which the index varies."""
        if dim != 0 or index.dim() != 1 or index.shape[0] != self.length:
            index = self._permute_index(src_shape, index, dim)
        self.batch_shape = self.outer_shape + self.inner_shape
        self.is_plain = dim == 0 and not self.batch_shape
        if count is None:
            if is_recorded():
                raise ValueError("dim_size: expected one, as a trace would keep this call's")
            count = max(read_maximum(index) + 1, 0) if index.numel() else 0
        self.count = count
        if self.batch_shape:
            index = self._flatten_index(index)
        self.groups = Groups("index", index, math.prod(self.batch_shape) * count)

    def append_feature_axis(self) -> None:
        self.order.append(len(self.order))

    def _flatten_index(self, index: Tensor) -> Tensor:
        """Each row's group: the row-major position of its result."""
        outer_count, inner_count = math.prod(self.outer_shape), math.prod(self.inner_shape)
        if is_readable(index) and 0 < outer_count * self.count * inner_count < 1 << 31:
            shape = outer_count, self.count, inner_count
            return cast(Tensor, _native.flatten_index(index.flatten(), *shape))
        _check_range(index, self.count)
        outer = torch.arange(outer_count, device=index.device)
        inner = torch.arange(inner_count, device=index.device)
        starts = outer[:, None] * (self.count * inner_count) + inner
        starts = starts.view([*self.outer_shape, 1, *self.inner_shape])
        return starts.add(index, alpha=inner_count).flatten()

    def _permute_index(self, src_shape: Sequence[int], raw_index: Tensor, dim: int) -> Tensor:
        """Orders the axes, and returns the index with just the batch axes and `dim`."""
        shape = align_index_shape(raw_index, len(src_shape), dim)
        axes = range(len(src_shape))
        if len(shape) > len(src_shape) or any(
            [shape[axis] != 1 and shape[axis] != src_shape[axis] for axis in axes]
        ):
            expected = f"a shape that broadcasts to {list(src_shape)} along dim {dim}"
            raise ValueError(f"index: expected {expected}, found {list(raw_index.shape)}")
        index = raw_index.view(shape)
        is_shared = [
            shape[axis] == 1 or (shape[axis] > 0 and index.stride(axis) == 0) for axis in axes
        ]
        outer = [axis for axis in axes if axis < dim and not is_shared[axis]]
        inner = [axis for axis in axes if axis > dim and not is_shared[axis]]
        features = [axis for axis in axes if axis != dim and is_shared[axis]]
        self.order = [*outer, dim, *inner, *features]
        self.outer_shape = [src_shape[axis] for axis in outer]
        self.inner_shape = [src_shape[axis] for axis in inner]
        index = index.permute(self.order)
        for _ in features:
            index = index.select(-1, 0)
        return index.expand([*self.outer_shape, self.length, *self.inner_shape])

    def run(self, operation: Operation, src: Tensor) -> list[Tensor]:
        """The operation's results, with the axes of `src`."""
        outputs = run(self.groups, operation, [self.to_rows(src)])
        if len(outputs) > 1:
            index_in_batch = outputs[1]
            if self.inner_shape:
                index_in_batch = index_in_batch // max(math.prod(self.inner_shape), 1)
            if self.outer_shape:
                index_in_batch = index_in_batch % max(self.length, 1)
            outputs[1] = index_in_batch.masked_fill(outputs[1] < 0, self.length)
        if self.is_plain:
            return outputs
        size = self.length if is_segment_softmax(operation) else self.count
        return [self.restore_shape(output, size) for output in outputs]

    def prepend_rows(self, src: Tensor, initial: Tensor) -> tuple[Groups, Tensor]:
        """The groups and rows with `initial`, which has a result's shape, first in each group."""
        ids, group_count = self.groups.ids, self.count * math.prod(self.batch_shape)
        _check_range(ids, group_count)
        ids = torch.cat([torch.arange(group_count, device=ids.device), ids])
        rows = torch.cat([self.to_rows(initial), self.to_rows(src)])
        return Groups("index", ids, group_count), rows

    def sizes(self, graph: Graph | None = None) -> Tensor:
        """How many rows each group has, in a shape that broadcasts to a result's.

        Passing the `graph` of these groups avoids a second sort.
        """
        features = [1] * (len(self.order) - len(self.batch_shape) - 1)
        ones = self.groups.ids.new_ones([self.groups.ids.shape[0], *features])
        if graph is None:
            return self.restore_shape(run(self.groups, SCATTER_SUM, [ones])[0], self.count)
        return self.restore_shape(run(graph, _SUM_EDGES, [ones])[0], self.count)

    def to_rows(self, src: Tensor) -> Tensor:
        return src if self.is_plain else src.permute(self.order).flatten(0, len(self.batch_shape))

    def restore_shape(self, rows: Tensor, size: int) -> Tensor:
        if self.is_plain:
            return rows
        back = [self.order.index(axis) for axis in range(len(self.order))]
        shape = [*self.outer_shape, size, *self.inner_shape, *rows.shape[1:]]
        return rows.view(shape).permute(back).contiguous()


def create_layout(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Layout:
    """The layout of a reduction into `out`, or into `dim_size` groups. Validates `out`."""
    dim = get_axis(src, dim)
    if out is None:
        return Layout(src.shape, index, dim, dim_size)
    layout = Layout(src.shape, index, dim, get_length(out, src, dim))
    check_out(out, src.dtype, replace_length(src, dim, layout.count))
    return layout


def build_graph(groups: Groups) -> Graph:
    """A graph with an edge for each row and a node for each group, for gathers and expressions."""
    ids, group_count = groups.ids, cast(int, groups.num_groups)
    try:
        return Graph(ids, ids, group_count, group_count)
    except ValueError:
        # The graph's own message would name `src`.
        _check_range(ids, group_count)
        raise


def _check_range(index: Tensor, count: int) -> None:
    """The kernel's bounds check would accept an index that falls into the next batch."""
    check((index >= 0) & (index < count), "index: expected indices from 0 to below dim_size")


def check(holds: Tensor, message: str) -> None:
    if not is_readable(holds):
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        raise ValueError(message)


def pad_empty_offsets(indptr: Tensor) -> Tensor:
    """No offsets describe no segments, as one offset does."""
    return indptr if indptr.shape[-1] else indptr.new_zeros([*indptr.shape[:-1], 1])


def index_from_offsets(indptr: Tensor, length: int) -> Tensor:
    """For each row, how many offsets it has reached: 1 in the first segment, and 0 before it."""
    is_sorted = (indptr[..., 1:] >= indptr[..., :-1]).all()
    is_inside = ((indptr >= 0) & (indptr <= length)).all()
    check(is_sorted & is_inside, "indptr: expected offsets that ascend and lie within src")
    starts = indptr.new_zeros([*indptr.shape[:-1], length + 1], dtype=torch.int64)
    starts = starts.scatter_add(-1, indptr.long(), torch.ones_like(indptr, dtype=torch.int64))
    return starts.cumsum(-1)[..., :length]
