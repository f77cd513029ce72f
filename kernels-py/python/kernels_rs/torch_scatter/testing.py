"""The parameter lists that test suites import from `torch_scatter.testing`."""

from typing import Any

import torch

reductions = ["sum", "add", "mean", "min", "max"]
grad_dtypes = [torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, *grad_dtypes, torch.int32, torch.int64]
devices = [torch.device(name) for name in ["cpu", *["cuda:0"] * torch.cuda.is_available()]]


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    """Converts `x` to a tensor of `dtype` on `device`, unless it is None.

    >>> tensor([1.5, 2.0], torch.int64, torch.device("cpu"))
    tensor([1, 2])
    """
    if x is None:
        return None
    return torch.tensor(x).to(device, dtype)
