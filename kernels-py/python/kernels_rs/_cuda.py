"""What the extension asks of PyTorch for a call on CUDA tensors."""

import ctypes
import functools
import sys
from pathlib import Path

import torch


def _load_nvrtc() -> None:
    """PyTorch's wheels bring an NVRTC that suits the driver, but not onto the library path."""
    major = (torch.version.cuda or "").split(".")[0]
    for name in (f"libnvrtc-builtins.so.{major}.*", f"libnvrtc.so.{major}"):
        paths = (path for root in sys.path for path in Path(root).glob(f"nvidia/*/lib/{name}"))
        if path := next(paths, None):
            ctypes.CDLL(str(path))


_load_nvrtc()

# These are built-in functions, so a call from the extension runs no Python code. A build of
# PyTorch without CUDA lacks the first.
get_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
get_device = functools.cache(functools.partial(torch.device, "cuda"))
allocate = torch.empty
