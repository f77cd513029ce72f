"""Caches pure functions of an `edge_index`, which many layers call on each forward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._native import compute_fingerprint
from .._tracking import is_forward_mode
from . import eligibility
from .scope import cache

_DTYPES = (torch.int32, torch.int64, *eligibility.FLOAT_DTYPES)
_OPTION_TYPES = (type(None), bool, int, str, torch.dtype)


def call_cached(stock: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """`stock` returns a tuple of tensors and None. Each call gets its own copies."""
    values = [*arguments, *keywords.values()]
    if not _is_cacheable(values):
        return stock(*arguments, **keywords)
    tensors = [value for value in values if isinstance(value, Tensor)]
    results: list[Any] = []

    def create_entry() -> tuple[list[Any], int]:
        results.extend(stock(*arguments, **keywords))
        # A result that is one of the inputs is stored as that input's position.
        positions = {id(tensor): position for position, tensor in enumerate(tensors)}
        entry = [positions.get(id(result), result) for result in results]
        entry = [x.clone() if isinstance(x, Tensor) else x for x in entry]
        return entry, sum(x.nbytes for x in entry if isinstance(x, Tensor))

    fingerprint = compute_fingerprint([tensor.reshape(-1) for tensor in tensors])
    options = [(type(x), x.shape if isinstance(x, Tensor) else x) for x in values]
    key: Any = stock, fingerprint, torch.get_default_dtype(), *keywords, *options
    entry = cache.get_or_create(key, create_entry)
    return tuple(
        results or [x if x is None else tensors[x] if type(x) is int else x.clone() for x in entry]
    )


def _is_cacheable(values: list[Any]) -> bool:
    """Whether they are a large `edge_index`, and then plain options or one number for each edge."""
    if not values or not _is_constant(values[0]):
        return False
    if values[0].numel() < 2 * eligibility.MIN_EDGES_TO_CACHE or is_forward_mode():
        return False
    return all(type(x) in _OPTION_TYPES or (_is_constant(x) and x.dim() == 1) for x in values[1:])


def _is_constant(value: Any) -> bool:
    is_plain = type(value) is Tensor and value.layout is torch.strided and value.dtype in _DTYPES
    return is_plain and value.is_cpu and not value.requires_grad
