"""The patch of PyTorch Geometric. Importing it imports neither that nor PyTorch."""

from .patch import patch_pyg, unpatch_pyg
from .report import report_pyg

__all__ = ["patch_pyg", "report_pyg", "unpatch_pyg"]
