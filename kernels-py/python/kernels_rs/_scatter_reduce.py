"""torch_scatter's reductions, by an index or by offsets."""

import math
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from ._arrays import split_complex
from ._groups import Groups
from ._operation import describe_segment_op
from ._run import run
from ._scatter import (
    Layout,
    check_out,
    create_layout,
    get_last_axis,
    index_from_offsets,
    is_concrete,
    is_readable,
    pad_empty_offsets,
    read_bounds,
)
from ._scatter_arithmetic import average_integers, sum_floats
from ._tracking import is_differentiated

Reduce: TypeAlias = Literal["sum", "add", "mul", "mean", "min", "max", "prod", "amin", "amax"]
"""The last three are PyTorch's names, which PyG's `segment` passes through."""

_REDUCERS = {
    "sum": "sum",
    "add": "sum",
    "mul": "prod",
    "mean": "mean",
    "min": "min",
    "max": "max",
    "prod": "prod",
    "amin": "min",
    "amax": "max",
}
_IDENTITIES = {"min": math.inf, "max": -math.inf}
_NARROW_INTEGERS = frozenset([torch.bool, torch.uint8, torch.int8, torch.int16])
_INTEGERS = _NARROW_INTEGERS | {torch.int32, torch.int64}


def reduce_by_index(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    reduce: Reduce,
    with_argmax: bool = False,
    is_floor: bool = True,
) -> list[Tensor]:
    """The result, and then the argmax if requested. `is_floor` rounds an integer mean down."""
    layout, reducer = create_layout(src, index, dim, out, dim_size), _get_reducer(reduce)
    dtype = src.dtype
    if dtype.is_complex:
        return [_reduce_complex(layout, src, out, reducer)]
    if reducer == "mean" and dtype in _INTEGERS:
        mean = average_integers(layout, src, out, is_floor)
        return [mean.to(dtype) if out is None else out.copy_(mean)]
    if out is not None:
        return _reduce_into(layout, src, out, reducer)
    outputs = layout.run(describe_segment_op("scatter", reducer, with_argmax), _widen(src))
    return _finish_outputs(outputs, dtype, reducer, layout.length)


def reduce_by_offsets(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduce: Reduce, with_argmax: bool = False
) -> list[Tensor]:
    """The result, and then the argmax if requested."""
    dim, reducer = get_last_axis("indptr", indptr, src), _get_reducer(reduce)
    dtype, indptr = src.dtype, pad_empty_offsets(indptr)
    if dtype.is_complex:
        _check_complex_reducer(reducer, dtype)
        parts = _reduce_segments(split_complex(src), indptr, dim, reducer, False)
        outputs = [torch.view_as_complex(parts[0])]
    else:
        outputs = _reduce_segments(_widen(src), indptr, dim, reducer, with_argmax)
        outputs = _finish_outputs(outputs, dtype, reducer, src.shape[dim])
    if out is not None:
        check_out(out, dtype, list(outputs[0].shape))
        outputs[0] = out.copy_(outputs[0])
    return outputs


def _get_reducer(reduce: str) -> str:
    if reduce not in _REDUCERS:
        raise ValueError(f"reduce: expected one of {', '.join(_REDUCERS)}, found {reduce!r}")
    return _REDUCERS[reduce]


def _check_complex_reducer(reducer: str, dtype: torch.dtype) -> None:
    if reducer not in ("sum", "mean"):
        raise TypeError(f"src: expected a real dtype for {reducer}, found {dtype}")


def _widen(src: Tensor) -> Tensor:
    return src.long() if src.dtype in _NARROW_INTEGERS else src


def _finish_outputs(
    outputs: list[Tensor], dtype: torch.dtype, reducer: str, length: int
) -> list[Tensor]:
    """Undoes `_widen`, and treats a max of only -inf, or a min of only inf, as an empty group."""
    result = outputs[0]
    if dtype in _NARROW_INTEGERS:
        return [result.to(dtype), *outputs[1:]]
    if reducer not in _IDENTITIES or not dtype.is_floating_point:
        return outputs
    if is_concrete(result):
        # Fast paths that allocate no mask.
        if len(outputs) == 1 and not is_differentiated(result):
            posinf, neginf = (math.inf, 0.0) if reducer == "max" else (0.0, -math.inf)
            return [result.nan_to_num_(math.nan, posinf, neginf)]
        if result.is_cpu and math.isfinite(result.detach().sum()):
            return outputs
    is_empty = result == _IDENTITIES[reducer]
    argmax = [output.masked_fill(is_empty, length) for output in outputs[1:]]
    return [result.masked_fill(is_empty, 0), *argmax]


def _reduce_complex(layout: Layout, src: Tensor, out: Tensor | None, reducer: str) -> Tensor:
    _check_complex_reducer(reducer, src.dtype)
    layout.append_feature_axis()
    if out is None:
        parts = layout.run(describe_segment_op("scatter", reducer), split_complex(src))[0]
        return torch.view_as_complex(parts)
    parts = sum_floats(layout, split_complex(src), split_complex(out), reducer == "mean")
    return out.copy_(torch.view_as_complex(parts))


def _reduce_into(layout: Layout, src: Tensor, out: Tensor, reducer: str) -> list[Tensor]:
    """Reduces with `out` as the initial values. A max or min also returns its argmax."""
    is_extremum = reducer in _IDENTITIES
    operation = describe_segment_op("scatter", reducer, is_extremum)
    if src.is_floating_point() and reducer == "prod":
        groups, rows = layout.prepend_rows(src, out)
        return [out.copy_(layout.restore_shape(run(groups, operation, [rows])[0], layout.count))]
    if src.is_floating_point() and not is_extremum:
        return [out.copy_(sum_floats(layout, src, out, reducer == "mean"))]

    outputs = layout.run(operation, _widen(src))
    result = outputs[0].to(src.dtype)
    if not is_extremum:
        # Integer sums and products wrap, so narrowing `result` first changes nothing.
        return [out.mul_(result) if reducer == "prod" else out.add_(result)]
    is_better = (result > out if reducer == "max" else result < out) | result.isnan()
    wins = is_better & (outputs[1] < layout.length)
    return [out.copy_(torch.where(wins, result, out)), torch.where(wins, outputs[1], layout.length)]


def _reduce_segments(
    src: Tensor, indptr: Tensor, dim: int, reducer: str, with_argmax: bool
) -> list[Tensor]:
    length, count = src.shape[dim], indptr.shape[-1] - 1
    if dim == 0 and is_readable(indptr):
        start, end = read_bounds(indptr)
        if 0 <= start <= end <= length:
            groups = Groups("offsets", indptr - start if start else indptr, count)
            operation = describe_segment_op("segment_reduce", reducer, with_argmax)
            outputs = run(groups, operation, [src if end - start == length else src[start:end]])
            if with_argmax:
                argmax = outputs[1]
                outputs[1] = (argmax + start if start else argmax).masked_fill(argmax < 0, length)
            return outputs
    layout = Layout(src.shape, index_from_offsets(indptr, length), dim, count + 2)
    outputs = layout.run(describe_segment_op("scatter", reducer, with_argmax), src)
    return [output.narrow(dim, 1, count).contiguous() for output in outputs]
