"""Graph operations as plain values, since `torch.compile` cannot trace a native object."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _native

Operation: TypeAlias = tuple[
    str,  # name: the op in specs
    str | None,  # formula: that of an expression, over `x0`, `x1` and so on
    str | None,  # lhs_target; for an expression, its selectors, separated by commas
    str | None,  # rhs_target
    str | None,  # reducer
    tuple[str, ...],  # aggregators
    float,  # parameter: an aggregate's epsilon, or attention's negative slope or scale
    bool,  # has_bias
    bool,  # has_multiplier
    bool,  # returns_argmax
    bool,  # returns_weights
]
"""The arguments of `_native.Operation`. Building a `NamedTuple` would add 0.4 µs to each call."""


@functools.lru_cache(maxsize=1024)
def get_native(operation: Operation) -> _native.Operation:
    """Validates `operation`. The cache is bounded because `parameter` may differ in every call."""
    return _native.Operation(*operation)


def encode_operation(operation: Operation) -> tuple[Any, ...]:
    """As the arguments of an op, where `jit.trace` accepts no list of strings."""
    return *operation[:5], ",".join(operation[5]), *operation[6:]


def decode_operation(fields: Sequence[Any]) -> Operation:
    operation: Any = *fields[:5], tuple(fields[5].split(",")) if fields[5] else (), *fields[6:]
    return operation  # type: ignore[no-any-return]


def get_targets(operation: Operation) -> tuple[str | None, str | None]:
    return operation[2:4]


def get_parameter(operation: Operation) -> float:
    return operation[6]


def with_name(operation: Operation, name: str) -> Operation:
    return name, *operation[1:]


def without_reducer(operation: Operation) -> Operation:
    """The operation that returns the messages of `operation`, with a row for each edge."""
    return *operation[:4], "none", (), 0.0, False, False, False, False


def is_segment_softmax(operation: Operation) -> bool:
    return operation[0] == "segment_softmax"


def describe_message(
    op: str, reducer: str, lhs_target: str, rhs_target: str | None, returns_argmax: bool = False
) -> Operation:
    """`rhs_target` is None for a copy."""
    return op, None, lhs_target, rhs_target, reducer, (), 0.0, False, False, returns_argmax, False


def describe_expression(
    formula: str,
    selectors: str,
    reducer: str,
    returns_argmax: bool = False,
    returns_weights: bool = False,
) -> Operation:
    return (
        "expression",
        formula,
        selectors,
        None,
        reducer,
        (),
        0.0,
        False,
        False,
        returns_argmax,
        returns_weights,
    )


def describe_segment_op(name: str, reducer: str | None, returns_argmax: bool = False) -> Operation:
    """`name` is segment_reduce, scatter, or segment_softmax, which has no reducer."""
    return name, None, None, None, reducer, (), 0.0, False, False, returns_argmax, False


def describe_edge_softmax(norm_by: str) -> Operation:
    if norm_by not in ("dst", "src"):
        raise ValueError(f"norm_by: expected dst or src, found {norm_by!r}")
    return "edge_softmax", None, norm_by, None, None, (), 0.0, False, False, False, False


def describe_aggregate(target: str, aggregators: Sequence[str], epsilon: float) -> Operation:
    epsilon = epsilon if type(epsilon) is float else _convert_to_float(epsilon)
    names = tuple(aggregators)
    return "aggregate", None, target, None, None, names, epsilon, False, False, False, False


def describe_attention(
    score: str, parameter: float, has_bias: bool, has_multiplier: bool, returns_weights: bool
) -> Operation:
    parameter = parameter if type(parameter) is float else _convert_to_float(parameter)
    return (
        score,
        None,
        None,
        None,
        None,
        (),
        parameter,
        has_bias,
        has_multiplier,
        False,
        returns_weights,
    )


def _convert_to_float(value: float) -> float:
    """A 0-D array or tensor is mutable, and so is no cache key. The addition rejects a string."""
    return float(value + 0.0)


SEGMENT_SOFTMAX = describe_segment_op("segment_softmax", None)
SCATTER_SUM = describe_segment_op("scatter", "sum")
