"""The scatters that take more than one kernel call, computed without narrow intermediates."""

import math

import torch
from torch import Tensor

from ._operation import SCATTER_SUM
from ._scatter import Layout, is_readable

_OVERFLOW_SCALE = 2.0**-32
"""A group has fewer than 2**32 rows, so a sum of finite values times this is finite."""


def sum_floats(layout: Layout, src: Tensor, out: Tensor, is_mean: bool) -> Tensor:
    """`out` plus each group's sum, divided by the group's size if `is_mean`. At least f32."""
    dtype = torch.promote_types(src.dtype, torch.float32)
    src = src.to(dtype)
    sizes = layout.sizes().clamp(min=1) if is_mean else None

    def compute(rows: Tensor, initial: Tensor) -> Tensor:
        total = layout.run(SCATTER_SUM, rows)[0] + initial
        return total if sizes is None else total / sizes

    result = compute(src, out)
    if is_readable(result) and math.isfinite(result.detach().sum()):
        return result
    # A partial sum may have overflowed where the result does not. Scaling by 2**k is exact.
    rescaled = compute(src * _OVERFLOW_SCALE, out.to(dtype) * _OVERFLOW_SCALE) / _OVERFLOW_SCALE
    return torch.where(result.isfinite(), result, rescaled)


def average_integers(layout: Layout, src: Tensor, out: Tensor | None, is_floor: bool) -> Tensor:
    """`out` plus each group's sum, over the group's size, rounded down or toward zero. In i64."""
    sizes = layout.sizes().clamp(min=1).long()
    operands = [src] if out is None else [src, out]

    def sum_groups(rows: Tensor, initial: Tensor | None = None) -> Tensor:
        total = layout.run(SCATTER_SUM, rows.long())[0]
        return total if initial is None else total + initial

    if src.dtype != torch.int64 or all([_fits_in_i32(operand) for operand in operands]):
        return sum_groups(*operands).div(sizes, rounding_mode="floor" if is_floor else "trunc")
    # Long division of the total, in two digits of 32 bits.
    high = sum_groups(*[operand >> 32 for operand in operands])
    low = sum_groups(*[operand & 0xFFFFFFFF for operand in operands])
    rest = ((high % sizes) << 32) + low % sizes
    floor = ((high // sizes) << 32) + low // sizes + rest // sizes
    return floor if is_floor else floor + ((floor < 0) & (rest % sizes != 0))


def _fits_in_i32(values: Tensor) -> bool:
    """False if Python may not branch on `values`."""
    if not is_readable(values) or not values.numel():
        return False
    lowest, highest = values.aminmax()
    return int(lowest) >= -(2**31) and int(highest) < 2**31
