"""Rows grouped without a graph."""

from __future__ import annotations

from typing import NamedTuple

from . import _native
from ._arrays import AnyArray, as_ids


class Groups(NamedTuple):
    """Only a description, so that `torch.compile` can trace it."""

    kind: str
    """What `ids` holds: the groups' `lengths` or `offsets`, or an `index` with each row's group."""
    ids: AnyArray
    num_groups: int | None
    """For an index, None stands for its largest value plus one."""


def build_structure(groups: Groups) -> _native.Structure:
    if groups.kind == "lengths":
        return _native.Structure.from_lengths(as_ids(groups.ids))
    if groups.kind == "offsets":
        return _native.Structure.from_offsets(as_ids(groups.ids))
    return _native.Structure.from_index(as_ids(groups.ids), groups.num_groups)
