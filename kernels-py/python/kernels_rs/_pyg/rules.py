"""How each op that can be fused acts on nodes.

A rule takes the op, its arguments with nodes for lazy tensors, and its keywords. It returns a node
or a tensor, or None if the op must run on stored tensors.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from .._expression import Expression, as_expression
from .node import Node

Rule: TypeAlias = Callable[[Any, list[Any], dict[str, Any]], Node | Tensor | None]

_MAX_OPERATION_COUNT = 24
"""Higher derivatives add operands, and must stay within the limit of an expression."""
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _apply_function(function: Callable[..., Expression], arguments: Sequence[Any]) -> Node | None:
    """An elementwise function of nodes, tensors and numbers."""
    arguments = _promote_arguments(arguments)
    first = next((argument for argument in arguments if isinstance(argument, Node)), None)
    if first is None or _is_widened(first):
        return None
    shape, operands = list(first.shape), []
    for argument in arguments:
        operand = _convert_argument(first, argument)
        if operand is None:
            return None
        for axis, size in enumerate(operand.shape if isinstance(operand, Node) else ()):
            if size != 1 and shape[axis] not in (1, size):
                return None
            shape[axis] = shape[axis] if size == 1 else size
        operands.append(operand)
    node = first.create_function(function, operands, shape)
    return node if node.operation_count <= _MAX_OPERATION_COUNT and 0 not in shape else None


def _is_widened(node: Node) -> bool:
    """CUDA's autocast widens the inputs of sums and of several functions."""
    return node.device.type == "cuda" and torch.is_autocast_enabled()


def _promote_arguments(arguments: Sequence[Any]) -> Sequence[Any]:
    """Widens a half-precision node that meets f32, as happens under autocast."""

    def is_f32(x: Any) -> bool:
        is_array = isinstance(x, Node) or (type(x) in _PLAIN_TYPES and x.dim() > 0)
        return is_array and x.dtype == torch.float32

    def widen_node(x: Any) -> Any:
        if not isinstance(x, Node) or x.dtype.itemsize > 2:
            return x
        node = x.create_function(operator.pos, [x], x.shape)
        node.dtype = torch.float32
        return node

    return list(map(widen_node, arguments)) if any(map(is_f32, arguments)) else arguments


def _convert_argument(first: Node, argument: Any) -> Node | float | None:
    """A node of the rank of `first`, or a constant."""
    rank, edge_count = len(first.shape), first.shape[0]
    if type(argument) in (int, float):
        return float(argument)
    if isinstance(argument, Node):
        is_aligned = argument.scope is first.scope and len(argument.shape) == rank
        if not is_aligned or argument.dtype != first.dtype:
            return None
        return argument if torch.is_grad_enabled() else argument.detach()
    if type(argument) not in _PLAIN_TYPES or argument.layout is not torch.strided:
        return None
    if (argument.dtype, argument.device) != (first.dtype, first.device) or argument.dim() > rank:
        return None
    shape = (*[1] * (rank - argument.dim()), *argument.shape)
    if shape[0] == 1:
        return first.create_operand("shared", argument.reshape(shape[1:]), shape)
    # PyTorch's result would be column-major too, which changes the mask of a later dropout.
    if shape[0] != edge_count or 0 < argument.stride(0) < argument.stride(-1) * (shape[-1] > 1):
        return None
    return first.create_operand("edge", argument, shape)


def _define_function(function: Callable[..., Expression], arity: int) -> Rule:
    def apply(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
        if len(arguments) != arity or (keywords and keywords != {"inplace": False}):
            return None
        return _apply_function(function, arguments)

    return apply


def _apply_leaky_relu(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    slope = keywords.get("negative_slope")
    if len(arguments) != 1 or keywords.get("inplace") or type(slope) not in (int, float):
        return None
    return _apply_function(Expression.leaky_relu, [arguments[0], slope])


def _apply_gelu(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    is_exact = len(arguments) == 1 and keywords in ({}, {"approximate": "none"})
    return _apply_function(Expression.gelu, arguments) if is_exact else None


def _apply_power(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    """Other exponents have special cases in PyTorch's derivative."""
    if keywords or len(arguments) != 2 or type(arguments[1]) not in (int, float):
        return None
    return _apply_function(Expression.pow, arguments) if arguments[1] in (2, 3) else None


def _apply_dropout(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    probability = keywords.get("p")
    if len(arguments) != 1 or not isinstance(arguments[0], Node) or probability is None:
        return None
    is_identity = probability == 0 or (0 < probability <= 1 and not keywords.get("training", True))
    return arguments[0] if is_identity else None


def _apply_contiguous(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    is_identity = len(arguments) == 1 and not keywords and isinstance(arguments[0], Node)
    return arguments[0] if is_identity else None


def _apply_detach(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    if not (arguments and isinstance(base := arguments[0], Node)):
        return None
    view = base.create_function(None, [base], base.shape)
    view.base, view.create_view = base, Tensor.detach
    return view


def _apply_sum(_: Any, arguments: list[Any], keywords: dict[str, Any]) -> Tensor | None:
    """A sum over the last axis is stored at once, as it is narrow and costly to repeat."""
    options = dict(zip(("input", "dim", "keepdim"), arguments, strict=False)) | keywords
    node, dim, keepdim = (
        options.pop("input"),
        options.pop("dim", None),
        options.pop("keepdim", False),
    )
    if options or not isinstance(node, Node) or len(node.shape) < 2 or type(dim) is not int:
        return None
    if dim not in (-1, len(node.shape) - 1) or _is_widened(node):
        return None
    total = node.create_function(_sum_last_axis, [node], (*node.shape[:-1], 1))
    sums = total.reduce("none", reason="`sum`")
    return sums if keepdim else sums.squeeze(-1)


def _sum_last_axis(terms: Expression) -> Expression:
    return terms.sum(-1, keepdim=True)


def _apply_reshape(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Node | None:
    """Any op that changes only the shape, if it keeps the edge axis."""
    if not (arguments and isinstance(base := arguments[0], Node)):
        return None
    if base.requires_grad and not torch.is_grad_enabled():
        return None
    if function is Tensor.__getitem__ and not _only_adds_axes(arguments[1]):
        return None
    template = torch.empty(tuple(base.shape), dtype=base.dtype, device="meta")
    result = function(template, *arguments[1:], **keywords)
    shape = tuple(result.shape)
    if shape[:1] != (base.shape[0],) or result.dtype != base.dtype:
        return None
    if shape == (*base.shape, 1):
        view = base.create_function(functools.partial(Expression.unsqueeze, dim=-1), [base], shape)
    elif (*shape, 1) == tuple(base.shape):
        view = base.create_function(functools.partial(Expression.squeeze, dim=-1), [base], shape)
    elif shape == tuple(base.shape):
        view = base.create_function(operator.pos, [base], shape)
    elif base.selector is not None:
        view = base.create_function(operator.pos, [base], shape)
        view.selector = base.selector
    else:
        return None
    view.base, view.create_view = base, lambda tensor: tensor.view(shape)
    return view


def _only_adds_axes(index: Any) -> bool:
    items = index if type(index) is tuple else (index,)
    return all(x is None or x is ... or (type(x) is slice and x == slice(None)) for x in items)


def _swap_arguments(function: Callable[[Any, Any], Any]) -> Callable[..., Expression]:
    return lambda right, left: function(as_expression(left), right)


_UNARY_NAMES = "neg abs sqrt rsqrt square reciprocal exp log relu sigmoid tanh silu erfc"
_BINARY_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "add __add__ __radd__": operator.add,
    "sub subtract __sub__": operator.sub,
    "mul multiply __mul__ __rmul__": operator.mul,
    "div divide true_divide __truediv__": operator.truediv,
    "__rsub__": _swap_arguments(operator.sub),
    "__rdiv__ __rtruediv__": _swap_arguments(operator.truediv),
}
_RULES_BY_NAMES: dict[str, Rule] = {
    **{name: _define_function(getattr(Expression, name), 1) for name in _UNARY_NAMES.split()},
    **{names: _define_function(function, 2) for names, function in _BINARY_FUNCTIONS.items()},
    "__neg__": _define_function(Expression.neg, 1),
    "pow __pow__": _apply_power,
    "leaky_relu": _apply_leaky_relu,
    "gelu": _apply_gelu,
    "contiguous": _apply_contiguous,
    "detach": _apply_detach,
    "sum": _apply_sum,
    "view reshape flatten unflatten squeeze unsqueeze __getitem__": _apply_reshape,
}
RULES: dict[Any, Rule] = {
    getattr(namespace, name): rule
    for names, rule in _RULES_BY_NAMES.items()
    for name in names.split()
    for namespace in (torch, Tensor, F)
    if hasattr(namespace, name)
} | {F.dropout: _apply_dropout}
