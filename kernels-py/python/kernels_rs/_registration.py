"""Registers the ops and `Graph` with PyTorch. A saved program names them before any call."""

import importlib
import sys

from ._graph import Graph


def register_with_torch() -> None:
    torch = sys.modules["torch"]
    if torch.__version__ >= "2.2":
        importlib.import_module("._tensors", __package__)
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals([Graph])
