"""Runs a function once another package has been imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def call_after_import(name: str, callback: Callable[[], object]) -> None:
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _ImportHook(name, callback))
    else:
        callback()


@dataclass(eq=False)
class _ImportHook:
    """Returns the later finders' spec of a package, with one more step in its loader."""

    name: str
    callback: Callable[[], object]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in finders)), None)
        if spec is None or spec.origin is None:
            return spec
        loader: Any = spec.loader
        exec_module = loader.exec_module

        def exec_and_call(module: ModuleType) -> None:
            exec_module(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.callback()

        loader.exec_module = exec_and_call
        return spec
