"""torch_scatter's gathers, whose gradients are segment sums."""

import torch
from torch import Tensor

from ._arrays import split_complex
from ._operation import describe_message
from ._run import run
from ._scatter import (
    Layout,
    build_graph,
    check,
    check_out,
    get_last_axis,
    get_length,
    index_from_offsets,
    is_readable,
    pad_empty_offsets,
    read_bounds,
    read_maximum,
    replace_length,
)
from ._tracking import is_recorded

_COPY_FROM_GROUP = describe_message("copy_lhs", "none", "v", None)


def gather_by_index(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    dim = get_last_axis("index", index, src)
    if out is None:
        return _gather(src, index, dim)
    check_out(out, src.dtype, replace_length(src, dim, index.shape[-1]))
    return out.copy_(_gather(src, index, dim))


def gather_by_offsets(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    dim = get_last_axis("indptr", indptr, src)
    indptr, count = pad_empty_offsets(indptr), src.shape[dim]
    if indptr.shape[-1] != count + 1:
        expected = f"{count + 1} offsets for the {count} rows of src"
        raise ValueError(f"indptr: expected {expected}, found {indptr.shape[-1]}")
    if out is None:
        length = _read_last_offset(indptr)
    else:
        length = get_length(out, src, dim)
        check_out(out, src.dtype, replace_length(src, dim, length))
    if dim == 0 and is_readable(indptr) and read_bounds(indptr) == (0, length):
        # Fast path: every position is in a segment, so `src` needs no padding.
        sizes = indptr.diff()
        check(sizes >= 0, "indptr: expected offsets that ascend")
        return gather_by_index(src, torch.repeat_interleave(sizes, output_size=length), out)
    index = index_from_offsets(indptr, length)
    # Index 0 is before the first segment, and `count + 1` after the last.
    padding = src.new_zeros(replace_length(src, dim, 1))
    result = _gather(torch.cat([padding, src, padding], dim), index, dim)
    if out is None:
        return result
    is_inside = (index > 0) & (index <= count)
    mask_shape = [*index.shape, *[1] * (src.dim() - index.dim())]
    return out.copy_(torch.where(is_inside.view(mask_shape), result, out))


def _read_last_offset(indptr: Tensor) -> int:
    if is_recorded():
        raise ValueError("out: expected a tensor, as a trace would keep this call's length")
    return max(read_maximum(indptr[..., -1]), 0) if indptr.numel() else 0


def _gather(src: Tensor, index: Tensor, dim: int) -> Tensor:
    layout = Layout(replace_length(src, dim, index.shape[-1]), index, dim, src.shape[dim])

    def copy_rows(values: Tensor) -> Tensor:
        rows = run(build_graph(layout.groups), _COPY_FROM_GROUP, [layout.to_rows(values)])[0]
        return layout.restore_shape(rows, layout.length)

    if src.is_complex():
        layout.append_feature_axis()
        return torch.view_as_complex(copy_rows(split_complex(src)))
    return copy_rows(src.byte()).bool() if src.dtype == torch.bool else copy_rows(src)
