"""The one way into the graph kernels."""

from __future__ import annotations

from typing import Protocol

from numpy import ndarray

import kernels_rs

from . import _native
from ._arrays import AnyArray, is_tensor
from ._groups import Groups, build_structure
from ._operation import Operation, get_native


class HasStructure(Protocol):
    """A `Graph`, whose own methods call `run`."""

    @property
    def _structure(self) -> _native.Structure: ...


def run(
    edges: HasStructure | Groups, operation: Operation, inputs: list[AnyArray]
) -> list[AnyArray]:
    """The outputs of `operation`. `inputs` are in the order of the native `input_names`."""
    for array in inputs:
        if type(array) is not ndarray and is_tensor(array):
            return kernels_rs._tensors.run(edges, operation, inputs)  # type: ignore[arg-type]
    structure = build_structure(edges) if isinstance(edges, Groups) else edges._structure
    return _native.forward(structure, get_native(operation), inputs, False)
