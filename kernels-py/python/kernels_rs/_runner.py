"""Runs an unmodified script with every patch that applies: PyG's, DGL's and torch_scatter's.

Each is applied when the script imports that package.
"""

import argparse
import atexit
import multiprocessing.spawn
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from ._dgl import patch_dgl
from ._import_hooks import call_after_import
from ._pyg import patch_pyg, report_pyg
from ._scatter_patch import patch_torch_scatter


class _ScatterImporter:
    """Applies the patch at the first `import torch_scatter`, whether or not that is installed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch_scatter":
            return None
        # PyG gives other gradients if it finds the package, so it must find what it would have.
        typing = sys.modules.get("torch_geometric.typing")
        if typing and not hasattr(typing, "WITH_TORCH_SCATTER") and not PathFinder.find_spec(name):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Selects the default module, which the patch replaces in `sys.modules`."""

    def exec_module(self, module: ModuleType) -> None:
        patch_torch_scatter()


class _Patches:
    """Unpickling it installs the import hooks, in a spawned process."""

    def __init__(self, allows_cuda: bool) -> None:
        self.allows_cuda = allows_cuda
        call_after_import("torch_geometric", lambda: patch_pyg(cuda=allows_cuda))
        call_after_import("dgl", lambda: patch_dgl(cuda=allows_cuda))
        sys.meta_path.insert(0, _ScatterImporter())
        get_data = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: get_data(name) | {__name__: self}

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return type(self), (self.allows_cuda,)


def _run_script(path: Path) -> None:
    """Unlike `runpy`, it leaves the script as `__main__`, which exit handlers may pickle from."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def main() -> None:
    parser = argparse.ArgumentParser("python -m kernels_rs", description=__doc__)
    add = parser.add_argument
    add("--report", action="store_true", help="at exit, print what each PyG layer fused")
    add("--cuda", action="store_true", help="take CUDA tensors too; this has not run on a GPU")
    add("command", nargs=argparse.PARSER, metavar="SCRIPT", help="a script and its arguments")
    options = parser.parse_args()
    script = Path(options.command[0])
    if not script.is_file():
        parser.error(f"cannot open {script}: no such file")

    _Patches(options.cuda)
    if options.report:
        atexit.register(lambda: print(report_pyg(), file=sys.stderr))
    sys.argv = options.command
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)
    _run_script(script.absolute())
