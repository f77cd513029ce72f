"""Lazy expressions. They record operations; the extension parses, checks and runs them."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from ._arrays import AnyArray, is_tensor
from ._native import MAX_NODES, MAX_OPERANDS

ExpressionLike: TypeAlias = Any
"""An `Expression`, a number, or a 0-D array or tensor, which is `shared`."""

_SELECTOR_NAMES = "src(), dst(), edge() or shared()"
_TANH_GELU = "0.5*{0}*(1+tanh(0.7978845608028654*({0}+0.044715*{0}**3)))"


def _define_unary(template: str) -> Callable[[Expression], Expression]:
    def method(self: Expression) -> Expression:
        return Expression(template, (self,))

    method.__doc__ = f"`{template.format('self')}`"
    return method


def _define_binary(template: str) -> Callable[[Expression, ExpressionLike], Expression]:
    def method(self: Expression, other: ExpressionLike) -> Expression:
        return Expression(template, (self, _as_argument(other)))

    method.__doc__ = f"`{template.format('self', 'other')}`"
    return method


class Expression:
    """A function of arrays that has not run yet. `src`, `dst`, `edge` and `shared` create one.

    Its operators and methods have PyTorch's names, values and derivatives, and the functions of
    the same names in `torch` and `torch.nn.functional` accept it. Feature shapes broadcast as in
    NumPy. A comparison gives 1 or 0. It is immutable, and reads its arrays only when it is run.

    >>> g = Graph([0, 1], [0, 0], 2, 1)
    >>> g.sum((src(np.array([1.0, 5.0])) - dst(np.array([2.0]))).relu() + 1).tolist()
    [5.0]
    """

    __slots__ = ("_arguments", "_is_operand", "_template")

    def __init__(self, template: str, arguments: tuple[Any, ...], is_operand: bool = False) -> None:
        """`template` is a formula with a placeholder for each of `arguments`, which are expressions
        or floats. An operand has its selector as `template`, and its array as the one argument."""
        self._template = template
        self._arguments = arguments
        self._is_operand = is_operand

    add = __add__ = _define_binary("{0}+{1}")
    sub = __sub__ = _define_binary("{0}-{1}")
    mul = __mul__ = _define_binary("{0}*{1}")
    div = __truediv__ = _define_binary("{0}/{1}")
    __radd__ = _define_binary("{1}+{0}")
    __rsub__ = _define_binary("{1}-{0}")
    __rmul__ = _define_binary("{1}*{0}")
    __rtruediv__ = _define_binary("{1}/{0}")
    __rpow__ = _define_binary("{1}**{0}")
    lt = __lt__ = _define_binary("{0}<{1}")
    le = __le__ = _define_binary("{0}<={1}")
    gt = __gt__ = _define_binary("{0}>{1}")
    ge = __ge__ = _define_binary("{0}>={1}")
    eq = __eq__ = _define_binary("{0}=={1}")  # type: ignore[assignment]
    ne = __ne__ = _define_binary("{0}!={1}")  # type: ignore[assignment]
    logical_and = __and__ = __rand__ = _define_binary("where({0},{1}!=0,0)")
    logical_or = __or__ = __ror__ = _define_binary("where({0},1,{1}!=0)")
    logical_not = __invert__ = _define_unary("{0}==0")
    minimum = _define_binary("min({0},{1})")
    maximum = _define_binary("max({0},{1})")
    neg = __neg__ = _define_unary("-{0}")
    abs = __abs__ = _define_unary("abs({0})")
    sqrt = _define_unary("sqrt({0})")
    rsqrt = _define_unary("1/sqrt({0})")
    square = _define_unary("{0}*{0}")
    reciprocal = _define_unary("1/{0}")
    exp = _define_unary("exp({0})")
    log = _define_unary("log({0})")
    relu = _define_unary("relu({0})")
    sigmoid = _define_unary("sigmoid({0})")
    tanh = _define_unary("tanh({0})")
    silu = _define_unary("silu({0})")
    erfc = _define_unary("erfc({0})")

    def pow(self, exponent: ExpressionLike) -> Expression:
        """`self ** exponent`

        >>> x = np.float32([-2, 3])
        >>> elementwise(lambda x: x.pow(2), x).tolist()
        [4.0, 9.0]
        """
        return Expression("{0}**{1}", (self, _as_argument(exponent)))

    __pow__ = pow

    def __pos__(self) -> Expression:
        return self

    def leaky_relu(self, negative_slope: ExpressionLike = 0.01) -> Expression:
        """`self` where it is positive, and `self * negative_slope` elsewhere.

        >>> x = np.float32([-2, 3])
        >>> elementwise(lambda x: x.leaky_relu(0.25), x).tolist()
        [-0.5, 3.0]
        """
        return Expression("leaky_relu({0},{1})", (self, _as_argument(negative_slope)))

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Expression:
        """`self` times its normal distribution function, which `"tanh"` approximates.

        >>> elementwise(lambda x: x.gelu(), torch.tensor([-1.0, 1.0]))
        tensor([-0.1587,  0.8413])
        """
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate: expected 'none' or 'tanh', found {approximate!r}")
        return Expression("gelu({0})" if approximate == "none" else _TANH_GELU, (self,))

    def clamp(self, min: ExpressionLike = None, max: ExpressionLike = None) -> Expression:
        """`self`, raised to `min` and then lowered to `max`.

        As in PyTorch 2.16, the gradient is 0 where `self` equals a bound that is a number, and is
        split evenly with a bound that is not.

        >>> x = np.float32([-2, 3])
        >>> elementwise(lambda x: x.clamp(0, 1), x).tolist()
        [0.0, 1.0]
        """
        if min is None and max is None:
            raise ValueError("clamp: expected `min` or `max`, found neither")
        result = self
        for bound, function, comparison in ((min, "max", "<="), (max, "min", ">=")):
            if bound is not None:
                bound = _as_argument(bound)
                if isinstance(bound, Expression) or bound != bound:
                    template = function + "({0},{1})"
                else:
                    template = "where({0}" + comparison + "{1},{1},{0})"
                result = Expression(template, (result, bound))
        return result

    def where(self, condition: ExpressionLike, other: ExpressionLike) -> Expression:
        """`self` where `condition` is not 0, and `other` elsewhere.

        >>> x = np.float32([-2, 3])
        >>> elementwise(lambda x: x.where(x > 0, 7), x).tolist()
        [7.0, 3.0]
        """
        return where(condition, self, other)

    def sum(self, dim: int, keepdim: bool = False) -> Expression:
        """The sum along the last feature axis. `dim` must be -1.

        >>> g, x = Graph([0], [0]), np.array([[3.0, 4.0]])
        >>> g.per_edge((src(x) * dst(x)).sum(-1)).tolist()
        [25.0]
        """
        _check_last_axis("sum", dim)
        return Expression("sum({0})" if keepdim else "squeeze(sum({0}))", (self,))

    def unsqueeze(self, dim: int) -> Expression:
        """Appends a feature axis of length 1. `dim` must be -1.

        >>> g, x = Graph([0], [0]), np.array([[3.0, 4.0]])
        >>> g.per_edge(src(x).unsqueeze(-1)).shape
        (1, 2, 1)
        """
        _check_last_axis("unsqueeze", dim)
        return Expression("unsqueeze({0})", (self,))

    def squeeze(self, dim: int) -> Expression:
        """Removes the last feature axis, which must have length 1. `dim` must be -1.

        >>> g, x = Graph([0], [0]), np.array([[[3.0], [4.0]]])
        >>> g.per_edge(src(x).squeeze(-1)).shape
        (1, 2)
        """
        _check_last_axis("squeeze", dim)
        return Expression("squeeze({0})", (self,))

    def __bool__(self) -> NoReturn:
        raise TypeError("an Expression has no truth value: use where(), &, | or ~ on its elements")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("an Expression is not an array: run it with Graph.per_edge() or a reducer")

    # NumPy's operators then call the reflected methods.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        name, options = function.__name__, dict(options or {})
        if name.startswith("_") or name not in vars(Expression) or not arguments:
            return NotImplemented
        if options.pop("inplace", False):
            raise ValueError("inplace: expected False, as an Expression is immutable, found True")
        if function is sys.modules["torch"].where:
            return where(*arguments, **options)
        return getattr(as_expression(arguments[0]), name)(*arguments[1:], **options)

    def __repr__(self) -> str:
        try:
            formula, selectors, _ = build_formula(self)
        except ValueError:
            return "Expression(<too large>)"
        return f"Expression({formula!r}, selectors={selectors})"


def _document_generated_methods() -> None:
    """Gives each public method from `_define_unary` or `_define_binary` its name and an example."""
    for name, method in vars(Expression).items():
        if name.startswith("_") or method.__name__ == name:
            continue
        is_binary = method.__code__.co_argcount == 2
        module = "torch.nn.functional" if name == "silu" else "torch"
        method.__name__, method.__qualname__ = name, f"Expression.{name}"
        method.__doc__ += f"""

>>> x, y = torch.tensor([0.5, 2.0]), torch.tensor([1.0, 2.0])
>>> out = elementwise(lambda x, y: x.{name}({"y" * is_binary}), x, y)
>>> torch.allclose(out, {module}.{name}(x{", y" * is_binary}).float())
True
"""


_document_generated_methods()


def src(x: AnyArray) -> Expression:
    """For each edge, the row of `x` at its source. `x` has a row for each source node.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> g.per_edge(src(x)).tolist()
    [2.0, 3.0, 5.0]
    """
    return _create_operand("src", x)


def dst(x: AnyArray) -> Expression:
    """For each edge, the row of `x` at its destination. `x` has a row for each destination node.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> g.per_edge(dst(x)).tolist()
    [3.0, 3.0, 2.0]
    """
    return _create_operand("dst", x)


def edge(x: AnyArray) -> Expression:
    """For each edge, its own row of `x`.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> g.sum(edge(x)).tolist()
    [5.0, 5.0, 0.0]
    """
    return _create_operand("edge", x)


def shared(x: AnyArray) -> Expression:
    """All of `x` for every edge, as for a learned vector. `x` has no axis of rows.

    >>> g, x = Graph([0], [0]), np.array([[3.0, 4.0]])
    >>> g.per_edge(src(x) * shared(np.array([10.0, 100.0]))).tolist()
    [[30.0, 400.0]]
    """
    return _create_operand("shared", x)


def where(condition: ExpressionLike, input: ExpressionLike, other: ExpressionLike) -> Expression:
    """`input` where `condition` is not 0, and `other` elsewhere.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> g.per_edge(where(src(x) < dst(x), src(x), 0)).tolist()
    [2.0, 0.0, 0.0]
    """
    arguments = _as_argument(condition), _as_argument(input), _as_argument(other)
    return Expression("where({0},{1},{2})", arguments)


def as_expression(value: ExpressionLike) -> Expression:
    argument = _as_argument(value)
    return argument if isinstance(argument, Expression) else Expression("{0}", (argument,))


def _create_operand(selector: str, array: AnyArray) -> Expression:
    if array is None or isinstance(array, Expression):
        raise TypeError(f"{selector}: expected an array or a tensor, found {type(array).__name__}")
    return Expression(selector, (array,), True)


def _as_argument(value: ExpressionLike) -> Expression | float:
    if isinstance(value, (Expression, float)):
        return value
    if isinstance(value, (int, numbers.Real)):
        return float(value)
    if not (is_tensor(value) or isinstance(value, np.ndarray)):
        raise TypeError(
            f"expression: expected a number, or an array in {_SELECTOR_NAMES}, "
            f"found {type(value).__name__}"
        )
    # Its first axis could be one of nodes, edges or features, and a wrong guess could broadcast.
    if value.ndim:
        raise TypeError(
            f"expression: expected an array in {_SELECTOR_NAMES}, "
            f"found a bare array of shape {tuple(value.shape)}"
        )
    return shared(value)


def _check_last_axis(method: str, dim: object) -> None:
    if dim not in (-1, (-1,), [-1]):
        raise ValueError(f"{method}: expected dim=-1, the last feature axis, found dim={dim!r}")


def build_formula(root: Expression) -> tuple[str, list[str], list[AnyArray]]:
    """The formula of `root` over `x0`, `x1` and so on, and each operand's selector and array.

    Each node is visited once, however often it is used, and without recursion.
    """
    names: dict[int, str] = {}
    statements: list[str] = []
    selectors: list[str] = []
    arrays: list[AnyArray] = []
    # Each entry has an operation, and the names of the arguments that were already visited.
    stack: list[tuple[Expression, list[str]]] = [
        (Expression("{0}", (root,)) if root._is_operand else root, [])
    ]
    while True:
        node, argument_names = stack[-1]
        for argument in node._arguments[len(argument_names) :]:
            if not isinstance(argument, Expression):
                argument_names.append(f"({float(argument)!r})")
            elif argument._is_operand:
                argument_names.append(_add_operand(argument, selectors, arrays))
            elif id(argument) in names:
                argument_names.append(names[id(argument)])
            else:
                stack.append((argument, []))
                break
        else:
            value = node._template.format(*argument_names)
            stack.pop()
            if not stack:
                return "".join([*statements, value]), selectors, arrays
            name = names[id(node)] = f"t{len(statements)}"
            statements.append(f"{name}={value};")
            stack[-1][1].append(name)
        if len(stack) + len(statements) > MAX_NODES:
            raise ValueError(f"expression: expected at most {MAX_NODES} operations; split it")


def _add_operand(operand: Expression, selectors: list[str], arrays: list[AnyArray]) -> str:
    """Appends `operand` unless its array is listed under the same selector. Returns its name."""
    selector, array = operand._template, operand._arguments[0]
    for index, listed in enumerate(arrays):
        if listed is array and selectors[index] == selector:
            return f"x{index}"
    if len(arrays) == MAX_OPERANDS:
        raise ValueError(f"expression: expected at most {MAX_OPERANDS} operands; split it")
    selectors.append(selector)
    arrays.append(array)
    return f"x{len(arrays) - 1}"


def build_elementwise_formula(function: Callable[..., ExpressionLike], input_count: int) -> str:
    """Calls `function` with an expression for each input, and returns its result as a formula."""
    if not callable(function):
        raise TypeError(f"mode: expected a name or a function, found {type(function).__name__}")
    inputs = [Expression(f"x{index}", ()) for index in range(input_count)]
    formula, selectors, _ = build_formula(as_expression(function(*inputs)))
    if selectors:
        raise TypeError(
            "mode: expected a function of its arguments and of numbers, found one that reads "
            "another array; pass that array as an input"
        )
    return formula
