"""The methods of `Graph` that run expressions."""

from __future__ import annotations

from typing import Any

from . import _native
from ._arrays import AnyArray, Array
from ._expression import Expression, ExpressionLike, as_expression, build_formula
from ._names import Reducer, RowReducer
from ._operation import Operation, describe_expression, get_native
from ._run import run


class ExpressionCalls:
    """Each method is one fused call, whose arrays must have one dtype and one device.

    A message of integers or bools is one operand, or one operator on two.
    """

    _structure: _native.Structure

    def sum(self, message: Expression) -> Any:
        """For each destination, the sum of `message` over its edges, or 0 if it has none.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.sum(src(x) * dst(x)).tolist()
        [10.0, 15.0, 0.0]
        """
        return run(self, *_describe_call(message, "sum"))[0]

    def mean(self, message: Expression) -> Any:
        """For each destination, the mean of `message` over its edges, or 0 if it has none.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.mean(src(x)).tolist()
        [5.0, 2.5, 0.0]
        """
        return run(self, *_describe_call(message, "mean"))[0]

    def prod(self, message: Expression) -> Any:
        """For each destination, the product of `message` over its edges, or 1 if it has none.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.prod(src(x)).tolist()
        [5.0, 6.0, 1.0]
        """
        return run(self, *_describe_call(message, "prod"))[0]

    def max(self, message: Expression, *, return_winners: bool = False) -> Any:
        """For each destination, the maximum of `message` over its edges, or 0 if it has none.

        `return_winners` also returns the argmax: the edge of each element, or -1. Ties go to the
        lowest edge id, which gets the whole gradient.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> values, edges = g.max(src(x), return_winners=True)
        >>> values.tolist(), edges.tolist()
        ([5.0, 3.0, 0.0], [2, 1, -1])
        """
        outputs = run(self, *_describe_call(message, "max", bool(return_winners)))
        return tuple(outputs) if return_winners else outputs[0]

    def min(self, message: Expression, *, return_winners: bool = False) -> Any:
        """As `max`, for the minimum.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.min(src(x)).tolist()
        [5.0, 2.0, 0.0]
        """
        outputs = run(self, *_describe_call(message, "min", bool(return_winners)))
        return tuple(outputs) if return_winners else outputs[0]

    def any(self, message: Expression) -> Any:
        """For each destination, whether the bool `message` is true on any of its edges.

        >>> g, is_visited = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([True, False, False])
        >>> g.any(src(is_visited) & edge(np.ones(3, bool))).tolist()
        [False, True, False]
        """
        return run(self, *_describe_call(message, "lor"))[0]

    def all(self, message: Expression) -> Any:
        """For each destination, whether the bool `message` is true on all of its edges.

        >>> g, is_done = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([True, False, True])
        >>> g.all(src(is_done)).tolist()
        [True, False, True]
        """
        return run(self, *_describe_call(message, "land"))[0]

    def accumulate_into(
        self,
        out: Array,
        message: Expression,
        reducer: RowReducer = "sum",
        *,
        alpha: float = 1,
        beta: float = 1,
    ) -> Array:
        """Combines each destination's messages with its row of `out`, in place, and returns `out`.

        A row with no messages keeps its value. A sum or a mean computes `alpha * result + beta *
        out`, where a scale of 0 discards its term, even a NaN. An operand that overlaps `out` is
        copied first. The call has no derivative.

        >>> g, distances = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([0, 9, 9])
        >>> g.accumulate_into(distances, src(distances) + edge(np.array([4, 1, 1])), "min")
        array([0, 4, 9])
        >>> g.accumulate_into(np.ones(3), src(np.array([2.0, 3.0, 5.0])), alpha=2, beta=-1)
        array([ 9.,  9., -1.])
        """
        operation, inputs = _describe_call(message, reducer)
        _native.accumulate(self._structure, get_native(operation), inputs, out, alpha, beta)
        return out

    def per_edge(self, message: Expression) -> Any:
        """The value of `message`, with a row for each edge.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.per_edge(src(x) - dst(x)).tolist()
        [-1.0, 0.0, 3.0]
        """
        return run(self, *_describe_call(message, "none"))[0]

    def attention(
        self, score: Expression, value: Expression, *, return_weights: bool = False
    ) -> Any:
        """For each destination, the sum of `value` weighted by the softmax of its edges' `score`.

        The feature axes of `score` are the leading ones of `value`, as in `[heads]` or `[heads, 1]`
        with `[heads, dim]`. `return_weights` also returns the weights, which have a row for each
        edge in the shape of `score`.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> g.attention(edge(np.zeros(3)), src(x)).tolist()
        [5.0, 2.5, 0.0]
        """
        message = _combine_attention(score, value)
        outputs = run(self, *_describe_call(message, "sum", False, bool(return_weights)))
        return tuple(outputs) if return_weights else outputs[0]

    def explain(
        self, message: Expression, reducer: Reducer = "sum", *, score: Expression | None = None
    ) -> _native.Explanation:
        """Which path the forward call of `message` takes, and why, without running it.

        `reducer` is sum, mean, max, min, prod, lor, land, or none for `per_edge`. With a `score`,
        the call is `attention(score, message)`.

        >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
        >>> fields = g.explain(src(x) * edge(x), "max").fields
        >>> fields["op"], fields["reducer"], fields["dtype"]
        ('mul', 'max', 'float64')
        """
        if score is not None:
            message = _combine_attention(score, message)
        operation, inputs = _describe_call(message, reducer)
        return _native.explain_forward(self._structure, get_native(operation), inputs)


def _combine_attention(score: ExpressionLike, value: ExpressionLike) -> Expression:
    return Expression("attention({0},{1})", (as_expression(score), as_expression(value)))


def _describe_call(
    message: ExpressionLike,
    reducer: Reducer,
    returns_argmax: bool = False,
    returns_weights: bool = False,
) -> tuple[Operation, list[AnyArray]]:
    formula, selectors, inputs = build_formula(as_expression(message))
    if not inputs:
        raise ValueError("message: expected src(), dst(), edge() or shared(), found only constants")
    operation = describe_expression(
        formula, ",".join(selectors), reducer, returns_argmax, returns_weights
    )
    return operation, inputs
