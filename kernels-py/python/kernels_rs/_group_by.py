"""Reductions of the rows of a NumPy array, grouped by an index."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arrays import as_array, as_ids, is_tensor, join_complex, split_complex
from ._names import GroupReducer
from ._operation import describe_segment_op, get_native

_Kernel: TypeAlias = Callable[[NDArray[Any], NDArray[Any], int | None], NDArray[Any]]
"""Takes the values, the index and the number of groups."""

_ONE = np.ones(1, np.int64)
_SIGN_BIT = np.uint64(1 << 63)
_DEFAULT_SUM_DTYPES = {"b": np.int64, "i": np.int64, "u": np.uint64}
_BOOL_REDUCERS = {"any": "lor", "all": "land", "sum": "lor", "prod": "land"}


def group_by(
    values: ArrayLike,
    index: ArrayLike,
    reducer: GroupReducer = "sum",
    num_groups: int | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """Row `g` of the result reduces `values[index == g]` along its first axis.

    The result's dtype is that of the NumPy function of the same name: a sum of integers has 64
    bits, and their mean is float64. An empty group gets the reducer's identity, and a mean of 0.

    Args:
        values: a row for each element of `index`, of any dtype of numbers or bools.
        index: each row's group, from 0 up. It need not be sorted.
        reducer: sum, prod, mean, min, max, any or all; argmin or argmax, which give the first such
            row of `values`, or -1; or count, which gives each group's number of rows.
        num_groups: by default, the largest index plus one.
        dtype: for sum, prod and mean, the dtype that `values` is cast to, and that of the result.

    >>> group_by([2, 3, 5], [2, 0, 2])
    array([3, 0, 7])
    >>> group_by([[2.0, 1.0], [3.0, 4.0], [5.0, 0.0]], [1, 0, 1], "argmax").tolist()
    [[1, 1], [2, 0]]
    """
    if type(values) is not np.ndarray or not values.dtype.isnative:
        values = _convert_argument("values", values)
    if type(index) is not np.ndarray:
        index = _convert_argument("index", as_ids(index))
    if index.itemsize < 4 and index.dtype.kind in "iu":
        index = index.astype(np.int32)
    if dtype is not None:
        dtype = _native.parse_dtype("dtype", dtype)
    kernel, cast_dtype = _select_kernel(reducer, values.dtype, dtype)
    return kernel(values if cast_dtype is None else values.astype(cast_dtype), index, num_groups)


def _convert_argument(argument: str, value: Any) -> NDArray[Any]:
    if is_tensor(value):
        expected = "a NumPy array, as kernels_rs.torch_scatter groups tensors"
        raise TypeError(f"{argument}: expected {expected}, found {type(value).__name__}")
    return as_array(argument, value)


@functools.lru_cache(maxsize=1024)
def _select_kernel(
    reducer: str, input_dtype: np.dtype[Any], requested_dtype: str | None
) -> tuple[_Kernel, np.dtype[Any] | None]:
    """Also returns the dtype that the values must be cast to, unless they have it."""
    if reducer not in get_args(GroupReducer):
        expected = ", ".join(get_args(GroupReducer))
        raise ValueError(f"reducer: expected one of {expected}, found {reducer!r}")
    dtype = _resolve_dtype(reducer, input_dtype, requested_dtype)
    cast_dtype = None if dtype == input_dtype else dtype
    if reducer == "count":
        return functools.partial(_count_rows, _create_scatter("sum")), None
    if dtype.kind == "b":
        reducer = _BOOL_REDUCERS.get(reducer, reducer)
    if dtype.kind == "c" and reducer == "prod":
        return _multiply_complex, cast_dtype
    kernel = _create_scatter(reducer)
    if dtype.kind == "c":
        if reducer not in ("sum", "mean"):
            raise TypeError(f"values: expected a real dtype for {reducer}, found {dtype}")
        return functools.partial(_add_complex, kernel), cast_dtype
    if dtype == np.uint64:
        return functools.partial(_reduce_uint64, kernel, reducer), cast_dtype
    return kernel, cast_dtype


def _resolve_dtype(reducer: str, dtype: np.dtype[Any], requested: str | None) -> np.dtype[Any]:
    """The dtype that the values are reduced in."""
    if dtype.kind not in "biufcV" and reducer != "count":
        raise TypeError(f"values: expected an array of numbers, found dtype {dtype}")
    if requested is not None:
        if reducer not in ("sum", "prod", "mean"):
            raise ValueError(f"dtype: expected none for {reducer}, found {requested}")
        if reducer == "mean" and np.dtype(requested).kind in "biu":
            raise TypeError(f"dtype: expected a float or complex dtype for mean, found {requested}")
        return np.dtype(requested)
    if reducer in ("any", "all"):
        return np.dtype(bool)
    if reducer in ("sum", "prod"):
        return np.dtype(_DEFAULT_SUM_DTYPES.get(dtype.kind, dtype))
    return np.dtype(np.float64) if reducer == "mean" and dtype.kind in "biu" else dtype


def _create_scatter(reducer: str) -> _Kernel:
    operation = describe_segment_op("scatter", reducer.removeprefix("arg"), reducer[:3] == "arg")
    return functools.partial(_native.reduce_groups, get_native(operation))


def _count_rows(
    add: _Kernel, values: NDArray[Any], index: NDArray[Any], num_groups: int | None
) -> NDArray[Any]:
    shape = values.shape[:1]
    # `np.broadcast_to` takes several times as long as a small call.
    return add(np.ndarray(shape, _ONE.dtype, _ONE, 0, (0,) * len(shape)), index, num_groups)


def _reduce_uint64(
    kernel: _Kernel, reducer: str, values: NDArray[Any], index: NDArray[Any], num_groups: int | None
) -> NDArray[Any]:
    """As int64, which wraps alike, and has the same order once the sign bit is flipped."""
    if reducer in ("sum", "prod"):
        return kernel(values.view(np.int64), index, num_groups).view(np.uint64)
    result = kernel((values ^ _SIGN_BIT).view(np.int64), index, num_groups)
    return result.view(np.uint64) ^ _SIGN_BIT if reducer in ("min", "max") else result


def _add_complex(
    kernel: _Kernel, values: NDArray[Any], index: NDArray[Any], num_groups: int | None
) -> NDArray[Any]:
    parts = split_complex(values) if values.ndim else values
    result: NDArray[Any] = join_complex(kernel(parts, index, num_groups))
    return result


def _multiply_complex(
    values: NDArray[Any], index: NDArray[Any], num_groups: int | None
) -> NDArray[Any]:
    def multiply(column: NDArray[Any]) -> NDArray[Any]:
        factors = column.astype(np.complex128, copy=False)
        products = _native.multiply_complex_groups(factors, index, num_groups)
        return products.astype(values.dtype, copy=False)

    if values.ndim <= 1:
        return multiply(values)
    if 0 in values.shape[1:]:
        return _add_complex(_create_scatter("sum"), values, index, num_groups)
    return np.apply_along_axis(multiply, 0, values)
