"""The interface between a GPU benchmark family and the runner."""

import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

Call = Callable[[], Any]
"""Queues work on the current stream, and returns a tensor or a sequence of them."""


@dataclass
class Selection:
    device: torch.device
    name_pattern: str
    quick: bool
    seed: int

    def is_selected(self, group: str, name: str) -> bool:
        """Whether a case will run, so that its input data is needed."""
        return re.search(self.name_pattern, f"{group} {name}") is not None


@dataclass
class Case:
    group: str
    """The cases of a group share a target ratio."""
    name: str
    ours: Call
    peers: dict[str, Call]
    """Each peer's setup is already done, or is done by its first call."""
    tolerance: float = 1e-3
    """The maximum difference from a peer's result, relative to that result's largest magnitude."""
    absolute_tolerance: float = 0
    """Added to the scaled `tolerance`; for example, one quantization step."""
    bytes_moved: int | None = None
    """If given, the ratio is the achieved fraction of copy bandwidth, not a speedup over a peer."""
    unchecked: Collection[str] = ()
    """Peers that are timed but compute something else, such as the same op in another dtype."""
    reference: Call | None = None
    """A result to check against that is not timed."""
    enter_ours: Callable[[], AbstractContextManager[object]] = nullcontext
    """The context of all calls of `ours`, such as a patch. Entering it is not timed."""
