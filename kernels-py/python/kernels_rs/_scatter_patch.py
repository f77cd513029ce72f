"""Installs `kernels_rs.torch_scatter` under the name `torch_scatter`, and removes it again."""

import importlib
import sys
from contextlib import AbstractContextManager, ExitStack
from types import ModuleType

_NAME = "torch_scatter"
_OP_NAMES = [
    *(f"scatter_{reduce}" for reduce in ("sum", "mul", "mean", "min", "max")),
    *(f"segment_{reduce}_coo" for reduce in ("sum", "mean", "min", "max")),
    *(f"segment_{reduce}_csr" for reduce in ("sum", "mean", "min", "max")),
    "gather_coo",
    "gather_csr",
]
"""The functions that `torch_scatter` also registers in `torch.ops.torch_scatter`."""

_active_patches: list[ExitStack] = []
"""Holds the undo stack while the patch is installed."""


def patch_torch_scatter() -> AbstractContextManager[object]:
    """Makes `import torch_scatter` give `kernels_rs.torch_scatter`, in every package.

    That covers its submodules, `importlib.util.find_spec`, `importlib.metadata.version` and
    `torch.ops.torch_scatter`. Call it before importing the packages that need it: one that has
    already imported a real `torch_scatter`, or found none, is not changed.

    It lasts until `unpatch_torch_scatter()`, or as `with patch_torch_scatter():` to the end of the
    block. While it lasts, patching again changes nothing.

    >>> with patch_torch_scatter():
    ...     from torch_scatter import scatter_add
    >>> scatter_add(torch.tensor([1, 5, 4]), torch.tensor([0, 0, 1]))
    tensor([6, 4])
    """
    undo = ExitStack()
    if _active_patches:
        return undo
    package = importlib.import_module(f".{_NAME}", __package__)
    from ._scatter_metadata import VersionFinder
    from ._scatter_script import register_script_builtins

    register_script_builtins(package)
    with ExitStack() as stack:
        _alias_modules(package, stack)
        _add_missing_ops(package, stack)
        finder = VersionFinder(_NAME, package.__version__)
        sys.meta_path.insert(0, finder)
        stack.callback(_remove_finder, finder)
        _active_patches.append(stack.pop_all())
    undo.callback(unpatch_torch_scatter)
    return undo


def unpatch_torch_scatter() -> None:
    """Undoes `patch_torch_scatter()`. Modules and functions that were imported keep working.

    >>> _ = patch_torch_scatter()
    >>> import torch_scatter
    >>> unpatch_torch_scatter()
    >>> torch_scatter is kernels_rs.torch_scatter
    True
    """
    while _active_patches:
        _active_patches.pop().close()


def _list_modules(package_name: str) -> list[str]:
    """The names of a package and of its submodules, if they are imported."""
    return [name for name in list(sys.modules) if f"{name}.".startswith(f"{package_name}.")]


def _pop_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _list_modules(_NAME)}


def _alias_modules(package: ModuleType, undo: ExitStack) -> None:
    undo.callback(sys.modules.update, _pop_modules())
    undo.callback(_pop_modules)
    for name in _list_modules(package.__name__):
        sys.modules[_NAME + name.removeprefix(package.__name__)] = sys.modules[name]


def _add_missing_ops(package: ModuleType, undo: ExitStack) -> None:
    """Sets attributes. Registered ops would abort a process that later loads the real library."""
    namespace = sys.modules["torch"].ops.torch_scatter
    functions = {name: getattr(package, name) for name in _OP_NAMES}
    for name, function in (functions | {"cuda_version": _get_cuda_version}).items():
        if not hasattr(namespace, name):
            setattr(namespace, name, function)
            undo.callback(vars(namespace).pop, name, None)


def _get_cuda_version() -> int:
    """-1 is the version of a build that links against no CUDA toolkit."""
    return -1


def _remove_finder(finder: object) -> None:
    sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
