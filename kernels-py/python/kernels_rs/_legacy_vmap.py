"""Kernel calls on the batches of `is_grads_batched=True` and `jacobian(..., vectorize=True)`.

These use an older `vmap` than `torch.func`, which takes no batching rule from Python. It runs an op
without one once for each sample, on plain tensors and under autograd, so that op can call back.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._C import _has_storage
from torch._C._functorch import is_functorch_wrapped_tensor

from ._native import MAX_OPERANDS

_callbacks: dict[int, Callable[..., Tensor]] = {}
_LIBRARY = torch.library.Library("kernels_rs", "FRAGMENT")
# The fallback takes no list of tensors. A backward call has its operands and `grad`.
_SAMPLES = ", ".join(f"Tensor? sample{index}=None" for index in range(1, MAX_OPERANDS + 1))
_LIBRARY.define(f"run_callback(int key, Tensor sample0, {_SAMPLES}) -> Tensor")
_LIBRARY.impl(
    "run_callback", lambda key, *samples: _callbacks[key](*samples), "CompositeImplicitAutograd"
)


def is_legacy_batched(tensor: Tensor) -> bool:
    if _has_storage(tensor):
        return False
    return tensor.layout is torch.strided and not is_functorch_wrapped_tensor(tensor)


def map_samples(function: Callable[..., Tensor], tensors: Sequence[Tensor]) -> Tensor:
    """`function(*tensors)` for each sample of the batched `tensors`."""
    batches = {index: tensor for index, tensor in enumerate(tensors) if is_legacy_batched(tensor)}

    def run_sample(*samples: Tensor) -> Tensor:
        arguments = dict(enumerate(tensors)) | dict(zip(batches, samples, strict=True))
        return function(*arguments.values())

    key = id(run_sample)
    _callbacks[key] = run_sample
    try:
        result: Tensor = torch.ops.kernels_rs.run_callback(key, *batches.values())
    finally:
        del _callbacks[key]
    return result
