"""Each public function, class and method has a docstring with an example, and each example runs."""

import doctest
import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import pytest
import torch

import kernels_rs
from kernels_rs import ops, torch_scatter

PUBLIC_MODULES = [kernels_rs, ops, torch_scatter]

# An example whose source matches a pattern is skipped without that package.
OPTIONAL_PACKAGES = {
    "dgl": r"\b(import|from) dgl\b|patch_dgl\(",
    "scipy": r"\b(import|from) scipy\b",
    "torch_geometric": r"\b(import|from) torch_geometric\b",
}


def list_public_names(module: ModuleType) -> list[str]:
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", "").startswith(module.__name__)
    ]


def iterate_public_objects() -> Iterator[tuple[str, Any]]:
    """Yields each function, class, method and property with its qualified name."""
    for module in PUBLIC_MODULES:
        for name in list_public_names(module):
            value = getattr(module, name)
            if callable(value):
                yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                for member_name, member in inspect.getmembers(value):
                    if not member_name.startswith("_") and (
                        callable(member) or inspect.isdatadescriptor(member)
                    ):
                        yield f"{module.__name__}.{name}.{member_name}", member


PUBLIC_OBJECTS = dict(iterate_public_objects())
DOCUMENTED_OBJECTS = PUBLIC_OBJECTS | {module.__name__: module for module in PUBLIC_MODULES}


def parse_examples(name: str) -> doctest.DocTest:
    value = DOCUMENTED_OBJECTS[name]
    module = value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))
    namespace = dict(vars(module)) if module else {}
    namespace |= {export: getattr(kernels_rs, export) for export in kernels_rs.__all__}
    namespace |= {"np": np, "torch": torch, "kernels_rs": kernels_rs}
    return doctest.DocTestParser().get_doctest(value.__doc__ or "", namespace, name, None, 0)


def get_example_source(name: str) -> str:
    return "".join(example.source for example in parse_examples(name).examples)


def test_discovery_finds_each_kind_of_public_object() -> None:
    names = "explain QType QType.scale Graph.sum Graph.from_dgl Expression.relu ops.u_mul_e_sum"
    expected = {f"kernels_rs.{name}" for name in [*names.split(), "torch_scatter.scatter"]}
    assert expected <= set(PUBLIC_OBJECTS)


def test_each_public_object_has_a_docstring() -> None:
    missing = [name for name, value in PUBLIC_OBJECTS.items() if not value.__doc__]
    assert missing == []


def test_each_public_callable_has_an_example() -> None:
    missing = [
        name
        for name, value in PUBLIC_OBJECTS.items()
        if callable(value) and not get_example_source(name)
    ]
    assert missing == []


@pytest.mark.parametrize("name", [name for name in DOCUMENTED_OBJECTS if get_example_source(name)])
def test_example_gives_its_documented_output(name: str) -> None:
    for package, pattern in OPTIONAL_PACKAGES.items():
        if re.search(pattern, get_example_source(name)):
            pytest.importorskip(package)
    report: list[str] = []
    result = doctest.DocTestRunner(verbose=False).run(parse_examples(name), out=report.append)
    assert result.failed == 0, "".join(report)
