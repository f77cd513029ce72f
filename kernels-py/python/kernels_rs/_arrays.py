"""Telling arrays apart, without importing PyTorch."""

import sys
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

AnyArray: TypeAlias = Any
"""A NumPy array, a CPU or CUDA tensor, or anything with DLPack or the buffer protocol."""

Array = TypeVar("Array", bound=Any)
"""The same, where a result is of its input's kind."""


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_scipy_sparse(array: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(array))


def check_dense(argument: str, value: object) -> None:
    if value is None or is_scipy_sparse(value) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{argument}: expected a dense array, found {type(value).__name__}")


def as_array(argument: str, value: Any) -> NDArray[Any]:
    """Converts what the extension cannot borrow. Copies only misaligned or swapped bytes."""
    check_dense(argument, value)
    only_has_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array = np.from_dlpack(value) if only_has_dlpack else np.asarray(value)
    is_aligned = array.flags.aligned and not any(
        stride % array.itemsize for stride in array.strides
    )
    if is_aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def as_bools(array: AnyArray) -> AnyArray:
    """A copy whose bytes are all 0 or 1. A view of other memory may hold any."""
    if is_tensor(array):
        return array.view(sys.modules["torch"].uint8) != 0
    return np.asarray(array.view(np.uint8) != 0)


def split_complex(array: AnyArray) -> AnyArray:
    """A view with a last axis for the real and the imaginary part."""
    if is_tensor(array):
        return sys.modules["torch"].view_as_real(array.resolve_conj())
    return array[..., None].view(array.real.dtype)


def join_complex(parts: AnyArray) -> AnyArray:
    """The inverse of `split_complex`, for a contiguous array."""
    if is_tensor(parts):
        return sys.modules["torch"].view_as_complex(parts)
    return parts.view(f"c{2 * parts.itemsize}")[..., 0]


def as_ids(ids: AnyArray) -> AnyArray:
    """NumPy would make floats of an empty list, and PyG's `Index` only wraps a tensor."""
    if isinstance(ids, (list, tuple, range)):
        return ids or np.empty(0, np.int64)
    return ids.as_tensor() if hasattr(type(ids), "as_tensor") else ids
