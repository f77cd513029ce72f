"""The interface between a benchmark family and the runner.

A module in `families/` has `generate_cases(arguments, store)`, `TARGETS` by group, and `PEERS`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Case:
    group: str
    """The cases of a group share a target speedup."""
    name: str
    cli_arguments: list[str]
    """The arguments of `kernels bench FAMILY`, except for the file flags."""
    files: dict[str, str]
    """The path for each flag of the binary. Peers read the same files."""
    details: dict[str, Any] = field(default_factory=dict)
    """Additional parameters for the peers."""
    figure: str = "specialized"
    """The timing to read from the binary's report. Only the default and `command` are checked."""
    tolerance: float = 1e-3
    """The maximum difference from a peer's result, relative to that result's largest magnitude."""
    absolute_tolerance: float = 0
    """Added to the scaled `tolerance`; for example, one quantization step."""
    memory: bool = False
    """Whether to report peak memory."""
    family: str | None = None
    """The binary's family, if it is not the suite. The call then takes its default path."""


@dataclass
class Variant:
    """One peer implementation of a case, with its setup already done."""

    name: str
    call: Callable[[], Any]
    allocates: bool = True
    results: Callable[[Any], dict[str, Any]] = lambda returned: {"out": returned}
    """Maps the return value of `call` to arrays keyed by the binary's output names."""


@dataclass
class Peer:
    environment: str
    """`current`, `legacy` or `pyg`."""
    packages: list[str]
    variants: Callable[[Case], list[Variant]]
    """Returns an empty list for an unsupported case."""


def as_float64(result: Any) -> Array:
    """Flattens an array or a tensor of any dtype to float64."""
    plain = result.detach().double() if hasattr(result, "detach") else result
    return np.asarray(plain, np.float64).ravel()


def apply_layout(array: Array, layout: str | None) -> Array:
    """Returns the values of `array` misaligned for SIMD or with padded rows, as `layout` says."""
    if layout == "unaligned":
        view = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    elif layout == "strided":
        view = np.empty((len(array), 2 * array.shape[1] + 1), array.dtype)[:, : array.shape[1]]
    else:
        return array
    view[...] = array
    return view


class ArrayStore:
    """Writes arrays for the binary and the peers to read."""

    def __init__(self, directory: Path, name_pattern: str) -> None:
        self.directory, self.name_pattern = directory, name_pattern

    def is_selected(self, group: str, name: str) -> bool:
        """Whether a case will run, so that its input files are needed."""
        return re.search(self.name_pattern, f"{group} {name}") is not None

    def save(self, name: str, array: Array) -> str:
        path = self.directory / f"{name}.npy"
        np.save(path, array)
        return str(path)
